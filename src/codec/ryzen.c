#include "codec/ryzen.h"

void npk_nibbles_unpack(npk_cpu cpu, const uint8_t *packed, size_t count, uint8_t *codes)
{
#ifdef NPK_X86
    if (cpu >= NPK_CPU_AVX2) {
        npk_nibbles_unpack_avx2(packed, count, codes);
        return;
    }
#endif
    (void)cpu;
    for (size_t i = 0; i < count / 2; i++) {
        codes[2 * i] = packed[i] & 15;
        codes[2 * i + 1] = packed[i] >> 4;
    }
}

void npk_nibbles_transpose(npk_cpu cpu, const uint8_t *packed, size_t cols, uint8_t *codes,
                           size_t stride)
{
#ifdef NPK_X86
    if (cpu >= NPK_CPU_AVX2) {
        npk_nibbles_transpose_avx2(packed, cols, codes, stride);
        return;
    }
#endif
    (void)cpu;
    for (size_t row = 0; row < 8; row++)
        for (size_t col = 0; col < cols; col++)
            codes[row * stride + col] = (uint8_t)npk_nibble(packed + 4 * col, row);
}
