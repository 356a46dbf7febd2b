/* Activations as the NPU takes them: int8, with one float32 scale for the row.
 *
 *     scale = largest |x| / 127, or 1 if that is 0        NaN is ignored
 *     q     = x * (1 / scale), rounded half away from zero and held within +-127; 0 for NaN */
#ifndef NPK_KERNEL_QUANTISE_H
#define NPK_KERNEL_QUANTISE_H

#include "base/cpu.h"

/* Returns the scale. */
float npk_quantise_activations(npk_cpu cpu, const float *x, size_t count, int8_t *q);

/* The two passes, for a `count` that is a multiple of NPK_QUANTISE_AVX2_STEP. */
enum { NPK_QUANTISE_AVX2_STEP = 32 };
float npk_largest_magnitude_avx2(const float *x, size_t count);
void npk_round_to_int8_avx2(const float *x, size_t count, float factor, int8_t *q);

#endif
