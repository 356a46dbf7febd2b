/* The rotation of a folded model: signs, and a normalised Walsh-Hadamard transform H of each run
 * of `block` values. The order of the float32 operations is fixed, so results are bit-exact. */
#ifndef NPK_KERNEL_HADAMARD_H
#define NPK_KERNEL_HADAMARD_H

#include "base/cpu.h"

/* Both work in place on `count` values. `block` is a power of two that divides `count`, and
 * `signs` is `count` values of +1 or -1, or NULL for all +1. */
void npk_rotate(npk_cpu cpu, float *x, const float *signs, size_t count, size_t block); /* H(s x) */
void npk_unrotate(npk_cpu cpu, float *x, const float *signs, size_t count,
                  size_t block); /* s H(x) */

static inline bool npk_is_hadamard_block(size_t block, size_t count)
{
    return block && !(block & (block - 1)) && count % block == 0;
}

/* The same test, failing as wrong usage. */
npk_status npk_check_hadamard_block(size_t block, size_t count, npk_error *err);

typedef struct {
    size_t least_block;
    /* x = after * (H'(before * x) * norm), where H' is H without its norm. `before` and `after` may
     * be NULL. */
    void (*one_block)(float *x, size_t block, const float *before, const float *after, float norm);
} npk_hadamard_ops;

extern const npk_hadamard_ops npk_hadamard_ops_avx2;

#endif
