/* One tile times up to eight activation rows, with vpdpbusd.
 *
 * Every layout is brought to one form: a vector whose int32 j holds four k of row j, as unsigned
 * bytes with the stored bias. The four activations are then a broadcast. A code is masked where
 * it lies in its byte, not shifted, so row j's sum is too large by a power of two that depends
 * only on j, and is shifted once a group.
 *
 * No pointer in a step needs a vector's alignment. Only prefetches reach past a tile. */
#include <immintrin.h>

#include "kernel/tile.h"
#include "kernel/x86/common.h"

enum { MAX_ROWS = 8, BLOCK_K = 16 };

/* For running sums. Held as __m512i, gcc 12 copies each of them around every loop. */
typedef int32_t int32x16 __attribute__((vector_size(64)));

/* A tile's worth of one activation row. */
typedef struct {
    int16_t offsets[32]; /* what the bias adds to each of the tile's 2 or 8 groups */
    int8_t a[NPK_T2_COLS];
} prepared;

static void prepare_t2s(const int8_t *a, void *memory)
{
    prepared *out = memory;
    sum_groups(a, 128, 1, out->offsets);
    memcpy(out->a, a, NPK_T2_COLS);
}

static void prepare_pb16i(const int8_t *a, void *memory)
{
    prepared *out = memory;
    sum_groups(a, 32, 8, out->offsets);
    memcpy(out->a, a, NPK_T2_COLS);
}

