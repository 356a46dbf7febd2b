/* One tile times up to four activation rows, with vpmaddubsw.
 *
 * A stored lane, u = code + 1, is the unsigned operand, and the activations' sum is taken off
 * afterwards. Masks 0x03 and 0x0C on a byte, and on the byte shifted by 4, give its four lanes,
 * two of them 4 times too large; those sums are shifted down before they can leave int16.
 *
 * A tile is done in two phases. The first only multiplies and adds. The second reduces and scales,
 * a long chain of slow steps, so it takes four vectors through each step together. */
#include <immintrin.h>

#include "kernel/tile.h"
#include "kernel/x86/common.h"

enum { MAX_ROWS = 4, PB16I_ROWS = 2 };

/* A tile's worth of one activation row. */
typedef struct {
    int16_t offsets[16]; /* what the lanes' bias adds to each of the tile's 2 or 8 groups */
    __m256i vectors[];   /* the activations, in the order that the codes come in */
} prepared;

enum {
    T2_PREPARED = sizeof(prepared) + 8 * sizeof(__m256i),
    T2S1_PREPARED = sizeof(prepared) + 32 * sizeof(__m256i),
    PAIRS_PREPARED = sizeof(prepared) + 64 * sizeof(__m256i)
};

/* Vector l of a group holds its activations with k % 4 = l. */
static void prepare_t2(const int8_t *a, void *memory)
{
    prepared *out = memory;
    const __m256i by_lane = in_both_halves(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    sum_groups(a, 128, 1, out->offsets);
    for (size_t g = 0; g < 2; g++) {
        __m256i v[4];
        for (size_t i = 0; i < 4; i++) {
            const int8_t *from = a + 128 * g + 16 * i;
            v[i] = _mm256_shuffle_epi8(load_halves(from, from + 64), by_lane);
        }
        __m256i low01 = _mm256_unpacklo_epi32(v[0], v[1]),
                low23 = _mm256_unpacklo_epi32(v[2], v[3]);
        __m256i top01 = _mm256_unpackhi_epi32(v[0], v[1]),
                top23 = _mm256_unpackhi_epi32(v[2], v[3]);
        out->vectors[4 * g + 0] = _mm256_unpacklo_epi64(low01, low23);
        out->vectors[4 * g + 1] = _mm256_unpackhi_epi64(low01, low23);
        out->vectors[4 * g + 2] = _mm256_unpacklo_epi64(top01, top23);
        out->vectors[4 * g + 3] = _mm256_unpackhi_epi64(top01, top23);
    }
}

/* `count` vectors for each 16 activations: the bytes that `first` picks, then those 16 / count
 * further on, and so on. */
static void spread(const int8_t *a, __m256i first, size_t count, __m256i *vectors)
{
    for (size_t k = 0; k < NPK_T2_COLS; k += 16) {
        __m256i sixteen = load_halves(a + k, a + k);
        for (size_t i = 0; i < count; i++) {
            __m256i further = _mm256_set1_epi8((char)(i * 16 / count));
            *vectors++ = _mm256_shuffle_epi8(sixteen, _mm256_add_epi8(first, further));
        }
    }
}

/* Each half of a vector is one pair of k, eight times. */
static void spread_pairs(const int8_t *a, prepared *out)
{
    spread(a, _mm256_setr_m128i(_mm_set1_epi16(0x0100), _mm_set1_epi16(0x0302)), 4, out->vectors);
}

static void prepare_t2s2(const int8_t *a, void *memory)
{
    prepared *out = memory;
    sum_groups(a, 128, 1, out->offsets);
    spread_pairs(a, out);
}

static void prepare_pb16i(const int8_t *a, void *memory)
{
    prepared *out = memory;
    sum_groups(a, 32, 8, out->offsets);
    spread_pairs(a, out);
}

/* Each quarter of a vector is one pair of k, four times. */
static void prepare_t2s1(const int8_t *a, void *memory)
{
    prepared *out = memory;
    const int64_t four = 0x0001000100010001;
    sum_groups(a, 128, 1, out->offsets);
    spread(a, _mm256_setr_epi64x(0x0100 * four, 0x0302 * four, 0x0504 * four, 0x0706 * four), 2,
           out->vectors);
}

NPK_INLINE size_t prepared_bytes(npk_tiling tiling)
{
    return tiling == NPK_TILING_T2     ? T2_PREPARED
           : tiling == NPK_TILING_T2S1 ? T2S1_PREPARED
                                       : PAIRS_PREPARED;
}

NPK_INLINE const prepared *row_of(const npk_tile_step *step, size_t row, npk_tiling tiling)
{
    return (const prepared *)(step->prepared + row * prepared_bytes(tiling));
}

NPK_INLINE __m256i multiply_add(__m256i sum, __m256i lanes, __m256i a)
{
    return add_in_order(sum, _mm256_maddubs_epi16(lanes, a));
}

/* Lane l of each byte, times 4 if l is odd. */
NPK_INLINE __m256i lane(__m256i bytes, size_t l)
{
    return _mm256_and_si256(l < 2 ? bytes : _mm256_srli_epi16(bytes, 4),
                            _mm256_set1_epi8(l % 2 ? 0x0C : 0x03));
}

/* Interleaves two vectors of int16 in units of `bits`, and adds the first half of each half of
 * the result to the second. */
#define interleave_and_add(bits, a, b)                                                             \
    add_in_order(_mm256_unpacklo_epi##bits(a, b), _mm256_unpackhi_epi##bits(a, b))

/* The sum of the halves of `low`, then the sum of the halves of `high`. */
NPK_INLINE __m256i fold_halves(__m256i low, __m256i high)
{
    return add_in_order(_mm256_blend_epi32(low, high, 0xF0),
                        _mm256_permute2x128_si256(low, high, 0x21));
}

/* Until they are finished, a band's 32 sums are kept narrow: their low 32 bits, and a count of
 * units of 2^16 that errs by less than 1 a step. */
typedef struct {
    __m256i low, coarse;
} narrow_sums;

/* Scales the biased sums of two groups, paired in each int32, and adds them to all 32 `sums`.
 * pb16i's go through negated, as they reach +32768 and their product with ms +2^31. */
NPK_INLINE void settle(__m256i pairs[4], const __m256i ms[4], const int16_t *offsets, void *sums,
                       npk_tiling tiling)
{
    const __m256i bias = _mm256_set1_epi32((int)npk_load_u32(offsets));
    bool negated = tiling == NPK_TILING_PB16I;
    NPK_UNROLL
    for (size_t i = 0; i < 4; i++) {
        __m256i exact =
            negated ? _mm256_sub_epi16(bias, pairs[i]) : _mm256_sub_epi16(pairs[i], bias);
        pairs[i] = in_order(_mm256_madd_epi16(exact, ms[i]));
    }
    NPK_UNROLL
    for (size_t i = 0; i < 4; i++) {
        narrow_sums *to = (narrow_sums *)sums + i;
        __m256i scaled = negated ? _mm256_sub_epi32(_mm256_setzero_si256(), pairs[i]) : pairs[i];
        store(&to->low, _mm256_add_epi32(load(&to->low), scaled));
        store(&to->coarse, _mm256_add_epi32(load(&to->coarse), _mm256_srai_epi32(scaled, 16)));
    }
}

/* Vector i of t2 has the n of t2_multipliers from 8 i. An image's have n + 0 to 3 and n + 8 to 11,
 * from n = 0, 4, 16 and 20. */
NPK_INLINE void widen(int64_t *sums, bool t2)
{
    narrow_sums narrow[4];
    memcpy(narrow, sums, sizeof narrow);
    for (size_t i = 0; i < 4; i++) {
        __m256i low = narrow[i].low, high = upper_words(low, narrow[i].coarse, 16);
        if (!t2) {
            low = cross_halves(low);
            high = cross_halves(high);
        }
        int64_t *first = sums + (t2 ? 8 * i : i / 2 * 16 + i % 2 * 4);
        store(first, _mm256_unpacklo_epi32(low, high));
        store(first + (t2 ? 4 : 8), _mm256_unpackhi_epi32(low, high));
    }
}

static void finish_t2(int64_t *sums)
{
    widen(sums, true);
}

static void finish_image(int64_t *sums)
{
    widen(sums, false);
}

/* One group's sums for 16 n of an image, with half of its k in each half of the vectors. */
typedef struct {
    __m256i first, second; /* the even and the odd n; in t2s v1, n % 4 below 2 and the rest */
} group_sums;

/* Finishes two groups of an image: `groups` and `ms` are [half of the tile][group]. */
NPK_INLINE void settle_image(const group_sums groups[4], const uint8_t *ms, const int16_t *offsets,
                             int64_t *sums, npk_tiling tiling)
{
    bool v1 = tiling == NPK_TILING_T2S1;
    __m256i whole[4], pairs[4], ms_pairs[4];
    NPK_UNROLL
    for (size_t i = 0; i < 4; i++) {
        __m256i a = groups[i].first, b = groups[i].second;
        whole[i] = v1 ? fold_halves(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b))
                      : fold_halves(_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b));
    }
    NPK_UNROLL
    for (size_t i = 0; i < 4; i += 2, ms += tiling == NPK_TILING_PB16I ? 256 : 64) {
        ms_pairs[i] = _mm256_unpacklo_epi16(load(ms), load(ms + 32));
        ms_pairs[i + 1] = _mm256_unpackhi_epi16(load(ms), load(ms + 32));
        pairs[i] = _mm256_unpacklo_epi16(whole[i], whole[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_epi16(whole[i], whole[i + 1]);
    }
    settle(pairs, ms_pairs, offsets, sums, tiling);
}

/* 32 bytes of an image, shuffled so that neighbours are two k of the same n. */
NPK_INLINE __m256i load_k_pairs(const uint8_t *codes, npk_tiling tiling)
{
    return _mm256_shuffle_epi8(
        load(codes), tiling == NPK_TILING_T2S1
                         ? in_both_halves(0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15)
                         : in_both_halves(0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15));
}

/* Adds part `part` of a t2s tile's eight, 64 k of 16 n, to sums for each lane. With fewer `ways`,
 * lanes 2 and 3 join 0 and 1. */
NPK_INLINE void t2s_part(const npk_tile_step *step, size_t rows, npk_tiling tiling, size_t part,
                         size_t ways, __m256i sum[][4])
{
    bool v1 = tiling == NPK_TILING_T2S1;
    NPK_UNROLL
    for (size_t i = 0; i < 8; i++) {
        if (i % 2 == 0)
            __builtin_prefetch(step->ahead[i / 2] + 64 * part);
        __m256i bytes = load_k_pairs(step->tile + 256 * part + 32 * i, tiling);
        NPK_UNROLL
        for (size_t at = 0; at < 4 * rows; at++) {
            size_t l = at / rows, r = at % rows;
            const __m256i *a = row_of(step, r, tiling)->vectors + part % 4 * (v1 ? 8 : 16);
            a += v1 ? i : i / 2 * 4 + i % 2 + l / 2 * 2;
            sum[r][l % ways] = multiply_add(sum[r][l % ways], lane(bytes, l), *a);
        }
    }
}

/* A byte is four n, and each int16 of a sum sees just 32 k of the group. */
NPK_INLINE void t2s1_group(const npk_tile_step *step, size_t rows, size_t g, group_sums out[][4])
{
    __m256i sum[MAX_ROWS][4] = {0};
    t2s_part(step, rows, NPK_TILING_T2S1, 2 * g, 4, sum);
    t2s_part(step, rows, NPK_TILING_T2S1, 2 * g + 1, 4, sum);
    NPK_UNROLL
    for (size_t r = 0; r < rows; r++) {
        out[r][g].first = interleave_and_add(16, sum[r][0], _mm256_srai_epi16(sum[r][1], 2));
        out[r][g].second = interleave_and_add(16, sum[r][2], _mm256_srai_epi16(sum[r][3], 2));
    }
}

/* A byte is two n. The odd one's sum is shifted down after each part. */
NPK_INLINE void t2s2_group(const npk_tile_step *step, size_t rows, size_t g, group_sums out[][4])
{
    size_t ways = rows == 1 ? 4 : 2;
    __m256i sum[MAX_ROWS][4] = {0};
    NPK_UNROLL
    for (size_t i = 0; i < 2; i++) {
        t2s_part(step, rows, NPK_TILING_T2S2, 2 * g + i, ways, sum);
        NPK_UNROLL
        for (size_t r = 0; r < rows; r++) {
            __m256i odd = _mm256_srai_epi16(_mm256_add_epi16(sum[r][1], sum[r][3]), 2);
            out[r][g].second = i ? _mm256_add_epi16(out[r][g].second, odd) : odd;
            sum[r][1] = sum[r][3] = _mm256_setzero_si256();
        }
    }
    NPK_UNROLL
    for (size_t r = 0; r < rows; r++)
        out[r][g].first = _mm256_add_epi16(sum[r][0], sum[r][2]);
}

NPK_INLINE void t2s_tile(const npk_tile_step *step, size_t rows, npk_tiling tiling)
{
    group_sums groups[MAX_ROWS][4];
    NPK_LOOP
    for (size_t g = 0; g < 4; g++) {
        if (tiling == NPK_TILING_T2S1)
            t2s1_group(step, rows, g, groups);
        else
            t2s2_group(step, rows, g, groups);
    }
    fetch_ahead(step, 8);
    for (size_t r = 0; r < rows; r++)
        settle_image(groups[r], step->tile + NPK_T2_CODE_BYTES, row_of(step, r, tiling)->offsets,
                     step->sums + NPK_T2_ROWS * r, tiling);
}

/* 32 k of all 32 n. Flipping a nibble's top bit gives code + 8. */
NPK_INLINE void pb16i_group(const npk_tile_step *step, size_t rows, size_t g, group_sums out[][4])
{
    const __m256i nibble = _mm256_set1_epi8(0x0F), top_bits = _mm256_set1_epi8((char)0x88);
    group_sums sum[PB16I_ROWS][2] = {0};
    NPK_UNROLL
    for (size_t i = 0; i < 8; i++) {
        __builtin_prefetch(step->ahead[i % 4] + 64 * (g / 4 + 2 * g + i / 4));
        __m256i a[PB16I_ROWS];
        NPK_UNROLL
        for (size_t r = 0; r < rows; r++)
            a[r] = in_order(row_of(step, r, NPK_TILING_PB16I)->vectors[8 * g + i]);
        NPK_UNROLL
        for (size_t nb = 0; nb < 2; nb++) {
            const uint8_t *codes = step->tile + 512 * g + 256 * (i / 4) + 128 * nb + 32 * (i % 4);
            __m256i bytes = _mm256_xor_si256(load_k_pairs(codes, NPK_TILING_PB16I), top_bits);
            __m256i low = _mm256_and_si256(bytes, nibble);
            __m256i high = _mm256_and_si256(_mm256_srli_epi16(bytes, 4), nibble);
            NPK_UNROLL
            for (size_t r = 0; r < rows; r++) {
                sum[r][nb].first = multiply_add(sum[r][nb].first, low, a[r]);
                sum[r][nb].second = multiply_add(sum[r][nb].second, high, a[r]);
            }
        }
    }
    NPK_UNROLL
    for (size_t r = 0; r < rows; r++) {
        out[r][g % 2] = sum[r][0];
        out[r][2 + g % 2] = sum[r][1];
    }
}

/* Memory sets the pace here, so the two phases alternate often and prefetches never pause long. */
NPK_INLINE void pb16i_tile(const npk_tile_step *step, size_t rows, npk_tiling tiling)
{
    NPK_LOOP
    for (size_t g = 0; g < 8; g += 2) {
        group_sums groups[PB16I_ROWS][4];
        pb16i_group(step, rows, g, groups);
        pb16i_group(step, rows, g + 1, groups);
        if (g % 4)
            fetch_ahead(step, g / 4 * 9 + 8);
        for (size_t r = 0; r < rows; r++)
            settle_image(groups[r], step->tile + NPK_PB16I_CODE_BYTES + 32 * g,
                         row_of(step, r, tiling)->offsets + g, step->sums + NPK_T2_ROWS * r,
                         tiling);
    }
}

/* One n: eight partial sums, each with both groups in an int32. */
NPK_INLINE void t2_row(const npk_tile_step *step, size_t rows, size_t n, __m256i out[][NPK_T2_ROWS])
{
    __m256i group[MAX_ROWS][2];
    NPK_UNROLL
    for (size_t at = 0; at < 2 * rows; at++) {
        size_t g = at / rows, r = at % rows;
        __m256i bytes = load(step->tile + NPK_T2_ROW_BYTES * n + NPK_T2_GROUP_BYTES * g);
        const __m256i *a = row_of(step, r, NPK_TILING_T2)->vectors + 4 * g;
        __m256i fours =
            multiply_add(_mm256_maddubs_epi16(lane(bytes, 1), a[1]), lane(bytes, 3), a[3]);
        __m256i ones =
            multiply_add(_mm256_maddubs_epi16(lane(bytes, 0), a[0]), lane(bytes, 2), a[2]);
        group[r][g] = add_in_order(ones, _mm256_srai_epi16(fours, 2));
    }
    NPK_UNROLL
    for (size_t r = 0; r < rows; r++)
        out[r][n] = interleave_and_add(16, group[r][0], group[r][1]);
}

/* Each vector of `pairs` gets eight n in the order of t2_multipliers. */
NPK_INLINE void t2_reduce(const __m256i partial[NPK_T2_ROWS], __m256i pairs[4])
{
    __m256i fours[8];
    NPK_UNROLL
    for (size_t i = 0; i < 8; i++) {
        const __m256i *first = partial + i / 2 * 8 + i % 2 * 2;
        __m256i early = interleave_and_add(32, first[0], first[1]);
        __m256i late = interleave_and_add(32, first[4], first[5]);
        fours[i] = interleave_and_add(64, early, late);
    }
    NPK_UNROLL
    for (size_t i = 0; i < 4; i++)
        pairs[i] = fold_halves(fours[2 * i], fours[2 * i + 1]);
}

NPK_INLINE void t2_tile(const npk_tile_step *step, size_t rows, npk_tiling tiling)
{
    __m256i ms[4], partial[MAX_ROWS][NPK_T2_ROWS];
    for (size_t i = 0; i < 4; i++)
        ms[i] = t2_multipliers(step->tile, step->to_ms, 8 * i);
    NPK_LOOP
    for (size_t line = 0; line < NPK_T2_ROWS / NPK_STREAMS; line++) {
        NPK_UNROLL
        for (size_t i = 0; i < NPK_STREAMS; i++) {
            __builtin_prefetch(step->ahead[i] + 64 * line);
            t2_row(step, rows, NPK_STREAMS * line + i, partial);
        }
    }
    fetch_ahead(step, 8);
    for (size_t r = 0; r < rows; r++) {
        __m256i pairs[4];
        t2_reduce(partial[r], pairs);
        settle(pairs, ms, row_of(step, r, tiling)->offsets, step->sums + NPK_T2_ROWS * r, tiling);
    }
}

NPK_DEFINE_MULTIPLY(multiply_t2, t2_tile, NPK_TILING_T2, MAX_ROWS)
NPK_DEFINE_MULTIPLY(multiply_pb16i, pb16i_tile, NPK_TILING_PB16I, PB16I_ROWS)
NPK_DEFINE_MULTIPLY(multiply_t2s1, t2s_tile, NPK_TILING_T2S1, 2)
NPK_DEFINE_MULTIPLY(multiply_t2s2, t2s_tile, NPK_TILING_T2S2, MAX_ROWS)

const npk_tile_kernel npk_tile_kernels_avx2[] = {
    [NPK_TILING_T2] = {T2_PREPARED, MAX_ROWS, prepare_t2, multiply_t2, finish_t2, 0},
    [NPK_TILING_PB16I] = {PAIRS_PREPARED, PB16I_ROWS, prepare_pb16i, multiply_pb16i, finish_image,
                          0},
    [NPK_TILING_T2S1] = {T2S1_PREPARED, 2, prepare_t2s1, multiply_t2s1, finish_image, 0},
    [NPK_TILING_T2S2] = {PAIRS_PREPARED, MAX_ROWS, prepare_t2s2, multiply_t2s2, finish_image, 0},
};
