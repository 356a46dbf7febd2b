#include "forward/npu_arithmetic.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"

enum { BLOCK = 8, ROWS = NPK_BAND_ROWS };

static inline float rounded(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits = (bits + (bits >> 31) * 0xFFFF) & 0xFFFF0000;
    memcpy(&x, &bits, sizeof x);
    return x;
}

void npk_npu_round(float *x, size_t count)
{
    for (size_t i = 0; i < count; i++)
        x[i] = rounded(x[i]);
}

static void share_in_block(float *x, size_t count, size_t stride)
{
    uint32_t exponent = 1 << 23, bits;
    for (size_t i = 0; i < count; i++) {
        memcpy(&bits, x + i * stride, sizeof bits);
        exponent = NPK_MAX(exponent, bits & 0x7F800000);
    }
    float step;
    memcpy(&step, &exponent, sizeof step);
    step /= 64;
    for (size_t i = 0; i < count; i++)
        x[i * stride] = floorf(x[i * stride] / step) * step;
}

void npk_npu_share_exponents(npk_rows x, size_t rows, size_t width)
{
    for (size_t row = 0; row < rows; row += BLOCK)
        for (size_t column = 0; column < width; column++)
            share_in_block(npk_row(x, row) + column, NPK_MIN(rows - row, BLOCK), x.stride);
}

void npk_npu_share_exponents_along(float *x, size_t count)
{
    npk_npu_share_exponents((npk_rows){x, 1}, count, 1);
}

/* One group's parameters, and its codes as [column][row] with those of other columns left at 0. */
typedef struct {
    float scale[ROWS], zero[ROWS], codes[2][NPK_GROUP][ROWS];
} group;

static void load_group(group *g, const npk_groups *weights, size_t first, bool halves)
{
    int offset = weights->type == NPK_CODES_S4 ? 8 : 0;
    for (size_t row = 0; row < weights->rows; row++) {
        size_t at = row * weights->cols + first;
        g->scale[row] = weights->scale[at / NPK_GROUP];
        g->zero[row] = offset ? 0 : weights->zero[at / NPK_GROUP];
        for (size_t k = 0; k < NPK_GROUP; k++)
            g->codes[halves && k % 2][k][row] = (float)((int8_t)weights->codes[at + k] - offset);
    }
}

void npk_npu_multiply(const npk_ops *ops, const npk_groups *weights, bool halves, npk_rows x,
                      size_t tokens, npk_rows y)
{
    float totals[NPK_NPU_TOKENS][ROWS], sums[NPK_NPU_TOKENS][ROWS];
    group g = {0};
    memset(totals, 0, tokens * sizeof *totals);
    for (size_t first = 0; first < weights->cols; first += NPK_GROUP) {
        npk_rows inputs = {x.at + first, x.stride};
        load_group(&g, weights, first, halves);
        for (size_t half = 0; half <= halves; half++) {
            ops->mix((npk_rows){*sums, ROWS}, inputs, (npk_rows){*g.codes[half], ROWS}, tokens,
                     ROWS, NPK_GROUP);
            for (size_t token = 0; token < tokens; token++)
                for (size_t row = 0; row < ROWS; row++)
                    totals[token][row] += g.scale[row] * rounded(sums[token][row]);
        }
        for (size_t token = 0; token < tokens; token++) {
            float sum = 0;
            for (size_t k = 0; k < NPK_GROUP; k++)
                sum += npk_row(inputs, token)[k];
            for (size_t row = 0; row < ROWS; row++)
                totals[token][row] += g.zero[row] * rounded(sum);
        }
    }
    for (size_t token = 0; token < tokens; token++)
        memcpy(npk_row(y, token), totals[token], weights->rows * sizeof(float));
}
