#include <immintrin.h>

#include "codec/t2_ops.h"

static uint64_t count_reserved(const uint8_t *codes, size_t size)
{
    __m256i any = _mm256_setzero_si256();
#pragma GCC unroll 4
    for (size_t at = 0; at < size; at += 32) {
        __m256i lanes = _mm256_loadu_si256((const __m256i *)(codes + at));
        any = _mm256_or_si256(any, _mm256_and_si256(lanes, _mm256_add_epi8(lanes, lanes)));
    }
    if (_mm256_testz_si256(any, _mm256_set1_epi8((char)0xAA)))
        return 0;

    uint64_t count = 0;
    for (size_t at = 0; at < size; at += 8) {
        uint64_t lanes = npk_load_u64(codes + at);
        count += (uint64_t)__builtin_popcountll(lanes & lanes >> 1 & 0x5555555555555555u);
    }
    return count;
}

static void group_to_floats(const uint8_t *codes, uint16_t scale, float *out)
{
    const __m256i shifts = _mm256_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14);
    __m256 d = _mm256_cvtph_ps(_mm_set1_epi16((short)scale));
    __m256 values = _mm256_mul_ps(_mm256_setr_ps(-1, 0, 1, 0, -1, 0, 1, 0), d);
    for (size_t at = 0; at < NPK_T2_GROUP_BYTES; at += 4, out += 16) {
        /* The permute looks at the low two bits of each index alone. */
        __m256i lanes = _mm256_srlv_epi32(_mm256_set1_epi32((int)npk_load_u32(codes + at)), shifts);
        _mm256_storeu_ps(out, _mm256_permutevar_ps(values, lanes));
        _mm256_storeu_ps(out + 8, _mm256_permutevar_ps(values, _mm256_srli_epi32(lanes, 16)));
    }
}

static void group_to_bytes(const uint8_t *codes, uint8_t *out)
{
    const __m256i values = _mm256_set1_epi32(0x01020100);
    for (size_t at = 0; at < NPK_T2_GROUP_BYTES; at += 8, out += 32) {
        __m256i lanes = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(codes + at)));
        lanes = _mm256_or_si256(lanes, _mm256_slli_epi32(lanes, 12));
        lanes = _mm256_or_si256(lanes, _mm256_slli_epi32(lanes, 6));
        lanes = _mm256_and_si256(lanes, _mm256_set1_epi8(3));
        _mm256_storeu_si256((__m256i *)out, _mm256_shuffle_epi8(values, lanes));
    }
}

const npk_t2_ops npk_t2_ops_avx2 = {count_reserved, group_to_floats, group_to_bytes};
