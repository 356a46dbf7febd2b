/* One tile times up to four activation rows, with vpmaddubsw.
 *
 * A stored lane, u = code + 1, is the unsigned operand, and the activations' sum is taken off
 * afterwards. Masks 0x03 and 0x0C on a byte, and on the byte shifted by 4, give its four lanes,
 * two of them 4 times too large; those sums are shifted down before they can leave int16. */
#include <immintrin.h>

#include "kernel/tile.h"
#include "kernel/x86/common.h"

enum { MAX_ROWS = 4 };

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

NPK_INLINE const prepared *row_of(const npk_tile_step *step, size_t row, size_t size)
{
    return (const prepared *)(step->prepared + row * size);
}

NPK_INLINE __m256i multiply_add(__m256i sum, __m256i lanes, __m256i a)
{
    return add_in_order(sum, _mm256_maddubs_epi16(lanes, a));
}

NPK_INLINE void split_lanes(__m256i bytes, __m256i lanes[4])
{
    __m256i upper = _mm256_srli_epi16(bytes, 4);
    lanes[0] = _mm256_and_si256(bytes, _mm256_set1_epi8(0x03));
    lanes[1] = _mm256_and_si256(bytes, _mm256_set1_epi8(0x0C));
    lanes[2] = _mm256_and_si256(upper, _mm256_set1_epi8(0x03));
    lanes[3] = _mm256_and_si256(upper, _mm256_set1_epi8(0x0C));
}

/* The sum of the halves of `low`, then the sum of the halves of `high`. */
NPK_INLINE __m256i fold_halves(__m256i low, __m256i high)
{
    return _mm256_add_epi16(_mm256_blend_epi32(low, high, 0xF0),
                            _mm256_permute2x128_si256(low, high, 0x21));
}

NPK_INLINE __m256i merge_even_odd(__m256i even, __m256i odd)
{
    return fold_halves(_mm256_unpacklo_epi16(even, odd), _mm256_unpackhi_epi16(even, odd));
}

/* Scales two groups' sums, paired in each int32, and adds the halves to `low` and `high`. The
 * sums are negated on the way, as pb16i's reach +32768, and their product with ms +2^31. */
NPK_INLINE void settle(__m256i biased, const int16_t *offsets, __m256i ms, int64_t *low,
                       int64_t *high)
{
    __m256i negated = _mm256_sub_epi16(_mm256_set1_epi32((int)npk_load_u32(offsets)), biased);
    __m256i scaled = _mm256_sub_epi32(_mm256_setzero_si256(), _mm256_madd_epi16(negated, ms));
    store(low, _mm256_add_epi64(load(low), _mm256_cvtepi32_epi64(_mm256_castsi256_si128(scaled))));
    store(high,
          _mm256_add_epi64(load(high), _mm256_cvtepi32_epi64(_mm256_extracti128_si256(scaled, 1))));
}

/* The same for 16 rows of an image, which keeps each group's multipliers together. */
NPK_INLINE void settle_image(const __m256i groups[2], const int16_t *offsets, const uint8_t *ms,
                             int64_t *sums)
{
    __m256i first = load(ms), second = load(ms + 32);
    settle(_mm256_unpacklo_epi16(groups[0], groups[1]), offsets,
           _mm256_unpacklo_epi16(first, second), sums, sums + 8);
    settle(_mm256_unpackhi_epi16(groups[0], groups[1]), offsets,
           _mm256_unpackhi_epi16(first, second), sums + 4, sums + 12);
}

/* Two rows of 8 bytes in each half, so that neighbouring bytes belong to the same n. */
NPK_INLINE __m256i load_k_pairs(const uint8_t *codes)
{
    return _mm256_shuffle_epi8(
        load(codes), in_both_halves(0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15));
}

/* 64 k of 16 n, which is as much as the sums of the odd n can take. */
NPK_INLINE void t2s2_quarter(const npk_tile_step *step, size_t rows, size_t nb, size_t quarter,
                             __m256i even[], __m256i odd[])
{
    __m256i odd4[MAX_ROWS] = {0};
    NPK_UNROLL
    for (size_t i = 0; i < 8; i++) {
        __m256i lanes[4];
        split_lanes(load_k_pairs(step->tile + 1024 * nb + 256 * quarter + 32 * i), lanes);
        NPK_UNROLL
        for (size_t r = 0; r < rows; r++) {
            const __m256i *a =
                row_of(step, r, PAIRS_PREPARED)->vectors + 16 * quarter + 4 * (i / 2) + i % 2;
            even[r] = multiply_add(multiply_add(even[r], lanes[0], a[0]), lanes[2], a[2]);
            odd4[r] = multiply_add(multiply_add(odd4[r], lanes[1], a[0]), lanes[3], a[2]);
        }
    }
    NPK_UNROLL
    for (size_t r = 0; r < rows; r++)
        odd[r] = _mm256_add_epi16(odd[r], _mm256_srai_epi16(odd4[r], 2));
}

