/* The inner loops of chunk_matmul.c. */
#ifndef NPK_KERNEL_CHUNK_KERNELS_H
#define NPK_KERNEL_CHUNK_KERNELS_H

#include "codec/chunk_tile.h"

enum { NPK_CHUNK_TOKENS = 32 }; /* the most rows of x that share one unpacking of the weights */

/* A group of activations as int8, in the form that its kernel broadcasts from. */
typedef enum { NPK_INPUT_WIDE, NPK_INPUT_TWICE, NPK_INPUT_NARROW } npk_input_form;

typedef struct {
    union {
        int16_t wide[NPK_GROUP];
        int8_t twice[NPK_GROUP / 2][4]; /* a0 a1 a0 a1 */
        struct {
            int8_t codes[NPK_GROUP];
            int32_t bias_sum; /* what making the weights' codes unsigned adds to a dot product */
        } narrow;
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
    const uint8_t *partner;  /* for multiply_bands only */
    uint32_t groups, tokens;
    const npk_chunk_input *inputs;
    size_t input_stride; /* between tokens */
    float (*sums)[NPK_CHUNK_ROWS];
} npk_chunk_product;

/* Where a row's sum is kept: the even rows come before the odd. */
static inline size_t npk_chunk_sum_index(size_t row)
{
    return row % 2 * (NPK_CHUNK_ROWS / 2) + row / 2;
}

typedef struct {
    npk_input_form input;
    uint32_t most_tokens;
    void (*multiply)(const npk_chunk_product *product);

    /* NULL, or takes one token through two whole bands, which start at `chunk` and `partner`, into
     * sums[0] and sums[1]. These start as 0. */
    void (*multiply_bands)(const npk_chunk_product *product);
} npk_chunk_kernel;

const npk_chunk_kernel *npk_chunk_kernel_for(npk_cpu cpu, const npk_chunk_kind *kind);
extern const npk_chunk_kernel npk_nibble_kernel_avx2, npk_byte_kernel_avx2, npk_chunk_kernel_avx512;

/* Dot products of bf16 rows with float rows, over whole vectors. Column c adds to lane c % 8. */
enum { NPK_BF16_ROWS = 4, NPK_BF16_TOKENS = 4, NPK_BF16_LANES = 8 };

typedef struct {
    const uint8_t *weights[NPK_BF16_ROWS];
    const float *x;
    size_t x_stride, cols;
    uint32_t tokens;
    float sums[NPK_BF16_TOKENS][NPK_BF16_ROWS][NPK_BF16_LANES];
} npk_bf16_product;

void npk_bf16_multiply(npk_cpu cpu, npk_bf16_product *product);
void npk_bf16_multiply_avx2(npk_bf16_product *product);

#endif
