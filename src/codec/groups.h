/* Groups: the hub of the 4- and 8-bit formats.
 *
 * A group is 32 neighbouring weights of a row with one scale and one zero. Every source block
 * and chunk kind that can be written so is moved through this form, and keeps its codes. */
#ifndef NPK_CODEC_GROUPS_H
#define NPK_CODEC_GROUPS_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { NPK_GROUP = 32, NPK_BAND_ROWS = 32 };

typedef enum {
    NPK_CODES_NONE,  /* the weights can be had as floats only */
    NPK_CODES_U4,    /* 0..15; w = code * scale + zero */
    NPK_CODES_U4_K,  /* the same, and 256 columns share a factor of their scales and zeros */
    NPK_CODES_U4_KB, /* the same, and the factors are bf16 and their multiples bytes */
    NPK_CODES_S4,    /* code + 8, so 0..15; w = code * scale, and zero = -8 * scale */
    NPK_CODES_S8,    /* int8; w = code * scale, and zero = 0 */
    NPK_CODES_MXFP4, /* E2M1 nibbles; `scale` holds the exponent byte as a number, zero = 0 */
} npk_codes;

/* Whether a weight is a whole multiple of its scale, of either sign. */
static inline bool npk_codes_are_signed(npk_codes codes)
{
    return codes == NPK_CODES_S4 || codes == NPK_CODES_S8;
}

/* Up to a band of rows. The arrays are the caller's, and row-major. */
typedef struct {
    npk_codes type;
    uint32_t rows, cols; /* cols is whole groups */
    uint8_t *codes;      /* [rows][cols], a byte each */
    float *scale, *zero; /* [rows][cols / 32] */
} npk_groups;

static inline size_t npk_groups_bytes(uint32_t rows, uint32_t cols)
{
    return (size_t)rows * (cols + 2 * sizeof(float) * (cols / NPK_GROUP));
}

/* Lays groups over npk_groups_bytes() of aligned memory. */
static inline npk_groups npk_groups_over(void *memory, npk_codes type, uint32_t rows, uint32_t cols)
{
    float *scale = (float *)memory + (size_t)rows * cols / sizeof(float);
    return (npk_groups){type, rows, cols, memory, scale, scale + (size_t)rows * (cols / NPK_GROUP)};
}

/* Rows [first, first + count) of `all`. */
static inline npk_groups npk_groups_slice(const npk_groups *all, uint32_t first, uint32_t count)
{
    size_t group = (size_t)first * (all->cols / NPK_GROUP);
    return (npk_groups){all->type,          count,
                        all->cols,          all->codes + group * NPK_GROUP,
                        all->scale + group, all->zero + group};
}

/* Sums of squares, from which the relative RMS error is sqrt(error / norm). */
typedef struct {
    double error, norm;
} npk_loss;

/* Against a norm of 0, any error counts as 1. */
static inline double npk_relative_error(const npk_loss *loss)
{
    return loss->norm > 0 ? sqrt(fabs(loss->error) / loss->norm) : loss->error > 0;
}

#endif
