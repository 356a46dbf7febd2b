#include "kernel/quantise.h"

#include <math.h>

static float largest_magnitude(const float *x, size_t count)
{
    float largest = 0;
    for (size_t i = 0; i < count; i++)
        if (fabsf(x[i]) > largest)
            largest = fabsf(x[i]);
    return largest;
}

static void round_to_int8(const float *x, size_t count, float factor, int8_t *q)
{
    for (size_t i = 0; i < count; i++) {
        float value = x[i] * factor;
        q[i] = (int8_t)(isnan(value) ? 0 : roundf(fminf(fmaxf(value, -127), 127)));
    }
}

static const npk_quantise_ops *ops_for(npk_cpu cpu)
{
    static const npk_quantise_ops plain = {largest_magnitude, round_to_int8};
    return NPK_UP_TO_AVX2(cpu, &plain, &npk_quantise_ops_avx2);
}

float npk_quantise_activations(npk_cpu cpu, const float *x, size_t count, int8_t *q)
{
    const npk_quantise_ops *ops = ops_for(cpu);
    size_t rest = count % NPK_QUANTISE_STEP, head = count - rest;
    float largest = fmaxf(ops->largest_magnitude(x, head), largest_magnitude(x + head, rest));
    float scale = largest > 0 ? largest / 127 : 1;
    ops->round_to_int8(x, head, 1 / scale, q);
    round_to_int8(x + head, rest, 1 / scale, q + head);
    return scale;
}