NPK_INLINE void t2s2_group(const npk_tile_step *step, size_t rows, size_t nb, size_t g,
                           __m256i groups[][2])
{
    __m256i even[MAX_ROWS] = {0}, odd[MAX_ROWS] = {0};
    for (size_t quarter = 2 * g; quarter < 2 * g + 2; quarter++) {
        fetch_ahead(step, 4 * nb + quarter);
        t2s2_quarter(step, rows, nb, quarter, even, odd);
    }
    NPK_UNROLL
    for (size_t r = 0; r < rows; r++)
        groups[r][g] = merge_even_odd(even[r], odd[r]);
}

/* Here a byte is four n, and each int16 of a sum sees 32 k of the group. */
NPK_INLINE void t2s1_group(const npk_tile_step *step, size_t rows, size_t nb, size_t g,
                           __m256i groups[][2])
{
    const __m256i k_pairs = in_both_halves(0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15);
    __m256i sum[MAX_ROWS][4] = {0};
    for (size_t quarter = 2 * g; quarter < 2 * g + 2; quarter++) {
        fetch_ahead(step, 4 * nb + quarter);
        NPK_UNROLL
        for (size_t i = 0; i < 8; i++) {
            __m256i lanes[4], bytes = load(step->tile + 1024 * nb + 256 * quarter + 32 * i);
            split_lanes(_mm256_shuffle_epi8(bytes, k_pairs), lanes);
            NPK_UNROLL
            for (size_t at = 0; at < 4 * rows; at++) {
                size_t r = at / 4, l = at % 4;
                __m256i a = row_of(step, r, T2S1_PREPARED)->vectors[8 * quarter + i];
                sum[r][l] = multiply_add(sum[r][l], lanes[l], a);
            }
        }
    }
    NPK_UNROLL
    for (size_t r = 0; r < rows; r++) {
        __m256i pairs[2];
        for (size_t i = 0; i < 2; i++) {
            __m256i even = sum[r][2 * i], odd = _mm256_srai_epi16(sum[r][2 * i + 1], 2);
            pairs[i] = _mm256_add_epi16(_mm256_unpacklo_epi16(even, odd),
                                        _mm256_unpackhi_epi16(even, odd));
        }
        groups[r][g] = fold_halves(_mm256_unpacklo_epi32(pairs[0], pairs[1]),
                                   _mm256_unpackhi_epi32(pairs[0], pairs[1]));
    }
}

NPK_INLINE void t2s_tile(const npk_tile_step *step, size_t rows, npk_tiling tiling)
{
    size_t size = tiling == NPK_TILING_T2S1 ? T2S1_PREPARED : PAIRS_PREPARED;
    for (size_t nb = 0; nb < 2; nb++) {
        __m256i groups[MAX_ROWS][2];
        for (size_t g = 0; g < 2; g++) {
            if (tiling == NPK_TILING_T2S1)
                t2s1_group(step, rows, nb, g, groups);
            else
                t2s2_group(step, rows, nb, g, groups);
        }
        for (size_t r = 0; r < rows; r++)
            settle_image(groups[r], row_of(step, r, size)->offsets, step->tile + 2048 + 64 * nb,
                         step->sums + NPK_T2_ROWS * r + 16 * nb);
    }
    fetch_ahead(step, 8);
}

/* 32 k of 16 n. Flipping a nibble's top bit gives code + 8. */
NPK_INLINE void pb16i_group(const npk_tile_step *step, size_t rows, size_t nb, size_t g,
                            __m256i groups[][2])
{
    const __m256i nibble = _mm256_set1_epi8(0x0F), top_bits = _mm256_set1_epi8((char)0x88);
    __m256i even[MAX_ROWS] = {0}, odd[MAX_ROWS] = {0};
    NPK_UNROLL
    for (size_t i = 0; i < 8; i++) {
        const uint8_t *codes = step->tile + 512 * g + 256 * (i / 4) + 128 * nb + 32 * (i % 4);
        __m256i bytes = _mm256_xor_si256(load_k_pairs(codes), top_bits);
        __m256i low = _mm256_and_si256(bytes, nibble);
        __m256i high = _mm256_and_si256(_mm256_srli_epi16(bytes, 4), nibble);
        NPK_UNROLL
        for (size_t r = 0; r < rows; r++) {
            __m256i a = row_of(step, r, PAIRS_PREPARED)->vectors[8 * g + i];
            even[r] = multiply_add(even[r], low, a);
            odd[r] = multiply_add(odd[r], high, a);
        }
    }
    NPK_UNROLL
    for (size_t r = 0; r < rows; r++)
        groups[r][g % 2] = merge_even_odd(even[r], odd[r]);
}

