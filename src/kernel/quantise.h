/* Activations as the NPU takes them: int8, with one float32 scale for the row.
 *
 *     scale = largest |x| / 127, or 1 if that is 0        NaN is ignored
 *     q     = x * (1 / scale), rounded half away from zero and held within +-127; 0 for NaN */
#ifndef NPK_KERNEL_QUANTISE_H
#define NPK_KERNEL_QUANTISE_H

#include "base/cpu.h"

/* Returns the scale. */
float npk_quantise_activations(npk_cpu cpu, const float *x, size_t count, int8_t *q);

/* The two passes. Vector code takes a `count` that is a multiple of NPK_QUANTISE_STEP. */
enum { NPK_QUANTISE_STEP = 32 };

typedef struct {
    float (*largest_magnitude)(const float *x, size_t count);
    void (*round_to_int8)(const float *x, size_t count, float factor, int8_t *q);
} npk_quantise_ops;

extern const npk_quantise_ops npk_quantise_ops_avx2;

#endif
