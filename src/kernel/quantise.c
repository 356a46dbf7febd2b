#include "kernel/quantise.h"

#include <math.h>

static float largest_magnitude(const float *x, size_t count, float largest)
{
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

float npk_quantise_activations(npk_cpu cpu, const float *x, size_t count, int8_t *q)
{
    size_t head = 0; /* the values that vector code takes */
    float largest = 0;
#ifdef NPK_X86
    if (cpu >= NPK_CPU_AVX2) {
        head = count - count % NPK_QUANTISE_AVX2_STEP;
        largest = npk_largest_magnitude_avx2(x, head);
    }
#else
    (void)cpu;
#endif
    largest = largest_magnitude(x + head, count - head, largest);
    float scale = largest > 0 ? largest / 127 : 1;
#ifdef NPK_X86
    if (head)
        npk_round_to_int8_avx2(x, head, 1 / scale, q);
#endif
    round_to_int8(x + head, count - head, 1 / scale, q + head);
    return scale;
}
