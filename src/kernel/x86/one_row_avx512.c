/* Two distant tiles times a single activation row, with vpdpbusd.
 *
 * The loads themselves alternate between the two, line by line. With no other row to share it,
 * unpacking is kept short: a row's sum is left in several int32 until its groups end. */
#include "kernel/x86/tile_avx512.h"

enum { STREAMS = 2, PART_LINES = 16, PART_BYTES = PART_LINES * LINE };

/* Sixteen lines of a stream's codes, and their activations. */
typedef struct {
    const uint8_t *codes;
    const int8_t *a;
} part;

NPK_INLINE void fetch_after(const uint8_t *line, npk_tiling tiling)
{
    if (tiling == NPK_TILING_PB16I)
        fetch_far(line + one_row_leads().second);
    else
        __builtin_prefetch(line + one_row_leads().first);
}

NPK_INLINE __m512i take_line(part of, size_t line, npk_tiling tiling)
{
    fetch_after(of.codes + LINE * line, tiling);
    return (__m512i)kept_in_order((int32x16)_mm512_loadu_si512(of.codes + LINE * line));
}

NPK_INLINE __m512i repeat_int64(const int8_t *from)
{
    return _mm512_set1_epi64((int64_t)npk_load_u64(from));
}

/* Sums that are 2^shift times too large, of two groups, as pairs. */
NPK_INLINE __m512i pair_up(int32x16 first, int32x16 second, size_t shift)
{
    return _mm512_mask_blend_epi16(0xAAAAAAAA,
                                   _mm512_srli_epi32((__m512i)first, (unsigned char)shift),
                                   _mm512_slli_epi32((__m512i)second, (unsigned char)(16 - shift)));
}

/* 64 bytes of 8 k, with two rows in a byte: int32 2 p + h gets k from 4 h on, of rows 2 p and
 * 2 p + 1. */
NPK_INLINE __m512i gather_row_pairs(__m512i bytes)
{
#define FOUR_K_OF_TWO_ROWS(j) (BYTES((j) / 2 + (j) % 2 * 32) + 0x18100800)
    return pick(bytes, FOR_EACH_INT32(FOUR_K_OF_TWO_ROWS), 0);
}

/* Adds up each row's two h. */
NPK_INLINE __m512i join_row_pairs(__m512i even, __m512i odd)
{
    __m512i others = _mm512_mask_blend_epi32(0xAAAA, odd, even);
    return _mm512_add_epi16(_mm512_mask_blend_epi32(0xAAAA, even, odd),
                            _mm512_rol_epi64(others, 32));
}

#define interleave_and_add(bits, a, b)                                                             \
    _mm512_add_epi16(_mm512_unpacklo_epi##bits(a, b), _mm512_unpackhi_epi##bits(a, b))

/* Half a tile of t2s. Each lane of a byte has a sum of its own, and so needs no shift. In v1,
 * int32 4 q + h gets k from 4 h on, of the four rows from 4 q on. */
NPK_INLINE void sum_t2s(const part *parts, bool v1, __m512i pairs[STREAMS])
{
#define FOUR_K_OF_FOUR_ROWS(j) (BYTES((j) / 4 + (j) % 4 * 16) + 0x0C080400)
    int32x16 sums[2][STREAMS][4] = {0};
    NPK_UNROLL
    for (size_t kb = 0; kb < PART_LINES; kb++) {
        NPK_UNROLL
        for (size_t s = 0; s < STREAMS; s++) {
            const int8_t *a = parts[s].a + BLOCK_K * kb;
            __m512i early =
                v1 ? _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)a)) : repeat_int64(a);
            __m512i late = v1 ? early : repeat_int64(a + 8);
            __m512i bytes = take_line(parts[s], kb, NPK_TILING_T2S2);
            bytes =
                v1 ? pick(bytes, FOR_EACH_INT32(FOUR_K_OF_FOUR_ROWS), 0) : gather_row_pairs(bytes);
            int32x16 *sum = sums[kb / 8][s];
            NPK_UNROLL
            for (size_t l = 0; l < 4; l++)
                sum[l] =
                    add_dots_in_order(sum[l], keep_bits(bytes, 3 << 2 * l), l < 2 ? early : late);
        }
    }
    NPK_UNROLL
    for (size_t s = 0; s < STREAMS; s++) {
        __m512i lane[4];
        NPK_UNROLL
        for (size_t l = 0; l < 4; l++)
            lane[l] = pair_up(sums[0][s][l], sums[1][s][l], 2 * l);
        if (v1) {
            __m512i first = interleave_and_add(32, lane[0], lane[1]);
            __m512i second = interleave_and_add(32, lane[2], lane[3]);
            pairs[s] = interleave_and_add(64, first, second);
        } else {
            pairs[s] = join_row_pairs(_mm512_add_epi16(lane[0], lane[2]),
                                      _mm512_add_epi16(lane[1], lane[3]));
        }
    }
}

