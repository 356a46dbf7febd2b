/* Put before each *_avx512.c file, this makes its 512-bit intrinsics SIMDe's portable ones. */
#ifndef NPK_TESTS_EMULATE_AVX512_H
#define NPK_TESTS_EMULATE_AVX512_H

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#undef _mm512_madd_epi16 /* SIMDe 0.7 gives this alias four parameters */
#define _mm512_madd_epi16(a, b) simde_mm512_madd_epi16(a, b)

/* SIMDe 0.7 lacks these conversions. Each is its 256-bit form on both halves of `a`. */
#define ON_BOTH_HALVES(convert, a)                                                                 \
    simde_mm512_inserti64x4(                                                                       \
        simde_mm512_castsi256_si512((__m256i)convert(_mm256_castsi256_si128(a))),                  \
        (__m256i)convert(_mm256_extracti128_si256(a, 1)), 1)
#ifndef _mm512_cvtepi32_epi64
#define _mm512_cvtepi32_epi64(a) ON_BOTH_HALVES(_mm256_cvtepi32_epi64, a)
#endif
#ifndef _mm512_cvtepu16_epi32
#define _mm512_cvtepu16_epi32(a) ON_BOTH_HALVES(_mm256_cvtepu16_epi32, a)
#endif
#ifndef _mm512_cvtph_ps
#define _mm512_cvtph_ps(a) ((simde__m512)ON_BOTH_HALVES(_mm256_cvtph_ps, a))
#endif

#endif
