#include "codec/float_ops.h"
#include "codec/x86/lanes_avx2.h"

static size_t widen(npk_float_type type, const uint8_t *from, size_t count, float *to)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m128i halves = _mm_loadu_si128((const __m128i *)(from + 2 * i));
        lanes_store(to + i, type == NPK_FLOAT_F16 ? _mm256_cvtph_ps(halves) : widen_bf16(halves));
    }
    return i;
}

static size_t to_bf16(const float *from, size_t count, uint8_t *to, npk_loss_lanes *sums)
{
    squares error = {0}, norm = {0};
    size_t i = 0;
    for (; i + 16 <= count; i += 16) {
        __m256i halves[2];
        for (size_t part = 0; part < 2; part++) {
            lanes value = lanes_load(from + i + 8 * part), rounded = lanes_to_bf16(value);
            error = squares_add(error, rounded - value);
            norm = squares_add(norm, value);
            halves[part] = _mm256_srli_epi32(_mm256_castps_si256(rounded), 16);
        }
        __m256i packed = _mm256_permute4x64_epi64(_mm256_packus_epi32(halves[0], halves[1]), 0xD8);
        _mm256_storeu_si256((__m256i *)(to + 2 * i), packed);
    }
    squares_store(sums->error, error);
    squares_store(sums->norm, norm);
    return i;
}

static size_t compare(const float *got, const float *want, size_t count, npk_loss_lanes *sums)
{
    squares error = {0}, norm = {0};
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        error = squares_add(error, lanes_load(got + i) - lanes_load(want + i));
        norm = squares_add(norm, lanes_load(want + i));
    }
    squares_store(sums->error, error);
    squares_store(sums->norm, norm);
    return i;
}

/* The upper half of a float is a bf16, so one 16-bit test serves both: all exponent bits set. */
static size_t skip_finite(npk_float_type type, const uint8_t *values, size_t count)
{
    const __m256i exponents = _mm256_set1_epi32(type == NPK_FLOAT_F32 ? 0x7F800000 : 0x7F807F80);
    size_t item = npk_float_bytes(type), at = 0;
    for (; at + 128 <= count * item; at += 128) {
        __m256i most = _mm256_setzero_si256();
        for (int i = 0; i < 4; i++) {
            __m256i bits = _mm256_loadu_si256((const __m256i *)(values + at) + i);
            most = _mm256_max_epi16(most, _mm256_and_si256(bits, exponents));
        }
        if (_mm256_movemask_epi8(_mm256_cmpeq_epi16(most, _mm256_set1_epi16(0x7F80))))
            break;
    }
    return at / item;
}

static inline void runs_to_floats(const npk_spans *spans, size_t count, float *to, uint32_t span,
                                  const int8_t *values)
{
    const uint8_t *codes = spans->codes;
    const float *scales = spans->scale, *zeros = spans->zero;
    __m128i table = values ? _mm_loadu_si128((const __m128i *)values) : _mm_setzero_si128();
    for (size_t i = 0; i < count / span; i++) {
        lanes scale = lanes_of(scales[i]), zero = lanes_of(zeros ? zeros[i] : -0.0f);
        for (uint32_t j = 0; j < span; j += 8, codes += 8, to += 8) {
            __m128i bytes = _mm_loadl_epi64((const __m128i *)codes);
            if (values)
                bytes = _mm_shuffle_epi8(table, bytes);
            lanes_store(to, _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes)) * scale + zero);
        }
    }
}

static void spans_to_floats(const npk_spans *spans, size_t count, float *to)
{
    if (spans->values)
        runs_to_floats(spans, count, to, spans->length, spans->values);
    else if (spans->length == 16)
        runs_to_floats(spans, count, to, 16, NULL);
    else
        runs_to_floats(spans, count, to, 32, NULL);
}

static void unpack_q4(const uint8_t *blocks, size_t count, const npk_groups *to)
{
    const __m256i shifts = _mm256_setr_epi64x(0, 0, 4, 4);
    const npk_groups groups = *to;
    bool has_zeros = groups.type != NPK_CODES_S4;
    size_t head = has_zeros ? 4 : 2;
    for (size_t g = 0; g < count / NPK_GROUP; g++, blocks += head + 16) {
        __m128 halves = _mm_cvtph_ps(_mm_cvtsi32_si128((int32_t)npk_load_u32(blocks)));
        groups.scale[g] = halves[0];
        groups.zero[g] = has_zeros ? halves[1] : -8 * halves[0];
        __m256i twice =
            _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(blocks + head)));
        __m256i codes = _mm256_and_si256(_mm256_srlv_epi64(twice, shifts), _mm256_set1_epi8(15));
        _mm256_storeu_si256((__m256i *)(groups.codes + g * NPK_GROUP), codes);
    }
}

const npk_float_ops npk_float_ops_avx2 = {spans_to_floats, widen,       to_bf16,
                                          compare,         skip_finite, unpack_q4};
