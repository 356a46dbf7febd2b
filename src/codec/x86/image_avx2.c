/* A quarter of a tile, 16 rows by 128 k, fills 16 vectors. Every reordering between t2 and t2s is
 * a transpose of their bytes and two rounds of swapping fields between them. */
#include <immintrin.h>

#include "codec/t2_ops.h"

#define INLINE   static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

enum { QUARTER_BYTES = 512, BLOCK_BYTES = 64 };

INLINE __m256i load(const uint8_t *from)
{
    return _mm256_loadu_si256((const __m256i *)from);
}

INLINE void store(uint8_t *to, __m256i value)
{
    _mm256_storeu_si256((__m256i *)to, value);
}

/* Between vectors i and i + step, exchanges the odd fields of one with the even of the other. */
INLINE void swap_fields(__m256i *v, int count, int step, int bits)
{
    const __m256i even = _mm256_set1_epi8(bits == 2 ? 0x33 : 0x0F);
    UNROLLED
    for (int i = 0; i < count; i++) {
        if (i & step)
            continue;
        __m256i delta = _mm256_xor_si256(_mm256_srli_epi16(v[i], bits), v[i + step]);
        delta = _mm256_and_si256(delta, even);
        v[i] = _mm256_xor_si256(v[i], _mm256_slli_epi16(delta, bits));
        v[i + step] = _mm256_xor_si256(v[i + step], delta);
    }
}

/* Between vectors i and i + step, interleaves units of 1, 2, 4 or 8 bytes. */
INLINE void interleave(__m256i *v, int count, int step, int unit)
{
    UNROLLED
    for (int i = 0; i < count; i++) {
        if (i & step)
            continue;
        __m256i a = v[i], b = v[i + step];
        if (unit == 1)
            v[i] = _mm256_unpacklo_epi8(a, b), v[i + step] = _mm256_unpackhi_epi8(a, b);
        else if (unit == 2)
            v[i] = _mm256_unpacklo_epi16(a, b), v[i + step] = _mm256_unpackhi_epi16(a, b);
        else if (unit == 4)
            v[i] = _mm256_unpacklo_epi32(a, b), v[i + step] = _mm256_unpackhi_epi32(a, b);
        else
            v[i] = _mm256_unpacklo_epi64(a, b), v[i + step] = _mm256_unpackhi_epi64(a, b);
    }
}

/* In each half, byte j of vector i becomes byte i of vector j. */
INLINE void transpose_bytes(__m256i v[16])
{
    UNROLLED
    for (int step = 8; step; step /= 2)
        interleave(v, 16, step, 1);
}

/* The row that vector i holds: the order is that of the bytes in 16 bytes of t2s. */
INLINE size_t t2_offset(bool v2, size_t quarter, size_t i)
{
    size_t row = v2 ? i % 8 * 2 + i / 8 : i % 4 * 4 + i / 4;
    return (quarter / 2 * 16 + row) * NPK_T2_ROW_BYTES + quarter % 2 * NPK_T2_GROUP_BYTES;
}

/* Where the low half of vector i lies in t2s; its high half lies four blocks further on. */
INLINE size_t t2s_offset(bool v2, size_t quarter, size_t i)
{
    size_t part = v2 ? i % 2 * 2 + i / 2 % 2 : i % 4;
    return quarter * QUARTER_BYTES + i / 4 * BLOCK_BYTES + part * 16;
}

static void t2_to_v1(const uint8_t *t2, uint8_t *t2s)
{
    for (size_t quarter = 0; quarter < 4; quarter++) {
        __m256i v[16];
        UNROLLED
        for (size_t i = 0; i < 16; i++)
            v[i] = load(t2 + t2_offset(false, quarter, i));
        swap_fields(v, 16, 4, 2);
        swap_fields(v, 16, 8, 4);
        transpose_bytes(v);
        UNROLLED
        for (size_t i = 0; i < 16; i++) {
            uint8_t *low = t2s + t2s_offset(false, quarter, i);
            _mm256_storeu2_m128i((__m128i *)(low + 4 * BLOCK_BYTES), (__m128i *)low, v[i]);
        }
    }
}

/* t2 to v2 is the hot path, so its steps are ordered to keep few vectors alive. With r and k for
 * the bits of a row's and a column's number, the bits of a code's place are:
 *
 *                       vector        half   byte in it      lane
 *     loaded            r3 r2 r1 r0   k6     k5 k4 k3 k2     k1 k0
 *     eight_rows        r3 k4 k5 k0   k6     k3 k2 r2 r1     k1 r0
 *     interleave        k3 k4 k5 k0   k6     k2 r3 r2 r1     k1 r0
 *     swap, interleave  k1 k4 k5 k2   k6     k0 r3 r2 r1     k3 r0
 *
 * *both_bits, if given, gathers each lane's two bits anded, in the upper one. */
