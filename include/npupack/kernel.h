/* Ternary matrix products on the CPU, bit for bit as the NPU computes them.
 *
 * A matrix has n rows of k weights. All arrays are row-major, and need no more than their type's
 * alignment. NULL for one that is not empty is NPK_ERR_USAGE. Of the options only `threads` matters
 * here; a call starts and ends its own. */
#ifndef NPUPACK_KERNEL_H
#define NPUPACK_KERNEL_H

#include "npupack/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Any number of threads may multiply by the same weights at once. */
typedef struct npk_weights npk_weights;

/* Checks a matrix in the `format` "t2", "pb16i", "t2s1" or "t2s2". An image needs the bytes of
 * its .ref file; for t2, `ref` is NULL. Both buffers are borrowed, not copied: keep them alive
 * and unchanged until npk_weights_close(). On failure *weights is NULL. */
NPK_API npk_status npk_weights_open(const char *format, size_t k, size_t n, const void *tiles,
                                    size_t tiles_size, const void *ref, size_t ref_size,
                                    const npk_options *options, npk_weights **weights,
                                    npk_error *err);

/* NULL is allowed. */
NPK_API void npk_weights_close(npk_weights *weights);

/* sums[i][j] = the sum over c of a[i][c] * code[j][c] * multiplier[j][c], exactly, for `a` of
 * [m][k] and `sums` of [m][n]. t2 has the multipliers that its image would have. */
NPK_API npk_status npk_matmul(const npk_weights *weights, const int8_t *a, size_t m, int64_t *sums,
                              const npk_options *options, npk_error *err);

/* A whole projection of x[m][k] to y[m][n]: each row is rotated as by npk_hadamard() unless
 * `block` is 0, quantised as by npk_quantise(), multiplied, and scaled back. */
NPK_API npk_status npk_project(const npk_weights *weights, const float *x, size_t m,
                               const float *signs, size_t block, float *y,
                               const npk_options *options, npk_error *err);

/* Rounds one row to int8 so that x is about q * scale, and returns the scale, or NaN if an
 * array is NULL. */
NPK_API float npk_quantise(const float *x, size_t count, int8_t *q);

/* Rotates x in place to H(signs * x), or back to signs * H(x). H is the normalised
 * Walsh-Hadamard transform of each `block` values, a power of two that divides `count`.
 * `signs` is `count` values of +1 or -1, or NULL for all +1. */
NPK_API npk_status npk_hadamard(float *x, size_t count, const float *signs, size_t block,
                                npk_error *err);
NPK_API npk_status npk_hadamard_inverse(float *x, size_t count, const float *signs, size_t block,
                                        npk_error *err);

#ifdef __cplusplus
}
#endif

#endif
