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

/* Defines a tile kernel's `multiply` from a statement on `step` and `rows`, a constant power of
 * two up to `most`. */
#define NPK_DEFINE_MULTIPLY(name, prepared_bytes, most, statement)                                 \
    static void name(const npk_tile_step *first, size_t left)                                      \
    {                                                                                              \
        npk_tile_step step = *first;                                                               \
        NPK_TAKE_ROWS(8, prepared_bytes, most, statement)                                          \
        NPK_TAKE_ROWS(4, prepared_bytes, most, statement)                                          \
        NPK_TAKE_ROWS(2, prepared_bytes, most, statement)                                          \
        NPK_TAKE_ROWS(1, prepared_bytes, most, statement)                                          \
    }

#define NPK_TAKE_ROWS(count, prepared_bytes, most, statement)                                      \
    for (const size_t rows = (count); rows <= (most) && left >= rows; left -= rows) {              \
        statement;                                                                                 \
        step.prepared += rows * (prepared_bytes);                                                  \
        step.sums += rows * NPK_T2_ROWS;                                                           \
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

/* An int16 add that stays where it is written. Compilers otherwise gather a chain of them into a
 * tree, and spill all its leaves. */
NPK_INLINE __m256i add_in_order(__m256i sum, __m256i term)
{
    sum = _mm256_add_epi16(sum, term);
    __asm__("" : "+x"(sum));
    return sum;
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

/* The multipliers of rows n to n + 7 of a t2 tile, each row's two in one int32. */
NPK_INLINE __m256i t2_multipliers(const uint8_t *tile, const float *to_ms, size_t n)
{
    __m256 factors = _mm256_loadu_ps(to_ms + n);
    __m256i scales = _mm256_permute4x64_epi64(load(tile + 2048 + 4 * n), 0xD8);
    __m256 low = _mm256_mul_ps(_mm256_cvtph_ps(_mm256_castsi256_si128(scales)),
                               _mm256_unpacklo_ps(factors, factors));
    __m256 high = _mm256_mul_ps(_mm256_cvtph_ps(_mm256_extracti128_si256(scales, 1)),
                                _mm256_unpackhi_ps(factors, factors));
    return _mm256_packs_epi32(_mm256_cvttps_epi32(low), _mm256_cvttps_epi32(high));
}

#endif