INLINE void eight_rows(const uint8_t *rows, __m256i v[8], __m256i *both_bits)
{
    UNROLLED
    for (size_t i = 0; i < 8; i += 2) {
        UNROLLED
        for (size_t row = i; row < i + 2; row++) {
            v[row] = load(rows + row * NPK_T2_ROW_BYTES);
            if (!both_bits)
                continue;
            __m256i upper = _mm256_and_si256(v[row], _mm256_add_epi8(v[row], v[row]));
            *both_bits = _mm256_or_si256(*both_bits, upper);
            __asm__ volatile("" : "+x"(*both_bits)); /* or GCC puts this off, and spills the rows */
        }
        swap_fields(v + i, 2, 1, 2);
    }
    interleave(v, 8, 2, 1);
    interleave(v, 8, 4, 2);
}

INLINE void put_block(uint8_t *to, __m256i first, __m256i second, bool uncached)
{
    if (uncached) {
        _mm256_stream_si256((__m256i *)to, first);
        _mm256_stream_si256((__m256i *)(to + 32), second);
    } else {
        store(to, first);
        store(to + 32, second);
    }
}

/* Brings a line of the next band into the second-level cache, and one of the next tile into the
 * first. As integers, since the addresses may lie outside any object. */
INLINE void prefetch(const uint8_t *t2, size_t band_bytes, size_t at)
{
    __builtin_prefetch((const void *)((uintptr_t)t2 + band_bytes + at), 0, 2);
    __builtin_prefetch((const void *)((uintptr_t)t2 + NPK_T2_TILE_BYTES + at), 0, 3);
}

INLINE bool to_v2(const uint8_t *t2, uint8_t *t2s, bool uncached, size_t ahead)
{
    __m256i both_bits = _mm256_setzero_si256();
    for (size_t quarter = 0; quarter < 4; quarter++) {
        __m256i top[8], bottom[8];
        const uint8_t *rows = t2 + t2_offset(true, quarter, 0);
        eight_rows(rows, top, uncached ? &both_bits : NULL);
        eight_rows(rows + 8 * NPK_T2_ROW_BYTES, bottom, uncached ? &both_bits : NULL);
        UNROLLED
        for (size_t block = 0; block < 4; block++) {
            size_t at = quarter * QUARTER_BYTES + block * BLOCK_BYTES;
            size_t i = block % 2 * 4 + block / 2 * 2;
            __m256i v[4] = {top[i], top[i + 1], bottom[i], bottom[i + 1]};
            interleave(v, 4, 2, 4);
            swap_fields(v, 4, 2, 4);
            interleave(v, 4, 1, 8);
            put_block(t2s + at, _mm256_permute2x128_si256(v[0], v[2], 0x20),
                      _mm256_permute2x128_si256(v[1], v[3], 0x20), uncached);
            put_block(t2s + at + 4 * BLOCK_BYTES, _mm256_permute2x128_si256(v[0], v[2], 0x31),
                      _mm256_permute2x128_si256(v[1], v[3], 0x31), uncached);
            if (uncached) {
                prefetch(t2, ahead, at);
                prefetch(t2, ahead, at + 4 * BLOCK_BYTES);
            }
        }
    }
    return _mm256_testz_si256(both_bits, _mm256_set1_epi8((char)0xAA));
}

static void t2_to_v2(const uint8_t *t2, uint8_t *t2s)
{
    to_v2(t2, t2s, false, 0);
}

static bool stream_v2(const uint8_t *t2, uint8_t *t2s, size_t ahead)
{
    prefetch(t2, ahead, NPK_T2_CODE_BYTES);
    prefetch(t2, ahead, NPK_T2_CODE_BYTES + 64);
    return to_v2(t2, t2s, true, ahead);
}

INLINE void t2s_to_t2(bool v2, const uint8_t *t2s, uint8_t *t2)
{
    for (size_t quarter = 0; quarter < 4; quarter++) {
        __m256i v[16];
        UNROLLED
        for (size_t i = 0; i < 16; i++) {
            const uint8_t *low = t2s + t2s_offset(v2, quarter, i);
            v[i] =
                _mm256_loadu2_m128i((const __m128i *)(low + 4 * BLOCK_BYTES), (const __m128i *)low);
        }
        if (v2)
            swap_fields(v, 16, 2, 4);
        transpose_bytes(v);
        if (!v2)
            swap_fields(v, 16, 8, 4);
        swap_fields(v, 16, v2 ? 8 : 4, 2);
        UNROLLED
        for (size_t i = 0; i < 16; i++)
            store(t2 + t2_offset(v2, quarter, i), v[i]);
    }
}