NPK_INLINE void pb16i_tile(const npk_tile_step *step, size_t rows)
{
    for (size_t part = 0; part < 8; part++) {
        size_t first = part / 2 * 2, nb = part % 2;
        __m256i groups[MAX_ROWS][2];
        for (size_t i = 0; i < 2; i++) {
            fetch_ahead(step, 2 * part + i);
            pb16i_group(step, rows, nb, first + i, groups);
        }
        for (size_t r = 0; r < rows; r++)
            settle_image(groups[r], row_of(step, r, PAIRS_PREPARED)->offsets + first,
                         step->tile + 4096 + 256 * nb + 32 * first,
                         step->sums + NPK_T2_ROWS * r + 16 * nb);
        if (part % 4 == 3)
            fetch_ahead(step, 16 + part / 4);
    }
}

/* One n: eight partial sums, each with both groups in an int32. */
NPK_INLINE void t2_row(const npk_tile_step *step, size_t rows, size_t n, __m256i partial[])
{
    __m256i group[MAX_ROWS][2];
    NPK_UNROLL
    for (size_t g = 0; g < 2; g++) {
        __m256i lanes[4];
        split_lanes(load(step->tile + 64 * n + 32 * g), lanes);
        NPK_UNROLL
        for (size_t r = 0; r < rows; r++) {
            const __m256i *a = row_of(step, r, T2_PREPARED)->vectors + 4 * g;
            __m256i ones = multiply_add(_mm256_maddubs_epi16(lanes[0], a[0]), lanes[2], a[2]);
            __m256i fours = multiply_add(_mm256_maddubs_epi16(lanes[1], a[1]), lanes[3], a[3]);
            group[r][g] = add_in_order(ones, _mm256_srai_epi16(fours, 2));
        }
    }
    NPK_UNROLL
    for (size_t r = 0; r < rows; r++)
        partial[r] = add_in_order(_mm256_unpacklo_epi16(group[r][0], group[r][1]),
                                  _mm256_unpackhi_epi16(group[r][0], group[r][1]));
}

/* Four n, whose sums are left spread over the two halves. */
NPK_INLINE void t2_four_rows(const npk_tile_step *step, size_t rows, size_t first, __m256i four[])
{
    __m256i two[2][MAX_ROWS];
    NPK_UNROLL
    for (size_t i = 0; i < 2; i++) {
        __m256i even[MAX_ROWS], odd[MAX_ROWS];
        t2_row(step, rows, first + 2 * i, even);
        t2_row(step, rows, first + 2 * i + 1, odd);
        NPK_UNROLL
        for (size_t r = 0; r < rows; r++)
            two[i][r] = add_in_order(_mm256_unpacklo_epi32(even[r], odd[r]),
                                     _mm256_unpackhi_epi32(even[r], odd[r]));
    }
    NPK_UNROLL
    for (size_t r = 0; r < rows; r++)
        four[r] = add_in_order(_mm256_unpacklo_epi64(two[0][r], two[1][r]),
                               _mm256_unpackhi_epi64(two[0][r], two[1][r]));
}

NPK_INLINE void t2_tile(const npk_tile_step *step, size_t rows)
{
    for (size_t n = 0; n < NPK_T2_ROWS; n += 8) {
        __m256i four[2][MAX_ROWS];
        for (size_t i = 0; i < 2; i++) {
            fetch_ahead(step, n / 4 + i);
            t2_four_rows(step, rows, n + 4 * i, four[i]);
        }
        __m256i ms = t2_multipliers(step->tile, step->to_ms, n);
        for (size_t r = 0; r < rows; r++) {
            int64_t *sums = step->sums + NPK_T2_ROWS * r + n;
            settle(fold_halves(four[0][r], four[1][r]), row_of(step, r, T2_PREPARED)->offsets, ms,
                   sums, sums + 4);
        }
    }
    fetch_ahead(step, 8);
}

NPK_DEFINE_MULTIPLY(multiply_t2, T2_PREPARED, MAX_ROWS, t2_tile(&step, rows))
NPK_DEFINE_MULTIPLY(multiply_pb16i, PAIRS_PREPARED, MAX_ROWS, pb16i_tile(&step, rows))
NPK_DEFINE_MULTIPLY(multiply_t2s1, T2S1_PREPARED, 2, t2s_tile(&step, rows, NPK_TILING_T2S1))
NPK_DEFINE_MULTIPLY(multiply_t2s2, PAIRS_PREPARED, MAX_ROWS, t2s_tile(&step, rows, NPK_TILING_T2S2))

const npk_tile_kernel npk_tile_kernels_avx2[] = {
    [NPK_TILING_T2] = {T2_PREPARED, prepare_t2, multiply_t2},
    [NPK_TILING_PB16I] = {PAIRS_PREPARED, prepare_pb16i, multiply_pb16i},
    [NPK_TILING_T2S1] = {T2S1_PREPARED, prepare_t2s1, multiply_t2s1},
    [NPK_TILING_T2S2] = {PAIRS_PREPARED, prepare_t2s2, multiply_t2s2},
};
