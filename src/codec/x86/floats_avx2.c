#include "codec/float_ops.h"
#include "codec/x86/lanes_avx2.h"

size_t npk_widen_avx2(npk_float_type type, const uint8_t *from, size_t count, float *to)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m128i halves = _mm_loadu_si128((const __m128i *)(from + 2 * i));
        lanes_store(to + i, type == NPK_FLOAT_F16 ? _mm256_cvtph_ps(halves) : widen_bf16(halves));
    }
    return i;
}

size_t npk_to_bf16_avx2(const float *from, size_t count, uint8_t *to, npk_loss_lanes *sums)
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

size_t npk_compare_avx2(const float *got, const float *want, size_t count, npk_loss_lanes *sums)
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
size_t npk_skip_finite_avx2(npk_float_type type, const uint8_t *values, size_t count)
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

static inline void runs_to_floats(const npk_runs *runs, size_t count, float *to, uint32_t run,
                                  const int8_t *values)
{
    const uint8_t *codes = runs->codes;
    const float *scales = runs->scale, *zeros = runs->zero;
    __m128i table = values ? _mm_loadu_si128((const __m128i *)values) : _mm_setzero_si128();
    for (size_t i = 0; i < count / run; i++) {
        lanes scale = lanes_of(scales[i]), zero = lanes_of(zeros ? zeros[i] : -0.0f);
        for (uint32_t j = 0; j < run; j += 8, codes += 8, to += 8) {
            __m128i bytes = _mm_loadl_epi64((const __m128i *)codes);
            if (values)
                bytes = _mm_shuffle_epi8(table, bytes);
            lanes_store(to, _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes)) * scale + zero);
        }
    }
}

void npk_runs_to_floats_avx2(const npk_runs *runs, size_t count, float *to)
{
    if (runs->values)
        runs_to_floats(runs, count, to, runs->run, runs->values);
    else if (runs->run == 16)
        runs_to_floats(runs, count, to, 16, NULL);
    else
        runs_to_floats(runs, count, to, 32, NULL);
}
