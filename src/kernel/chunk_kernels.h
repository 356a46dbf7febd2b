/* The inner loops of chunk_matmul.c. */
#ifndef NPK_KERNEL_CHUNK_KERNELS_H
#define NPK_KERNEL_CHUNK_KERNELS_H

#include "codec/chunk_tile.h"

enum { NPK_CHUNK_TOKENS = 4 }; /* rows of x that share one unpacking of the weights */

/* A group of activations as int8, laid out so that one 32-bit broadcast gives a pair of them. */
typedef struct {
    union {
        int8_t twice[NPK_GROUP / 2][4]; /* a0 a1 a0 a1, for the 4-bit vector kernels */
        int16_t wide[NPK_GROUP];        /* for all others */
    };
    int32_t code_sum;
    float scale, sum; /* sum = scale * code_sum */
} npk_chunk_input;

/* For each token, each row, and the chunk's first `groups` groups in turn:
 *     sums += (dot product of the codes * input scale) * scale + zero * input sum */
typedef struct {
    const npk_chunk_kind *kind;
    const uint8_t *chunk;
    const uint8_t *upcoming; /* a chunk to prefetch */
    uint32_t groups, tokens;
    const npk_chunk_input *inputs;
    size_t input_stride; /* between tokens */
    float (*sums)[NPK_CHUNK_ROWS];
} npk_chunk_product;

/* Where a row's sum is kept: in each half of the tile, the even rows come before the odd. */
static inline size_t npk_chunk_sum_index(size_t row)
{
    return (row & 16) | (row & 1) << 3 | (row & 15) >> 1;
}

/* Dot products of bf16 rows with float rows, over whole vectors. Column c adds to lane c % 8. */
enum { NPK_BF16_ROWS = 4, NPK_BF16_LANES = 8 };

typedef struct {
    const uint8_t *weights[NPK_BF16_ROWS];
    const float *x;
    size_t x_stride, cols;
    uint32_t tokens;
    float sums[NPK_CHUNK_TOKENS][NPK_BF16_ROWS][NPK_BF16_LANES];
} npk_bf16_product;

typedef struct {
    void (*chunk_multiply)(const npk_chunk_product *product); /* mxfp4 and 16 rows: plain C only */
    void (*bf16_multiply)(npk_bf16_product *product);
} npk_chunk_kernels;

const npk_chunk_kernels *npk_chunk_kernels_for(npk_cpu cpu);
extern const npk_chunk_kernels npk_chunk_kernels_avx2;

#endif