static void v1_to_t2(const uint8_t *t2s, uint8_t *t2)
{
    t2s_to_t2(false, t2s, t2);
}

static void v2_to_t2(const uint8_t *t2s, uint8_t *t2)
{
    t2s_to_t2(true, t2s, t2);
}

/* Where pb16i has the block that t2s has at byte `at`. */
INLINE size_t int4_block(size_t at)
{
    size_t block = at / BLOCK_BYTES;
    return (block % 16 * 2 + block / 16) * 2 * BLOCK_BYTES;
}

/* Looks up the nibble at bit `shift` of each byte in a table of 16 bytes. */
INLINE __m256i look_up(__m128i table, __m256i bytes, int shift)
{
    __m256i nibbles = _mm256_and_si256(_mm256_srli_epi16(bytes, shift), _mm256_set1_epi8(0x0F));
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(table), nibbles);
}

/* Two lanes as two int4. */
INLINE __m256i widen(__m256i lanes, int shift)
{
    return look_up(_mm_set_epi64x(0x2221202F1211101F, 0x0201000FF2F1F0FF), lanes, shift);
}

static void v1_to_int4(const uint8_t *t2s, uint8_t *int4)
{
    for (size_t at = 0; at < NPK_T2_CODE_BYTES; at += 32) {
        __m256i lanes = _mm256_permute4x64_epi64(load(t2s + at), 0xD8);
        __m256i low = widen(lanes, 0), high = widen(lanes, 4);
        uint8_t *to = int4 + int4_block(at) + 2 * (at % BLOCK_BYTES);
        store(to, _mm256_unpacklo_epi8(low, high));
        store(to + 32, _mm256_unpackhi_epi8(low, high));
    }
}

static void v2_to_int4(const uint8_t *t2s, uint8_t *int4)
{
    for (size_t at = 0; at < NPK_T2_CODE_BYTES; at += 32) {
        __m256i lanes = load(t2s + at);
        uint8_t *to = int4 + int4_block(at) + at % BLOCK_BYTES;
        store(to, widen(lanes, 0));
        store(to + BLOCK_BYTES, widen(lanes, 4));
    }
}

/* Two int4 as two lanes; a code that is not ternary becomes the reserved lane. */
INLINE __m256i narrow(__m256i codes)
{
    const __m128i lanes = _mm_setr_epi8(1, 2, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 0);
    return _mm256_or_si256(look_up(lanes, codes, 0), look_up(_mm_slli_epi16(lanes, 2), codes, 4));
}

static bool int4_to_v2(const uint8_t *int4, uint8_t *t2s)
{
    __m256i both_bits = _mm256_setzero_si256();
    for (size_t at = 0; at < NPK_T2_CODE_BYTES; at += 32) {
        const uint8_t *from = int4 + int4_block(at) + at % BLOCK_BYTES;
        __m256i lanes = _mm256_or_si256(narrow(load(from)),
                                        _mm256_slli_epi16(narrow(load(from + BLOCK_BYTES)), 4));
        both_bits =
            _mm256_or_si256(both_bits, _mm256_and_si256(lanes, _mm256_srli_epi16(lanes, 1)));
        store(t2s + at, lanes);
    }
    return _mm256_testz_si256(both_bits, _mm256_set1_epi8(0x55));
}

/* Of 16 rows, from the exponent fields that stand in the upper half of each of their words. */
INLINE void put_exponents(int16_t *to, __m256i first, __m256i second)
{
    __m256i rows = _mm256_packs_epi32(_mm256_srli_epi32(first, 26), _mm256_srli_epi32(second, 26));
    rows = _mm256_max_epi16(rows, _mm256_set1_epi16(1));
    store((uint8_t *)to, _mm256_permute4x64_epi64(rows, 0xD8));
}

