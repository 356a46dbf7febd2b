/* Products of activations and ternary weights.
 *
 *     S[m][n] = sum over k of a[m][k] * code[n][k] * multiplier[n][k]        exact
 *     y[m][n] = (float)(S[m][n] * 2^e_ref[n]) * scale[m]                     two roundings
 *
 * Neither depends on the CPU level or the thread count. */
#ifndef NPK_KERNEL_MATMUL_H
#define NPK_KERNEL_MATMUL_H

#include "kernel/weights.h"

/* Quantised activations, which any number of matrices of that width may share. Starts zeroed. */
typedef struct {
    size_t rows;
    uint32_t cols;  /* whole tiles; what lies beyond the given width is 0 */
    int8_t *values; /* [rows][cols] */
    float *scales;  /* [rows] */
    npk_buffer memory;
} npk_activations;

/* Quantises x[rows][width]. Unless `block` is 0 each row is first rotated, in a copy, as by
 * npk_rotate with these `signs`. */
npk_status npk_activations_set(npk_activations *a, npk_workspace *space, const float *x,
                               size_t rows, uint32_t width, const float *signs, size_t block,
                               npk_error *err);
void npk_activations_free(npk_activations *a);

/* S as [rows][weights->rows], for `a` of [rows][weights->cols]. Refuses unfit rows. */
npk_status npk_kernel_sums(npk_workspace *space, const npk_weights *weights, const int8_t *a,
                           size_t rows, int64_t *sums, npk_error *err);

/* y[m * y_stride + n] for the matrix's first `count` rows n, which leaves out any padding.
 * An unfit row of t2 is summed in float32, a group at a time, and so rounds more often. */
npk_status npk_kernel_project(npk_workspace *space, const npk_weights *weights,
                              const npk_activations *a, uint32_t count, float *y, size_t y_stride,
                              npk_error *err);

#endif
