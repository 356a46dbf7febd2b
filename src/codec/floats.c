#include "codec/floats.h"

#include <math.h>

#include "base/checked.h"
#include "codec/float_ops.h"

const int8_t npk_s4_values[16] = {-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7};
const int8_t npk_e2m1_doubled[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/* Where there are no zeros, -0 is added: it alone leaves every product as it is, sign and all. */
static void spans_to_floats(const npk_spans *spans, size_t count, float *restrict to)
{
    const uint8_t *codes = spans->codes;
    for (size_t i = 0; i < count / spans->length;
         i++, codes += spans->length, to += spans->length) {
        float scale = spans->scale[i], zero = spans->zero ? spans->zero[i] : -0.0f;
        for (uint32_t j = 0; j < spans->length; j++) {
            float value =
                spans->values ? (float)spans->values[codes[j] & 15] : (float)(int8_t)codes[j];
            to[j] = value * scale + zero;
        }
    }
}

const npk_float_ops *npk_float_ops_for(npk_cpu cpu)
{
    static const npk_float_ops plain = {.spans_to_floats = spans_to_floats};
    return NPK_UP_TO_AVX2(cpu, &plain, &npk_float_ops_avx2);
}

void npk_floats_widen(npk_cpu cpu, npk_float_type type, const void *from, size_t count, float *to)
{
    const uint8_t *bytes = from;
    if (type == NPK_FLOAT_F32) {
        memcpy(to, from, count * sizeof *to);
        return;
    }
    const npk_float_ops *ops = npk_float_ops_for(cpu);
    size_t i = ops->widen ? ops->widen(type, bytes, count, to) : 0;
    for (; i < count; i++) {
        uint16_t half = npk_load_u16(bytes + 2 * i);
        to[i] = type == NPK_FLOAT_F16 ? npk_f16_to_f32(half) : npk_bf16_to_f32(half);
    }
}

/* The square of a float is exact in a double, so a fused multiply-add gives the same sums. */
static void add_to_lane(npk_loss_lanes *sums, size_t index, float got, float want)
{
    double difference = got - want;
    sums->error[index % NPK_LOSS_LANES] += difference * difference;
    sums->norm[index % NPK_LOSS_LANES] += (double)want * want;
}

static npk_loss add_lanes(const npk_loss_lanes *sums, npk_loss *loss)
{
    npk_loss total = {0};
    for (int lane = 0; lane < NPK_LOSS_LANES; lane++) {
        total.error += sums->error[lane];
        total.norm += sums->norm[lane];
    }
    loss->error += total.error;
    loss->norm += total.norm;
    return total;
}

bool npk_floats_to_bf16(npk_cpu cpu, const float *from, size_t count, void *to, npk_loss *loss)
{
    uint8_t *bytes = to;
    npk_loss_lanes sums = {0};
    const npk_float_ops *ops = npk_float_ops_for(cpu);
    size_t i = ops->to_bf16 ? ops->to_bf16(from, count, bytes, &sums) : 0;
    for (; i < count; i++) {
        uint16_t half = npk_f32_to_bf16(from[i]);
        npk_store_u16(bytes + 2 * i, half);
        add_to_lane(&sums, i, npk_bf16_to_f32(half), from[i]);
    }
    return isfinite(add_lanes(&sums, loss).error);
}

void npk_floats_compare(npk_cpu cpu, const float *got, const float *want, size_t count,
                        npk_loss *loss)
{
    npk_loss_lanes sums = {0};
    const npk_float_ops *ops = npk_float_ops_for(cpu);
    size_t i = ops->compare ? ops->compare(got, want, count, &sums) : 0;
    for (; i < count; i++)
        add_to_lane(&sums, i, got[i], want[i]);
    add_lanes(&sums, loss);
}

size_t npk_floats_first_nonfinite(npk_cpu cpu, const float *values, size_t count)
{
    const npk_float_ops *ops = npk_float_ops_for(cpu);
    size_t i = ops->skip_finite ? ops->skip_finite(NPK_FLOAT_F32, (const void *)values, count) : 0;
    while (i < count && isfinite(values[i]))
        i++;
    return i;
}

size_t npk_bf16_first_nonfinite(npk_cpu cpu, const void *values, size_t count)
{
    const uint8_t *bytes = values;
    const npk_float_ops *ops = npk_float_ops_for(cpu);
    size_t i = ops->skip_finite ? ops->skip_finite(NPK_FLOAT_BF16, bytes, count) : 0;
    while (i < count && isfinite(npk_bf16_to_f32(npk_load_u16(bytes + 2 * i))))
        i++;
    return i;
}

void npk_spans_to_floats(npk_cpu cpu, const npk_spans *spans, size_t count, float *to)
{
    npk_float_ops_for(cpu)->spans_to_floats(spans, count, to);
}

static void mxfp4_to_floats(npk_cpu cpu, const npk_groups *groups, float *to)
{
    float scale[64];
    size_t count = (size_t)groups->rows * (groups->cols / NPK_GROUP);
    for (size_t first = 0; first < count; first += NPK_COUNT(scale)) {
        size_t some = NPK_MIN(count - first, NPK_COUNT(scale));
        for (size_t i = 0; i < some; i++)
            scale[i] = 0.5f * npk_e8m0_to_f32((uint8_t)groups->scale[first + i]);
        npk_spans spans = {groups->codes + first * NPK_GROUP, npk_e2m1_doubled, scale, NULL,
                           NPK_GROUP};
        npk_spans_to_floats(cpu, &spans, some * NPK_GROUP, to + first * NPK_GROUP);
    }
}

void npk_groups_to_floats(npk_cpu cpu, const npk_groups *groups, float *to)
{
    if (groups->type == NPK_CODES_MXFP4) {
        mxfp4_to_floats(cpu, groups, to);
        return;
    }
    npk_spans spans = {groups->codes, groups->type == NPK_CODES_S4 ? npk_s4_values : NULL,
                       groups->scale, npk_codes_are_signed(groups->type) ? NULL : groups->zero,
                       NPK_GROUP};
    npk_spans_to_floats(cpu, &spans, (size_t)groups->rows * groups->cols, to);
}
