#include <immintrin.h>

#include "codec/ryzen.h"

static void nibbles_unpack(const uint8_t *packed, size_t count, uint8_t *codes)
{
    const __m256i low = _mm256_set1_epi8(15);
    for (size_t i = 0; i < count; i += NPK_GROUP) {
        __m256i pairs = _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)(packed + i / 2)));
        __m256i spread = _mm256_or_si256(pairs, _mm256_slli_epi16(pairs, 4));
        _mm256_storeu_si256((void *)(codes + i), _mm256_and_si256(spread, low));
    }
}

/* Columns 0 to 3 in the low lane and 16 to 19 in the high one; dword j has their bytes j. */
static __m256i load_columns(const uint8_t *packed)
{
    const __m128i by_byte = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    __m256i columns = _mm256_loadu2_m128i((const void *)(packed + 64), (const void *)packed);
    return _mm256_shuffle_epi8(columns, _mm256_broadcastsi128_si256(by_byte));
}

static void store_two_rows(__m256i bytes, uint8_t *codes, size_t stride)
{
    const __m256i low = _mm256_set1_epi8(15);
    _mm256_storeu_si256((void *)codes, _mm256_and_si256(bytes, low));
    _mm256_storeu_si256((void *)(codes + stride),
                        _mm256_and_si256(_mm256_srli_epi16(bytes, 4), low));
}

static void nibbles_transpose(const uint8_t *packed, size_t cols, uint8_t *codes, size_t stride)
{
    for (size_t col = 0; col < cols; col += NPK_GROUP, packed += 4 * NPK_GROUP) {
        __m256i a = load_columns(packed), b = load_columns(packed + 16);
        __m256i c = load_columns(packed + 32), d = load_columns(packed + 48);
        __m256i ab01 = _mm256_unpacklo_epi32(a, b), ab23 = _mm256_unpackhi_epi32(a, b);
        __m256i cd01 = _mm256_unpacklo_epi32(c, d), cd23 = _mm256_unpackhi_epi32(c, d);
        store_two_rows(_mm256_unpacklo_epi64(ab01, cd01), codes + col, stride);
        store_two_rows(_mm256_unpackhi_epi64(ab01, cd01), codes + 2 * stride + col, stride);
        store_two_rows(_mm256_unpacklo_epi64(ab23, cd23), codes + 4 * stride + col, stride);
        store_two_rows(_mm256_unpackhi_epi64(ab23, cd23), codes + 6 * stride + col, stride);
    }
}

const npk_nibble_ops npk_nibble_ops_avx2 = {nibbles_unpack, nibbles_transpose};
