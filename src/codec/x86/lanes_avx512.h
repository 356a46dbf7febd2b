/* codec/lanes.h, sixteen floats at a time, but for the transpose. */
#ifndef NPK_CODEC_X86_LANES_AVX512_H
#define NPK_CODEC_X86_LANES_AVX512_H

#include <immintrin.h>
#include <stdint.h>
#include <string.h>

enum { LANES = 16 };

typedef float lanes __attribute__((vector_size(64)));
typedef uint32_t lanes_bits __attribute__((vector_size(64)));
typedef __mmask16 lanes_mask;

static inline lanes lanes_of(float value)
{
    return (lanes)_mm512_set1_ps(value);
}

static inline lanes lanes_load(const float *from)
{
    return (lanes)_mm512_loadu_ps(from);
}

static inline void lanes_store(float *to, lanes value)
{
    _mm512_storeu_ps(to, (__m512)value);
}

static inline void lanes_store_bytes(uint8_t *to, lanes value)
{
    typedef int32_t words __attribute__((vector_size(64)));
    typedef int8_t bytes __attribute__((vector_size(16)));
    bytes narrow = __builtin_convertvector(__builtin_convertvector(value, words), bytes);
    memcpy(to, &narrow, sizeof narrow);
}

static inline lanes lanes_fused(lanes a, lanes b, lanes c)
{
    return (lanes)_mm512_fmadd_ps((__m512)a, (__m512)b, (__m512)c);
}

static inline lanes lanes_min(lanes a, lanes b)
{
    return (lanes)_mm512_min_ps((__m512)a, (__m512)b);
}

static inline lanes lanes_max(lanes a, lanes b)
{
    return (lanes)_mm512_max_ps((__m512)a, (__m512)b);
}

static inline lanes lanes_abs(lanes value)
{
    return (lanes)((lanes_bits)value & 0x7FFFFFFF);
}

static inline lanes_mask lanes_less(lanes a, lanes b)
{
    return _mm512_cmp_ps_mask((__m512)a, (__m512)b, _CMP_LT_OQ);
}

static inline lanes lanes_pick(lanes_mask mask, lanes yes, lanes no)
{
    return (lanes)_mm512_mask_blend_ps(mask, (__m512)no, (__m512)yes);
}

static inline lanes lanes_nearest(lanes value)
{
    return value + 0x1.8p23f - 0x1.8p23f;
}

static inline lanes lanes_to_bf16(lanes value)
{
    lanes_bits bits = (lanes_bits)value;
    return (lanes)((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
}

static inline lanes lanes_binade(lanes value)
{
    return (lanes)((lanes_bits)value & 0x7F800000);
}

typedef float half_lanes __attribute__((vector_size(32)));
typedef double doubles __attribute__((vector_size(64)));

typedef struct {
    doubles halves[2];
} squares;

static inline squares squares_add(squares sums, lanes value)
{
    half_lanes halves[2];
    memcpy(halves, &value, sizeof halves);
    doubles low = __builtin_convertvector(halves[0], doubles),
            high = __builtin_convertvector(halves[1], doubles);
    return (squares){{sums.halves[0] + low * low, sums.halves[1] + high * high}};
}

static inline void squares_store(double *to, squares sums)
{
    memcpy(to, sums.halves, sizeof sums.halves);
}

#endif
