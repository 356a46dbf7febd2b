#include <immintrin.h>

#include "kernel/quantise.h"

static float largest_magnitude(const float *x, size_t count)
{
    const __m256 sign = _mm256_set1_ps(-0.0f);
    __m256 largest[4] = {0};
    for (size_t at = 0; at < count; at += NPK_QUANTISE_STEP) {
        /* vmaxps gives its second operand when the first is NaN. */
        for (size_t i = 0; i < 4; i++)
            largest[i] =
                _mm256_max_ps(_mm256_andnot_ps(sign, _mm256_loadu_ps(x + at + 8 * i)), largest[i]);
    }
    __m256 all =
        _mm256_max_ps(_mm256_max_ps(largest[0], largest[1]), _mm256_max_ps(largest[2], largest[3]));
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps(all, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

/* Adding the float just below one half, with the value's sign, and truncating is roundf. */
static inline __m256i round_eight(const float *x, __m256 factor)
{
    __m256 value = _mm256_mul_ps(_mm256_loadu_ps(x), factor);
    value = _mm256_and_ps(value, _mm256_cmp_ps(value, value, _CMP_ORD_Q));
    value = _mm256_min_ps(_mm256_max_ps(value, _mm256_set1_ps(-127)), _mm256_set1_ps(127));
    __m256 half =
        _mm256_or_ps(_mm256_and_ps(value, _mm256_set1_ps(-0.0f)), _mm256_set1_ps(0x1.fffffep-2f));
    return _mm256_cvttps_epi32(_mm256_add_ps(value, half));
}

static void round_to_int8(const float *x, size_t count, float factor, int8_t *q)
{
    const __m256 factors = _mm256_set1_ps(factor);
    const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    for (size_t at = 0; at < count; at += NPK_QUANTISE_STEP) {
        __m256i low =
            _mm256_packs_epi32(round_eight(x + at, factors), round_eight(x + at + 8, factors));
        __m256i high = _mm256_packs_epi32(round_eight(x + at + 16, factors),
                                          round_eight(x + at + 24, factors));
        _mm256_storeu_si256((__m256i *)(q + at),
                            _mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high), in_order));
    }
}

const npk_quantise_ops npk_quantise_ops_avx2 = {largest_magnitude, round_to_int8};
