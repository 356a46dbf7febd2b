#include <immintrin.h>

#include "codec/t2_ops.h"
#include "codec/ternary_sources.h"

static __m256i load_halves(const uint8_t *low, const uint8_t *high)
{
    return _mm256_loadu2_m128i((const __m128i *)high, (const __m128i *)low);
}

static __m256i both_halves(__m128i half)
{
    return _mm256_broadcastsi128_si256(half);
}

static void put_group(__m256i codes, uint16_t scale, uint8_t *band, uint32_t row, uint32_t group)
{
    _mm256_storeu_si256((__m256i *)(band + npk_t2_code_offset(row, group * NPK_T2_GROUP)), codes);
    npk_t2_set_scale(band, row, group, scale);
}

/* Base 3. Each half of a vector works on a group of its own, in eight steps of 16 weights. A
 * weight is the top digit of a byte times a power of 3. Bytes carry a bias of 128 for the sake of
 * the signed compare, and an odd factor keeps that bias. */

static __m256i biased(__m256i bytes)
{
    return _mm256_xor_si256(bytes, _mm256_set1_epi8((char)0x80));
}

static __m256i tripled(__m256i bytes)
{
    return _mm256_add_epi8(bytes, _mm256_add_epi8(bytes, bytes));
}

/* Both bytes of each 16-bit word times that word of `factors`. */
static __m256i times(__m256i bytes, __m256i factors)
{
    const __m256i low = _mm256_set1_epi16(0xFF);
    return _mm256_or_si256(_mm256_and_si256(low, _mm256_mullo_epi16(bytes, factors)),
                           _mm256_mullo_epi16(_mm256_andnot_si256(low, bytes), factors));
}

static __m256i halves_times(__m256i bytes, short low, short high)
{
    return times(bytes, _mm256_setr_m128i(_mm_set1_epi16(low), _mm_set1_epi16(high)));
}

/* Minus (digit 0 + 4 * digit 1) of each word. */
static __m256i digit_pairs(__m256i bytes)
{
    __m256i negated = _mm256_add_epi8(_mm256_cmpgt_epi8(bytes, _mm256_set1_epi8(85 - 128)),
                                      _mm256_cmpgt_epi8(bytes, _mm256_set1_epi8(170 - 128)));
    return _mm256_maddubs_epi16(_mm256_set1_epi16(0x0401), negated);
}

static __m256i digit_quads(__m256i first, __m256i second)
{
    __m256i nibbles = _mm256_packs_epi16(digit_pairs(first), digit_pairs(second));
    return _mm256_abs_epi16(_mm256_maddubs_epi16(_mm256_set1_epi16(0x1001), nibbles));
}

static inline void pack_digits(const __m256i steps[8], __m256i groups[2])
{
    __m256i front =
        _mm256_packus_epi16(digit_quads(steps[0], steps[1]), digit_quads(steps[2], steps[3]));
    __m256i back =
        _mm256_packus_epi16(digit_quads(steps[4], steps[5]), digit_quads(steps[6], steps[7]));
    groups[0] = _mm256_permute2x128_si256(front, back, 0x20);
    groups[1] = _mm256_permute2x128_si256(front, back, 0x31);
}

static void decode_ptq1_0(const uint8_t *source, uint32_t groups, uint8_t *band, uint32_t row)
{
    /* Of bytes 12 to 27: the run of eight twice, and that run with the last two bytes. */
    const __m256i twice = _mm256_set1_epi64x(0x0B0A090807060504);
    const __m256i with_tail = both_halves(_mm_set_epi64x(0x0D0C0D0C0D0C0D0C, 0x0B0A090807060504));
    for (uint32_t group = 0; group < groups; group += 2, source += 56) {
        const uint8_t *second = group + 1 < groups ? source + 28 : source;
        __m256i steps[8], codes[2];
        steps[0] = biased(load_halves(source, second));
        for (int i = 1; i < 5; i++)
            steps[i] = tripled(steps[i - 1]);
        __m256i rest = biased(load_halves(source + 12, second + 12));
        __m256i eight = _mm256_shuffle_epi8(rest, twice);
        steps[5] = _mm256_blend_epi32(eight, tripled(eight), 0xCC);
        steps[6] = tripled(tripled(steps[5]));
        steps[7] = times(_mm256_shuffle_epi8(rest, with_tail),
                         both_halves(_mm_setr_epi16(81, 81, 81, 81, 1, 3, 9, 27)));
        pack_digits(steps, codes);
        put_group(codes[0], npk_load_u16(source + 26), band, row, group);
        if (group + 1 < groups)
            put_group(codes[1], npk_load_u16(second + 26), band, row, group + 1);
    }
}

