#include "support/chunk_cases.h"

#include <math.h>

#include "base/half.h"
#include "base/random.h"
#include "support/test.h"

/* In (0, 1]. */
static float uniform(uint64_t seed, uint64_t stream, uint64_t index)
{
    return (float)((npk_draw(seed, stream, index) >> 40) + 1) * 0x1p-24f;
}

void draw_weights(uint64_t seed, size_t count, float *to)
{
    for (size_t i = 0; i < count; i++)
        to[i] =
            0.02f * sqrtf(-2 * logf(uniform(seed, 0, i))) * cosf(6.2831853f * uniform(seed, 1, i));
}

void draw_awkward_weights(uint64_t seed, size_t count, float *to)
{
    draw_weights(seed, count, to);
    for (size_t first = 0; first < count; first += NPK_GROUP) {
        float *group = to + first;
        uint64_t choice = npk_draw(seed, 2, first) % 12;
        for (size_t c = 0; c < NPK_GROUP; c++) {
            float forms[] = {0,
                             group[0],
                             group[c] + 3,
                             group[c] * 1e-6f,
                             group[c] * 1e-38f,
                             c == 7 ? group[c] * 200 : group[c]};
            if (choice < sizeof forms / sizeof *forms)
                group[c] = forms[choice];
        }
    }
}

static float as_f16(float value)
{
    return npk_f16_to_f32(npk_f32_to_f16(value));
}

void draw_groups(uint64_t seed, const npk_groups *to)
{
    size_t count = (size_t)to->rows * to->cols;
    for (size_t i = 0; i < count; i++)
        to->codes[i] = (uint8_t)npk_draw(seed, 0, i) & (to->type == NPK_CODES_S8 ? 255 : 15);
    for (size_t g = 0; g < count / NPK_GROUP; g++) {
        float scale = as_f16(0.002f + 0.004f * uniform(seed, 1, g));
        float zero = as_f16(-scale * (6 + 3 * uniform(seed, 2, g)));
        if (npk_codes_are_signed(to->type)) {
            scale = npk_draw(seed, 3, g) & 1 ? scale : -scale;
            zero = to->type == NPK_CODES_S4 ? -8 * scale : 0;
        } else if (to->type == NPK_CODES_MXFP4) {
            scale = (float)(118 + npk_draw(seed, 3, g) % 6);
            zero = 0;
        }
        to->scale[g] = scale;
        to->zero[g] = zero;
    }
}

void draw_chunks(uint64_t seed, const npk_chunk_kind *kind, size_t count, uint8_t *to)
{
    void *memory = malloc(npk_groups_bytes(kind->rows, kind->cols));
    require(memory);
    npk_groups groups = npk_groups_over(memory, kind->codes, kind->rows, kind->cols);
    npk_band band = {kind, 1, kind->width};
    for (size_t i = 0; i < count; i++) {
        draw_groups(seed + i, &groups);
        assert_true(
            npk_band_encode(NPK_CPU_SCALAR, &band, &groups, to + i * kind->width, &(npk_loss){0}));
    }
    free(memory);
}