static void exponent_range(const uint8_t *t2, size_t tiles, int16_t *least, int16_t *most)
{
    const __m256i field = _mm256_set1_epi16(0x7C00);
    __m256i low[4] = {field, field, field, field}, high[4] = {0};
    for (size_t tile = 0; tile < tiles; tile++, t2 += NPK_T2_TILE_BYTES) {
        UNROLLED
        for (size_t i = 0; i < 4; i++) {
            __m256i fields = _mm256_and_si256(load(t2 + NPK_T2_CODE_BYTES + 32 * i), field);
            low[i] = _mm256_min_epi16(low[i], fields);
            high[i] = _mm256_max_epi16(high[i], fields);
        }
    }
    UNROLLED
    for (size_t i = 0; i < 4; i++) {
        low[i] = _mm256_min_epi16(low[i], _mm256_slli_epi32(low[i], 16));
        high[i] = _mm256_max_epi16(high[i], _mm256_slli_epi32(high[i], 16));
    }
    put_exponents(least, low[0], low[1]);
    put_exponents(least + 16, low[2], low[3]);
    put_exponents(most, high[0], high[1]);
    put_exponents(most + 16, high[2], high[3]);
}

INLINE void add_magnitudes(uint32_t *sums, __m256i first, __m256i second)
{
    __m256i both = _mm256_add_epi32(_mm256_abs_epi32(first), _mm256_abs_epi32(second));
    store((uint8_t *)sums, _mm256_add_epi32(load((const uint8_t *)sums), both));
}

/* Of eight rows' multipliers for the first group; those for the second lie 32 bytes on. */
INLINE size_t multiplier_offset(size_t row)
{
    return row / 16 * 64 + row % 16 * 2;
}

static void to_multipliers(const uint8_t *scales, const float *factors, uint8_t *multipliers,
                           uint32_t *sums)
{
    const __m256i by_group = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    UNROLLED
    for (size_t row = 0; row < NPK_T2_ROWS; row += 8) {
        __m256i halves = _mm256_shuffle_epi8(load(scales + 4 * row), by_group);
        halves = _mm256_permute4x64_epi64(halves, 0xD8);
        __m256 factor = _mm256_loadu_ps(factors + row);
        __m256 d0 = _mm256_cvtph_ps(_mm256_castsi256_si128(halves));
        __m256 d1 = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
        __m256i first = _mm256_cvttps_epi32(_mm256_mul_ps(d0, factor));
        __m256i second = _mm256_cvttps_epi32(_mm256_mul_ps(d1, factor));
        add_magnitudes(sums + row, first, second);
        uint8_t *to = multipliers + multiplier_offset(row);
        _mm256_storeu2_m128i((__m128i *)(to + 32), (__m128i *)to,
                             _mm256_permute4x64_epi64(_mm256_packs_epi32(first, second), 0xD8));
    }
}

static bool to_scales(const uint8_t *multipliers, const float *factors, uint8_t *scales,
                      uint32_t *sums)
{
    int inexact = 0;
    for (size_t row = 0; row < NPK_T2_ROWS; row += 8) {
        __m256i whole[2];
        __m128i half[2];
        for (size_t group = 0; group < 2; group++) {
            const uint8_t *from = multipliers + multiplier_offset(row) + 32 * group;
            whole[group] = _mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i *)from));
            __m256 d =
                _mm256_mul_ps(_mm256_cvtepi32_ps(whole[group]), _mm256_loadu_ps(factors + row));
            half[group] = _mm256_cvtps_ph(d, _MM_FROUND_TO_NEAREST_INT);
            inexact |=
                _mm256_movemask_ps(_mm256_cmp_ps(_mm256_cvtph_ps(half[group]), d, _CMP_NEQ_UQ));
        }
        add_magnitudes(sums + row, whole[0], whole[1]);
        store(scales + 4 * row, _mm256_setr_m128i(_mm_unpacklo_epi16(half[0], half[1]),
                                                  _mm_unpackhi_epi16(half[0], half[1])));
    }
    return !inexact;
}

static void stream_copy(uint8_t *to, const uint8_t *from, size_t size)
{
    for (size_t at = 0; at < size; at += 32)
        _mm256_stream_si256((__m256i *)(to + at), load(from + at));
}

static void fence(void)
{
    _mm_sfence();
}

const npk_image_ops npk_image_ops_avx2 = {
    .t2_to_t2s = {t2_to_v1, t2_to_v2},
    .t2s_to_t2 = {v1_to_t2, v2_to_t2},
    .t2s_to_int4 = {v1_to_int4, v2_to_int4},
    .int4_to_t2s2 = int4_to_v2,
    .exponent_range = exponent_range,
    .to_multipliers = to_multipliers,
    .to_scales = to_scales,
    .stream_t2s2 = stream_v2,
    .stream_copy = stream_copy,
    .fence = fence,
};