/* One lane of four t2 bytes is every fourth k. */
static void prepare_t2(const int8_t *a, void *memory)
{
    prepared *out = memory;
    const __m256i by_lane = in_both_halves(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    sum_groups(a, 128, 1, out->offsets);
    for (size_t k = 0; k < NPK_T2_COLS; k += 32)
        store(out->a + k, _mm256_shuffle_epi8(load(a + k), by_lane));
}

/* A vector whose int32 j is f(j). */
#define FOR_EACH_ROW(f)                                                                            \
    _mm512_set_epi32(f(15), f(14), f(13), f(12), f(11), f(10), f(9), f(8), f(7), f(6), f(5), f(4), \
                     f(3), f(2), f(1), f(0))

#define BYTES(value)   ((int)(0x01010101u * (value)))
#define PAIR_BYTES(j)  (BYTES((j) / 2) + 0x18100800) /* 8 bytes to a k, two rows in a byte */
#define QUAD_BYTES(j)  (BYTES((j) / 4) + 0x0C080400) /* 4 bytes to a k, four rows in a byte */
#define T2S1_SHIFT(j)  (2 * ((j) % 4))
#define T2S2_SHIFT(j)  (2 * ((j) % 2))
#define PB16I_SHIFT(j) (4 * ((j) % 2))
#define T2S1_MASK(j)   BYTES(3u << T2S1_SHIFT(j))
#define T2S2_MASK(j)   BYTES(3u << T2S2_SHIFT(j))
#define PB16I_MASK(j)  BYTES(15u << PB16I_SHIFT(j))
#define MS_PAIR(j)     (BYTES(2 * (j)) + 0x21200100)

NPK_INLINE __m512i pick(__m512i bytes, __m512i index, size_t further)
{
    return _mm512_permutexvar_epi8(_mm512_add_epi8(index, _mm512_set1_epi8((char)further)), bytes);
}

NPK_INLINE __m512i join(__m256i low, __m256i high)
{
    return _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

/* Turns 16 rows of 32 bytes, 64 apart, into 8 vectors whose int32 j is from row j. */
NPK_INLINE void transpose_t2(const uint8_t *rows, __m512i blocks[8])
{
    __m512i quads[2][4];
    NPK_UNROLL
    for (size_t half = 0; half < 2; half++) {
        __m512i v[4];
        NPK_UNROLL
        for (size_t i = 0; i < 4; i++) {
            const uint8_t *row = rows + 64 * (4 * half + i);
            v[i] = join(load(row), load(row + 64 * 8));
        }
        __m512i low01 = _mm512_unpacklo_epi32(v[0], v[1]),
                low23 = _mm512_unpacklo_epi32(v[2], v[3]);
        __m512i top01 = _mm512_unpackhi_epi32(v[0], v[1]),
                top23 = _mm512_unpackhi_epi32(v[2], v[3]);
        quads[half][0] = _mm512_unpacklo_epi64(low01, low23);
        quads[half][1] = _mm512_unpackhi_epi64(low01, low23);
        quads[half][2] = _mm512_unpacklo_epi64(top01, top23);
        quads[half][3] = _mm512_unpackhi_epi64(top01, top23);
    }
    const __m512i early = _mm512_set_epi64(13, 12, 5, 4, 9, 8, 1, 0);
    const __m512i late = _mm512_set_epi64(15, 14, 7, 6, 11, 10, 3, 2);
    NPK_UNROLL
    for (size_t i = 0; i < 4; i++) {
        blocks[i] = _mm512_permutex2var_epi64(quads[0][i], early, quads[1][i]);
        blocks[4 + i] = _mm512_permutex2var_epi64(quads[0][i], late, quads[1][i]);
    }
}

/* Quarter q of the 16 k at `block`. */
NPK_INLINE __m512i unpack(npk_tiling tiling, const uint8_t *block, size_t q)
{
    __m512i bytes = _mm512_loadu_si512(block + (tiling == NPK_TILING_PB16I ? 64 * (q / 2) : 0));
    if (tiling == NPK_TILING_T2)
        return _mm512_and_si512(_mm512_srli_epi32(bytes, (unsigned char)(2 * q)),
                                _mm512_set1_epi8(3));
    if (tiling == NPK_TILING_T2S1)
        return _mm512_and_si512(pick(bytes, FOR_EACH_ROW(QUAD_BYTES), 16 * q),
                                FOR_EACH_ROW(T2S1_MASK));
    bytes = pick(bytes, FOR_EACH_ROW(PAIR_BYTES), 32 * (q % 2));
    if (tiling == NPK_TILING_T2S2)
        return _mm512_and_si512(q < 2 ? bytes : _mm512_srli_epi32(bytes, 4),
                                FOR_EACH_ROW(T2S2_MASK));
    /* Flipping a nibble's top bit gives code + 8. */
    return _mm512_and_si512(_mm512_xor_si512(bytes, _mm512_set1_epi8((char)0x88)),
                            FOR_EACH_ROW(PB16I_MASK));
}

/* Only the low 16 bits of the result count. */
NPK_INLINE __m512i shift_into_place(npk_tiling tiling, __m512i sum)
{
    if (tiling == NPK_TILING_T2)
        return sum;
    return _mm512_srlv_epi32(sum, tiling == NPK_TILING_T2S1   ? FOR_EACH_ROW(T2S1_SHIFT)
                                  : tiling == NPK_TILING_T2S2 ? FOR_EACH_ROW(T2S2_SHIFT)
                                                              : FOR_EACH_ROW(PB16I_SHIFT));
}

/* The biased sums of group g, for each activation row and each half of the tile. */
NPK_INLINE void sum_group(const npk_tile_step *step, size_t rows, npk_tiling tiling, size_t g,
                          __m512i out[][2])
{
    const prepared *row = (const prepared *)step->prepared;
    size_t blocks = tiling == NPK_TILING_PB16I ? 2 : 8;
    size_t chains = rows < 4 ? 4 / rows : 1; /* to a sum: eight in all hide vpdpbusd's latency */
    int32x16 sum[MAX_ROWS][2];
    __m512i transposed[2][8];
    NPK_UNROLL
    for (size_t i = 0; i < rows * chains; i++)
        sum[i][0] = sum[i][1] = (int32x16){0};
    for (size_t nb = 0; tiling == NPK_TILING_T2 && nb < 2; nb++)
        transpose_t2(step->tile + 1024 * nb + 32 * g, transposed[nb]);

    for (size_t kb = g * blocks; kb < (g + 1) * blocks; kb++) {
        if (tiling == NPK_TILING_PB16I || kb % 2 == 0)
            fetch_ahead(step, tiling == NPK_TILING_PB16I ? kb : kb / 2);
        const uint8_t *block = tiling == NPK_TILING_T2 ? (const uint8_t *)&transposed[0][kb % 8]
                               : tiling == NPK_TILING_PB16I ? step->tile + 256 * kb
                                                            : step->tile + 64 * kb;
        size_t next_half = tiling == NPK_TILING_T2      ? sizeof *transposed
                           : tiling == NPK_TILING_PB16I ? 128
                                                        : 1024;
        NPK_UNROLL
        for (size_t q = 0; q < 4; q++) {
            __m512i first = unpack(tiling, block, q), second = unpack(tiling, block + next_half, q);
            NPK_UNROLL
            for (size_t r = 0; r < rows; r++) {
                __m512i a = _mm512_set1_epi32((int)npk_load_u32(row[r].a + BLOCK_K * kb + 4 * q));
                size_t i = r + q % chains * rows;
                sum[i][0] = (int32x16)_mm512_dpbusd_epi32((__m512i)sum[i][0], first, a);
                sum[i][1] = (int32x16)_mm512_dpbusd_epi32((__m512i)sum[i][1], second, a);
            }
        }
    }

    NPK_UNROLL
    for (size_t at = 0; at < 2 * rows; at++) {
        size_t r = at / 2, nb = at % 2;
        NPK_UNROLL
        for (size_t chain = 1; chain < chains; chain++)
            sum[r][nb] += sum[r + chain * rows][nb];
        out[r][nb] = shift_into_place(tiling, (__m512i)sum[r][nb]);
    }
}

/* The multipliers of groups g and g + 1 for half a tile, each row's two in one int32. */
NPK_INLINE __m512i multiplier_pairs(const npk_tile_step *step, npk_tiling tiling, size_t g,
                                    size_t nb)
{
    if (tiling == NPK_TILING_T2)
        return join(cross_halves(t2_multipliers(step->tile, step->to_ms, 16 * nb)),
                    cross_halves(t2_multipliers(step->tile, step->to_ms, 16 * nb + 8)));
    size_t at = tiling == NPK_TILING_PB16I ? 4096 + 256 * nb + 32 * g : 2048 + 64 * nb;
    return pick(_mm512_loadu_si512(step->tile + at), FOR_EACH_ROW(MS_PAIR), 0);
}

NPK_INLINE void add_widened(int64_t *sums, __m256i terms)
{
    _mm512_storeu_si512(sums,
                        _mm512_add_epi64(_mm512_loadu_si512(sums), _mm512_cvtepi32_epi64(terms)));
}

/* The sums are negated on the way, as pb16i's reach +32768, and their product with ms +2^31. */
NPK_INLINE void settle(__m512i first, __m512i second, const int16_t *offsets, __m512i ms,
                       int64_t *sums)
{
    __m512i biased = _mm512_mask_blend_epi16(0xAAAAAAAA, first, _mm512_slli_epi32(second, 16));
    __m512i negated = _mm512_sub_epi16(_mm512_set1_epi32((int)npk_load_u32(offsets)), biased);
    __m512i scaled = _mm512_sub_epi32(_mm512_setzero_si512(), _mm512_madd_epi16(negated, ms));
    add_widened(sums, _mm512_castsi512_si256(scaled));
    add_widened(sums + 8, _mm512_extracti64x4_epi64(scaled, 1));
}

NPK_INLINE void multiply_tile(const npk_tile_step *step, size_t rows, npk_tiling tiling)
{
    const prepared *row = (const prepared *)step->prepared;
    for (size_t g = 0; g < (tiling == NPK_TILING_PB16I ? 8 : 2); g += 2) {
        __m512i groups[2][MAX_ROWS][2];
        for (size_t i = 0; i < 2; i++)
            sum_group(step, rows, tiling, g + i, groups[i]);
        for (size_t nb = 0; nb < 2; nb++) {
            __m512i ms = multiplier_pairs(step, tiling, g, nb);
            for (size_t r = 0; r < rows; r++)
                settle(groups[0][r][nb], groups[1][r][nb], row[r].offsets + g, ms,
                       step->sums + NPK_T2_ROWS * r + 16 * nb);
        }
    }
    fetch_ahead(step, tiling == NPK_TILING_PB16I ? 16 : 8);
    if (tiling == NPK_TILING_PB16I)
        fetch_ahead(step, 17);
}

NPK_DEFINE_MULTIPLY(multiply_t2, multiply_tile, NPK_TILING_T2, MAX_ROWS)
NPK_DEFINE_MULTIPLY(multiply_pb16i, multiply_tile, NPK_TILING_PB16I, MAX_ROWS)
NPK_DEFINE_MULTIPLY(multiply_t2s1, multiply_tile, NPK_TILING_T2S1, MAX_ROWS)
NPK_DEFINE_MULTIPLY(multiply_t2s2, multiply_tile, NPK_TILING_T2S2, MAX_ROWS)

const npk_tile_kernel npk_tile_kernels_avx512[] = {
    [NPK_TILING_T2] = {sizeof(prepared), MAX_ROWS, prepare_t2, multiply_t2, NULL},
    [NPK_TILING_PB16I] = {sizeof(prepared), MAX_ROWS, prepare_pb16i, multiply_pb16i, NULL},
    [NPK_TILING_T2S1] = {sizeof(prepared), MAX_ROWS, prepare_t2s, multiply_t2s1, NULL},
    [NPK_TILING_T2S2] = {sizeof(prepared), MAX_ROWS, prepare_t2s, multiply_t2s2, NULL},
};
