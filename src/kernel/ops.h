/* The float32 arithmetic around the weights. Every CPU level gives the same bits. */
#ifndef NPK_KERNEL_OPS_H
#define NPK_KERNEL_OPS_H

#include "base/cpu.h"

/* Rows that start `stride` floats apart. */
typedef struct {
    float *at;
    size_t stride;
} npk_rows;

static inline float *npk_row(npk_rows rows, size_t row)
{
    return rows.at + row * rows.stride;
}

typedef struct {
    /* c[m][n] = a[m][k] b[n][k]^T, and c[m][n] = a[m][k] b[k][n]. An entry's bits do not depend
     * on m or n. */
    void (*dots)(npk_rows c, npk_rows a, npk_rows b, size_t m, size_t n, size_t k);
    void (*mix)(npk_rows c, npk_rows a, npk_rows b, size_t m, size_t n, size_t k);

    /* c[m][n] = decay * c + a[m] b[n]^T */
    void (*decay_and_add)(float *c, float decay, const float *a, const float *b, size_t m,
                          size_t n);

    /* y += a * b, entry by entry */
    void (*add_products)(float *y, const float *a, const float *b, size_t n);

    /* y = x / sqrt(mean(x^2) + epsilon) * weights; y may be x, and `weights` NULL */
    void (*rms_norm)(float *y, const float *x, const float *weights, float epsilon, size_t n);

    /* x = exp(scale * (x - max(x))); returns the sum */
    float (*exponentials)(float *x, float scale, size_t n);

    /* y = x * sigmoid(gate), and y = x * gate * sigmoid(gate). All three may be the same. */
    void (*sigmoid_gate)(float *y, const float *x, const float *gate, size_t n);
    void (*silu_gate)(float *y, const float *x, const float *gate, size_t n);
} npk_ops;

const npk_ops *npk_ops_for(npk_cpu cpu);
extern const npk_ops npk_ops_avx2;

/* The index of the first of the largest values. */
uint32_t npk_largest(const float *x, uint32_t count);

#endif