/* Two groups of pb16i, whose halves alternate every two lines. */
NPK_INLINE void sum_pb16i(const part *parts, __m512i pairs[2][STREAMS])
{
    int32x16 sums[2][2][STREAMS][2] = {0};
    NPK_UNROLL
    for (size_t i = 0; i < PART_LINES; i++) {
        NPK_UNROLL
        for (size_t s = 0; s < STREAMS; s++) {
            __m512i bytes =
                flip_nibbles(gather_row_pairs(take_line(parts[s], i, NPK_TILING_PB16I)));
            __m512i eight = repeat_int64(parts[s].a + i / 4 * BLOCK_K + i % 2 * 8);
            int32x16 *sum = sums[i / 8][i / 2 % 2][s];
            sum[0] = add_dots_in_order(sum[0], keep_bits(bytes, 0x0F), eight);
            sum[1] = add_dots_in_order(sum[1], keep_bits(bytes, 0xF0), eight);
        }
    }
    NPK_UNROLL
    for (size_t i = 0; i < 2 * STREAMS; i++) {
        size_t nb = i / STREAMS, s = i % STREAMS;
        pairs[nb][s] = join_row_pairs(pair_up(sums[0][nb][s][0], sums[1][nb][s][0], 0),
                                      pair_up(sums[0][nb][s][1], sums[1][nb][s][1], 4));
    }
}

