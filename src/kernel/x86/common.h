/* What the x86 matmul kernels share. */
#ifndef NPK_KERNEL_X86_COMMON_H
#define NPK_KERNEL_X86_COMMON_H

#include <immintrin.h>

#include "base/bytes.h"
#include "kernel/tile.h"

/* The kernels are written for any number of rows and compiled for a few. Arrays of vectors turn
 * into registers only once every call is inlined and every loop over them unrolled. */
#if defined(__OPTIMIZE__) && !defined(NPK_EMULATE_AVX512)
#define NPK_INLINE static inline __attribute__((always_inline))
#else
#define NPK_INLINE static inline
#endif
#if defined(__clang__) || defined(NPK_EMULATE_AVX512) /* clang unrolls these loops unasked */
#define NPK_UNROLL
#else
#define NPK_UNROLL _Pragma("GCC unroll 32")
#endif
#define NPK_LOOP _Pragma("GCC unroll 1")

/* Defines a tile kernel's `multiply` as tile(step, rows, tiling), with both as constants. */
#define NPK_DEFINE_MULTIPLY(name, tile, tiling, most_rows)                                         \
    static void name(const npk_tile_step *step, size_t rows)                                       \
    {                                                                                              \
        if (rows == 1)                                                                             \
            tile(step, 1, tiling);                                                                 \
        if (rows == 2 && (most_rows) >= 2)                                                         \
            tile(step, 2, tiling);                                                                 \
        if (rows == 4 && (most_rows) >= 4)                                                         \
            tile(step, 4, tiling);                                                                 \
        if (rows == 8 && (most_rows) >= 8)                                                         \
            tile(step, 8, tiling);                                                                 \
        if (rows == 16 && (most_rows) >= 16)                                                       \
            tile(step, 16, tiling);                                                                \
    }

#define in_both_halves(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)

NPK_INLINE __m256i load(const void *from)
{
    return _mm256_loadu_si256(from);
}

NPK_INLINE __m256i load_halves(const void *low, const void *high)
{
    return _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128(low)),
                                   _mm_loadu_si128(high), 1);
}

NPK_INLINE void store(void *to, __m256i value)
{
    _mm256_storeu_si256(to, value);
}

NPK_INLINE void store_halves(void *low, void *high, __m256i value)
{
    _mm_storeu_si128(low, _mm256_castsi256_si128(value));
    _mm_storeu_si128(high, _mm256_extracti128_si256(value, 1));
}

/* Keeps the instruction that makes `value` where it is written. Compilers otherwise gather a
 * chain of adds into a tree and spill its leaves, or put an instruction right behind the slow one
 * that it waits for. */
NPK_INLINE __m256i in_order(__m256i value)
{
    __asm__ volatile("" : "+x"(value));
    return value;
}

NPK_INLINE __m256i add_in_order(__m256i sum, __m256i term)
{
    return in_order(_mm256_add_epi16(sum, term));
}

/* Exchanges the middle two of four int64. */
NPK_INLINE __m256i cross_halves(__m256i value)
{
    return _mm256_permute4x64_epi64(value, 0xD8);
}

/* The upper int32 of sums, from their lower ones and from `coarse`, a count of units of 2^shift
 * that falls short of a sum by less than 2^32. */
NPK_INLINE __m256i upper_words(__m256i low, __m256i coarse, int shift)
{
    __m256i rest = _mm256_sub_epi32(low, _mm256_slli_epi32(coarse, shift));
    return _mm256_srai_epi32(_mm256_add_epi32(coarse, _mm256_srli_epi32(rest, shift)), 32 - shift);
}

NPK_INLINE void fetch_ahead(const npk_tile_step *step, size_t line)
{
    NPK_UNROLL
    for (size_t i = 0; i < NPK_STREAMS; i++)
        __builtin_prefetch(step->ahead[i] + 64 * line, 0, 3);
}

/* What storing codes with `bias` added puts into the sum of each group of a tile. */
NPK_INLINE void sum_groups(const int8_t *a, size_t group, int bias, int16_t *offsets)
{
    for (size_t g = 0; g < NPK_T2_COLS / group; g++) {
        __m256i pairs = _mm256_setzero_si256();
        for (size_t k = g * group; k < (g + 1) * group; k += 32)
            pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(_mm256_set1_epi8(1), load(a + k)));
        __m256i eight = _mm256_madd_epi16(pairs, _mm256_set1_epi16((int16_t)bias));
        __m128i sum =
            _mm_add_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256(eight, 1));
        sum = _mm_add_epi32(sum, _mm_unpackhi_epi64(sum, sum));
        offsets[g] = (int16_t)(_mm_cvtsi128_si32(sum) + _mm_extract_epi32(sum, 1));
    }
}

/* The multipliers of eight rows of a t2 tile, each row's two in one int32, in the order
 * n + 0, 1, 4, 5, 2, 3, 6, 7. */
NPK_INLINE __m256i t2_multipliers(const uint8_t *tile, const float *to_ms, size_t n)
{
    const __m128i *scales = (const __m128i *)(tile + NPK_T2_CODE_BYTES + 4 * n);
    __m256 low = _mm256_cvtph_ps(_mm_loadu_si128(scales));
    __m256 high = _mm256_cvtph_ps(_mm_loadu_si128(scales + 1));
    low = _mm256_mul_ps(low, _mm256_loadu_ps(to_ms + 2 * n));
    high = _mm256_mul_ps(high, _mm256_loadu_ps(to_ms + 2 * n + 8));
    return _mm256_packs_epi32(_mm256_cvttps_epi32(low), _mm256_cvttps_epi32(high));
}

#endif
