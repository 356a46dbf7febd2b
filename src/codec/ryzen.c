#include "codec/ryzen.h"

static void nibbles_unpack(const uint8_t *packed, size_t count, uint8_t *codes)
{
    for (size_t i = 0; i < count / 2; i++) {
        codes[2 * i] = packed[i] & 15;
        codes[2 * i + 1] = packed[i] >> 4;
    }
}

static void nibbles_transpose(const uint8_t *packed, size_t cols, uint8_t *codes, size_t stride)
{
    for (size_t row = 0; row < 8; row++)
        for (size_t col = 0; col < cols; col++)
            codes[row * stride + col] = (uint8_t)npk_nibble(packed + 4 * col, row);
}

static const npk_nibble_ops *ops_for(npk_cpu cpu)
{
    static const npk_nibble_ops plain = {nibbles_unpack, nibbles_transpose};
    return NPK_UP_TO_AVX2(cpu, &plain, &npk_nibble_ops_avx2);
}

void npk_nibbles_unpack(npk_cpu cpu, const uint8_t *packed, size_t count, uint8_t *codes)
{
    ops_for(cpu)->nibbles_unpack(packed, count, codes);
}

void npk_nibbles_transpose(npk_cpu cpu, const uint8_t *packed, size_t cols, uint8_t *codes,
                           size_t stride)
{
    ops_for(cpu)->nibbles_transpose(packed, cols, codes, stride);
}
