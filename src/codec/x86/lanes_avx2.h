/* codec/lanes.h, eight floats at a time. */
#ifndef NPK_CODEC_X86_LANES_AVX2_H
#define NPK_CODEC_X86_LANES_AVX2_H

#include <immintrin.h>
#include <stdint.h>

enum { LANES = 8 };

typedef __m256 lanes;
typedef __m256 lanes_mask;

static inline lanes lanes_of(float value)
{
    return _mm256_set1_ps(value);
}

static inline lanes lanes_load(const float *from)
{
    return _mm256_loadu_ps(from);
}

static inline void lanes_store(float *to, lanes value)
{
    _mm256_storeu_ps(to, value);
}

static inline void lanes_store_bytes(uint8_t *to, lanes value)
{
    __m256i whole = _mm256_cvtps_epi32(value);
    __m128i words =
        _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
    _mm_storel_epi64((__m128i *)to, _mm_packs_epi16(words, words));
}

static inline lanes lanes_fused(lanes a, lanes b, lanes c)
{
    return _mm256_fmadd_ps(a, b, c);
}

static inline lanes lanes_min(lanes a, lanes b)
{
    return _mm256_min_ps(a, b);
}

static inline lanes lanes_max(lanes a, lanes b)
{
    return _mm256_max_ps(a, b);
}

static inline lanes lanes_abs(lanes value)
{
    return _mm256_andnot_ps(lanes_of(-0.0f), value);
}

static inline lanes_mask lanes_less(lanes a, lanes b)
{
    return _mm256_cmp_ps(a, b, _CMP_LT_OQ);
}

static inline lanes lanes_pick(lanes_mask mask, lanes yes, lanes no)
{
    return _mm256_blendv_ps(no, yes, mask);
}

static inline lanes lanes_nearest(lanes value)
{
    return _mm256_round_ps(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

static inline lanes lanes_to_bf16(lanes value)
{
    __m256i bits = _mm256_castps_si256(value);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    bits = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7FFF)), odd);
    return _mm256_castsi256_ps(_mm256_andnot_si256(_mm256_set1_epi32(0xFFFF), bits));
}

static inline lanes lanes_binade(lanes value)
{
    return _mm256_and_ps(value, _mm256_castsi256_ps(_mm256_set1_epi32(0x7F800000)));
}

static inline lanes widen_bf16(__m128i halves)
{
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

typedef struct {
    __m256d low, high;
} squares;

static inline squares squares_add(squares sums, lanes value)
{
    __m256d low = _mm256_cvtps_pd(_mm256_castps256_ps128(value));
    __m256d high = _mm256_cvtps_pd(_mm256_extractf128_ps(value, 1));
    return (squares){_mm256_fmadd_pd(low, low, sums.low), _mm256_fmadd_pd(high, high, sums.high)};
}

static inline void squares_store(double *to, squares sums)
{
    _mm256_storeu_pd(to, sums.low);
    _mm256_storeu_pd(to + 4, sums.high);
}

/* Rows r and r + 4 are loaded side by side, which leaves two 4 x 4 transposes within halves. */
static inline void lanes_transpose(const float *from, size_t from_stride, float *to,
                                   size_t to_stride)
{
    for (size_t c = 0; c < 8; c += 4) {
        __m256 rows[4];
        for (size_t r = 0; r < 4; r++)
            rows[r] =
                _mm256_loadu2_m128(from + (r + 4) * from_stride + c, from + r * from_stride + c);
        __m256 low01 = _mm256_unpacklo_ps(rows[0], rows[1]);
        __m256 low23 = _mm256_unpacklo_ps(rows[2], rows[3]);
        __m256 high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
        __m256 high23 = _mm256_unpackhi_ps(rows[2], rows[3]);
        lanes_store(to + c * to_stride, _mm256_shuffle_ps(low01, low23, 0x44));
        lanes_store(to + (c + 1) * to_stride, _mm256_shuffle_ps(low01, low23, 0xEE));
        lanes_store(to + (c + 2) * to_stride, _mm256_shuffle_ps(high01, high23, 0x44));
        lanes_store(to + (c + 3) * to_stride, _mm256_shuffle_ps(high01, high23, 0xEE));
    }
}

#endif
