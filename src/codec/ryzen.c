#include "codec/ryzen.h"

#include "codec/float_ops.h"

static void npk_nibbles_unpack_c(const uint8_t *packed, size_t count, uint8_t *codes)
{
    for (size_t i = 0; i < count / 2; i++) {
        codes[2 * i] = packed[i] & 15;
        codes[2 * i + 1] = packed[i] >> 4;
    }
}

void npk_nibbles_unpack(npk_cpu cpu, const uint8_t *packed, size_t count, uint8_t *codes)
{
    NPK_C_OR_AVX2(cpu, npk_nibbles_unpack)(packed, count, codes);
}

static void npk_nibbles_transpose_c(const uint8_t *packed, size_t cols, uint8_t *codes,
                                    size_t stride)
{
    for (size_t row = 0; row < 8; row++)
        for (size_t col = 0; col < cols; col++)
            codes[row * stride + col] = (uint8_t)npk_nibble(packed + 4 * col, row);
}

void npk_nibbles_transpose(npk_cpu cpu, const uint8_t *packed, size_t cols, uint8_t *codes,
                           size_t stride)
{
    NPK_C_OR_AVX2(cpu, npk_nibbles_transpose)(packed, cols, codes, stride);
}