/* A t2 row is one vector, and vector l of the activations has those with k % 4 = l. */
static void prepare_t2(const int8_t *a, void *memory)
{
    prepared *out = memory;
    const __m256i by_lane = in_both_halves(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    set_starts(a, 128, 1, out);
    for (size_t k = 0; k < NPK_T2_COLS; k += 32) {
        uint64_t lanes[4];
        store(lanes, _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(load(a + k), by_lane),
                                                 _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
        for (size_t l = 0; l < 4; l++)
            npk_store_u64(out->a + LINE * l + k / 4, lanes[l]);
    }
}

NPK_INLINE __m512i sum_t2_row(__m512i bytes, const __m512i a[4])
{
    int32x16 sum = {0};
    NPK_UNROLL
    for (size_t l = 0; l < 4; l++)
        sum = add_dots(sum, t2_lane(bytes, l), a[l]);
    return (__m512i)kept_in_order(sum);
}

/* In each 128 bits: the sums of neighbours in `a`, then in `b`. All of them fit int16. */
NPK_INLINE __m512i add_neighbours(__m512i a, __m512i b)
{
    return _mm512_madd_epi16(_mm512_packs_epi32(a, b), _mm512_set1_epi16(1));
}

NPK_INLINE void sum_t2(const part *parts, __m512i pairs[STREAMS])
{
    __m512i a[STREAMS][4], fours[STREAMS][4];
    NPK_UNROLL
    for (size_t at = 0; at < 4 * STREAMS; at++)
        a[at / 4][at % 4] = _mm512_loadu_si512(parts[at / 4].a + LINE * (at % 4));
    NPK_UNROLL
    for (size_t i = 0; i < 4; i++) {
        __m512i rows[STREAMS][4];
        NPK_UNROLL
        for (size_t at = 0; at < 4 * STREAMS; at++) {
            size_t s = at % STREAMS, n = at / STREAMS;
            rows[s][n] = sum_t2_row(take_line(parts[s], 4 * i + n, NPK_TILING_T2), a[s]);
        }
        NPK_UNROLL
        for (size_t s = 0; s < STREAMS; s++)
            fours[s][i] = add_neighbours(add_neighbours(rows[s][0], rows[s][1]),
                                         add_neighbours(rows[s][2], rows[s][3]));
    }
    /* Packed, each 128 bits has eight rows; the first two are group 0. */
#define FIRST_QUARTERS(j)  (0x10001 * ((j) / 8 * 32 + (j) % 8) + 0x100000)
#define SECOND_QUARTERS(j) (FIRST_QUARTERS(j) + 0x80008)
    NPK_UNROLL
    for (size_t s = 0; s < STREAMS; s++) {
        __m512i top = _mm512_packs_epi32(fours[s][0], fours[s][1]);
        __m512i bottom = _mm512_packs_epi32(fours[s][2], fours[s][3]);
        pairs[s] = _mm512_add_epi16(
            _mm512_permutex2var_epi16(top, FOR_EACH_INT32(FIRST_QUARTERS), bottom),
            _mm512_permutex2var_epi16(top, FOR_EACH_INT32(SECOND_QUARTERS), bottom));
    }
}

NPK_INLINE void multiply_tiles(const npk_tile_step *steps, size_t rows, npk_tiling tiling)
{
    (void)rows;
    const prepared *row[STREAMS] = {(const prepared *)steps[0].prepared,
                                    (const prepared *)steps[1].prepared};
    bool pb16i = tiling == NPK_TILING_PB16I;
    size_t count = pb16i ? 4 : 2; /* of parts */
    size_t ms_lines = pb16i ? 8 : 2;
    __m512i pairs[4][2][STREAMS];
    NPK_LOOP
    for (size_t i = 0; i < count; i++) {
        part parts[STREAMS];
        for (size_t s = 0; s < STREAMS; s++) {
            parts[s] = (part){steps[s].tile + PART_BYTES * i, row[s]->a + (pb16i ? 64 * i : 0)};
            __asm__ volatile("" : "+r"(parts[s].a)); /* or gcc hoists its loads, and spills */
        }
        if (pb16i)
            sum_pb16i(parts, pairs[i]);
        else if (tiling == NPK_TILING_T2)
            sum_t2(parts, pairs[0][i]);
        else
            sum_t2s(parts, tiling == NPK_TILING_T2S1, pairs[0][i]);
    }
    NPK_UNROLL
    for (size_t at = 0; at < STREAMS * ms_lines; at++) {
        size_t s = at % STREAMS, line = at / STREAMS;
        size_t nb = line / (ms_lines / 2), g = line % (ms_lines / 2) * 2;
        fetch_after(steps[s].tile + PART_BYTES * count + LINE * line, tiling);
        settle(_mm512_add_epi16(pairs[g / 2][nb][s], repeat_int32(row[s]->starts + g)),
               multiplier_pairs(&steps[s], tiling, g, nb), tiling, steps[s].sums + HALF * nb);
    }
}

NPK_DEFINE_MULTIPLY(multiply_t2, multiply_tiles, NPK_TILING_T2, 1)
NPK_DEFINE_MULTIPLY(multiply_pb16i, multiply_tiles, NPK_TILING_PB16I, 1)
NPK_DEFINE_MULTIPLY(multiply_t2s1, multiply_tiles, NPK_TILING_T2S1, 1)
NPK_DEFINE_MULTIPLY(multiply_t2s2, multiply_tiles, NPK_TILING_T2S2, 1)

#define KERNEL(prepare, multiply)                                                                  \
    {                                                                                              \
        sizeof(prepared), 1, prepare, multiply, npk_finish_avx512, STREAMS                         \
    }

const npk_tile_kernel npk_one_row_kernels_avx512[] = {
    [NPK_TILING_T2] = KERNEL(prepare_t2, multiply_t2),
    [NPK_TILING_PB16I] = KERNEL(npk_prepare_pb16i_avx512, multiply_pb16i),
    [NPK_TILING_T2S1] = KERNEL(npk_prepare_t2s_avx512, multiply_t2s1),
    [NPK_TILING_T2S2] = KERNEL(npk_prepare_t2s_avx512, multiply_t2s2),
};