static void decode_tq1_0(const uint8_t *source, uint32_t groups, uint8_t *band, uint32_t row)
{
    const __m256i last_factors =
        _mm256_setr_m128i(_mm_set1_epi16(27), _mm_setr_epi16(1, 1, 3, 3, 9, 9, 27, 27));
    for (uint32_t group = 0; group < groups; group += 2, source += 54) {
        __m256i tail = _mm256_set1_epi32((int)npk_load_u32(source + 48));
        __m256i even = biased(load_halves(source, source + 32));
        __m256i odd = biased(load_halves(source + 16, source + 32));
        __m256i steps[8], codes[2];
        steps[0] = halves_times(biased(load_halves(source, source)), 1, 81);
        steps[1] = halves_times(biased(load_halves(source + 16, source + 16)), 1, 81);
        steps[2] = _mm256_blend_epi32(tripled(even), even, 0xF0);
        steps[3] = tripled(odd);
        steps[4] = tripled(tripled(even));
        steps[5] = halves_times(odd, 9, 27);
        steps[6] = halves_times(even, 27, 81);
        steps[7] = times(_mm256_blend_epi32(odd, biased(tail), 0xF0), last_factors);
        pack_digits(steps, codes);
        put_group(codes[0], npk_load_u16(source + 52), band, row, group);
        put_group(codes[1], npk_load_u16(source + 52), band, row, group + 1);
    }
}

/* Exchanges the bits of `mask` with those `distance` above them. */
static __m256i swap_bits(__m256i words, int distance, int mask)
{
    __m256i delta = _mm256_xor_si256(words, _mm256_srli_epi32(words, distance));
    delta = _mm256_and_si256(delta, _mm256_set1_epi32(mask));
    return _mm256_xor_si256(words, _mm256_xor_si256(delta, _mm256_slli_epi32(delta, distance)));
}

/* Lane 0 of all 32 bytes, then lane 1, and so on, eight bytes each. */
static __m256i gather_lanes(const uint8_t *bytes)
{
    const __m256i by_lane =
        both_halves(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    __m256i words = _mm256_loadu_si256((const __m256i *)bytes);
    words = swap_bits(swap_bits(words, 6, 0x00CC00CC), 12, 0x0000F0F0); /* 4 x 4 transposes */
    return _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(words, by_lane),
                                       _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

static void decode_tq2_0(const uint8_t *source, uint32_t groups, uint8_t *band, uint32_t row)
{
    for (uint32_t group = 0; group < groups; group += 2, source += 66) {
        put_group(gather_lanes(source), npk_load_u16(source + 64), band, row, group);
        put_group(gather_lanes(source + 32), npk_load_u16(source + 64), band, row, group + 1);
    }
}

static void decode_i2_s(const uint8_t *source, uint32_t groups, uint8_t *band, uint32_t row)
{
    for (uint32_t group = 0; group < groups; group++, source += 32)
        put_group(_mm256_permute4x64_epi64(gather_lanes(source), 0x1B), 0, band, row, group);
}

static void decode_q1_0(const uint8_t *source, uint32_t groups, uint8_t *band, uint32_t row)
{
    /* Four sign bits as four lanes of 0 or 2. */
    const __m256i spread = both_halves(_mm_set_epi64x((long long)0xAAA8A2A08A888280u, /* 8..15 */
                                                      0x2A2822200A080200));
    for (uint32_t group = 0; group < groups; group++, source += 18) {
        __m256i signs = _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)(source + 2)));
        __m256i nibbles = _mm256_and_si256(_mm256_or_si256(signs, _mm256_slli_epi16(signs, 4)),
                                           _mm256_set1_epi8(0x0F));
        put_group(_mm256_shuffle_epi8(spread, nibbles), npk_load_u16(source), band, row, group);
    }
}

const npk_row_decoder npk_row_decoders_avx2[NPK_TERNARY_TYPES] = {
    [NPK_TERNARY_PTQ1_0] = decode_ptq1_0, [NPK_TERNARY_Q1_0] = decode_q1_0,
    [NPK_TERNARY_TQ1_0] = decode_tq1_0,   [NPK_TERNARY_TQ2_0] = decode_tq2_0,
    [NPK_TERNARY_I2_S] = decode_i2_s,
};
