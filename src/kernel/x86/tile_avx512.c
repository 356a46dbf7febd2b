/* One tile times up to 16 activation rows, with vpdpbusd.
 *
 * Every layout is brought to one form: a vector whose int32 j holds four k of row j. The four
 * activations are then a broadcast. Two groups share a sum: it starts as their two `starts`, which
 * keep each word from borrowing from the other, and is rotated by 16 bits between the groups. */
#include "kernel/x86/tile_avx512.h"

#include "kernel/panel.h"

enum { MAX_ROWS = 16, T2_BLOCKS = NPK_T2_COLS / BLOCK_K };

void npk_prepare_t2s_avx512(const int8_t *a, void *memory)
{
    prepared *out = memory;
    set_starts(a, 128, 1, out);
    memcpy(out->a, a, NPK_T2_COLS);
}

void npk_prepare_pb16i_avx512(const int8_t *a, void *memory)
{
    prepared *out = memory;
    set_starts(a, 32, 8, out);
    memcpy(out->a, a, NPK_T2_COLS);
}

/* One lane of four t2 bytes is every fourth k. */
static void prepare_t2(const int8_t *a, void *memory)
{
    prepared *out = memory;
    const __m256i by_lane = in_both_halves(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    set_starts(a, 128, 1, out);
    for (size_t k = 0; k < NPK_T2_COLS; k += 32)
        store(out->a + k, _mm256_shuffle_epi8(load(a + k), by_lane));
}

void npk_finish_avx512(int64_t *sums)
{
#define FIRST_EIGHT(j) ((j) / 2 + (j) % 2 * 16)
#define LAST_EIGHT(j)  (FIRST_EIGHT(j) + 8)
    for (size_t nb = 0; nb < 2; nb++, sums += HALF) {
        const totals *of = (const totals *)sums;
        __m512i low = (__m512i)of->low, coarse = (__m512i)of->coarse;
        __m512i rest = _mm512_sub_epi32(low, _mm512_slli_epi32(coarse, 16));
        __m512i high =
            (__m512i)((int32x16)_mm512_add_epi32(coarse, _mm512_srli_epi32(rest, 16)) >> 16);
        _mm512_storeu_si512(sums,
                            _mm512_permutex2var_epi32(low, FOR_EACH_INT32(FIRST_EIGHT), high));
        _mm512_storeu_si512(sums + 8,
                            _mm512_permutex2var_epi32(low, FOR_EACH_INT32(LAST_EIGHT), high));
    }
}

void npk_scale_sums_avx512(const npk_panel *panel, uint32_t row, uint32_t count,
                           const int64_t *sums)
{
    typedef int64_t int64x8 __attribute__((vector_size(64)));
    typedef double float64x8 __attribute__((vector_size(64)));
    for (size_t n = 0; n < count; n += 8) {
        __m128i e_ref = _mm_loadu_si128((const __m128i *)(panel->weights->e_ref + 2 * (row + n)));
        e_ref = _mm_min_epi16(_mm_max_epi16(e_ref, _mm_set1_epi16(-NPK_EXPONENT_LIMIT)),
                              _mm_set1_epi16(NPK_EXPONENT_LIMIT));
        float64x8 units =
            (float64x8)(((int64x8)_mm512_cvtepi32_epi64(_mm256_cvtepi16_epi32(e_ref)) + 1023)
                        << 52);
        for (size_t m = 0; m < panel->rows; m++) {
            int64x8 whole = (int64x8)_mm512_loadu_si512(sums + m * NPK_T2_ROWS + n);
            __m256 y =
                __builtin_convertvector(__builtin_convertvector(whole, float64x8) * units, __m256);
            _mm256_storeu_ps(panel->y + m * panel->out_stride + row + n, y * panel->scales[m]);
        }
    }
}

#define PAIR_BYTES(j)  (BYTES((j) / 2) + 0x18100800) /* 8 bytes to a k, two rows in a byte */
#define QUAD_BYTES(j)  (BYTES((j) / 4) + 0x0C080400) /* 4 bytes to a k, four rows in a byte */
#define T2S1_SHIFT(j)  (2 * ((j) % 4))
#define T2S2_SHIFT(j)  (2 * ((j) % 2))
#define PB16I_SHIFT(j) (4 * ((j) % 2))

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
        return t2_lane(bytes, q);
    if (tiling == NPK_TILING_T2S1) {
        bytes = pick(bytes, FOR_EACH_INT32(QUAD_BYTES), 16 * q);
        return keep_bits(_mm512_srlv_epi32(bytes, FOR_EACH_INT32(T2S1_SHIFT)), 3);
    }
    if (tiling == NPK_TILING_T2S2) {
        bytes = pick(bytes, FOR_EACH_INT32(PAIR_BYTES), 32 * (q % 2));
        int32x16 shifts = (int32x16)FOR_EACH_INT32(T2S2_SHIFT) + (q < 2 ? 0 : 4);
        return keep_bits(_mm512_srlv_epi32(bytes, (__m512i)shifts), 3);
    }
    bytes = pick(flip_nibbles(bytes), FOR_EACH_INT32(PAIR_BYTES), 32 * (q % 2));
    return keep_bits(_mm512_srlv_epi32(bytes, FOR_EACH_INT32(PB16I_SHIFT)), 15);
}

/* A broadcast that is used once is best made an operand, which gcc 12 does not do. */
NPK_INLINE int32x16 add_dots_from(int32x16 sums, __m512i codes, const int8_t *four)
{
#ifdef NPK_EMULATE_AVX512
    return add_dots(sums, codes, repeat_int32(four));
#else
    __asm__ volatile("vpdpbusd %2%{1to16%}, %1, %0"
                     : "+v"(sums)
                     : "v"(codes), "m"(*(const int8_t(*)[4])four));
    return sums;
#endif
}

/* The part of a tile that is multiplied at once. */
typedef struct {
    size_t rows, first_half, halves;
    npk_tiling tiling;
} part;

/* With few rows of pb16i, memory sets the pace. */
NPK_INLINE void fetch_line(const npk_tile_step *step, part p, size_t line)
{
    if (p.tiling == NPK_TILING_PB16I && p.rows < 8)
        fetch_far(step->ahead[0] + LINE * line);
    else
        __builtin_prefetch(step->ahead[0] + LINE * line);
}

/* Adds group g to `sums`, which are [row][half], and rotates them if another group is to follow. */
NPK_INLINE void add_group(const npk_tile_step *step, part p, size_t g, int32x16 *sums)
{
    const prepared *row = (const prepared *)step->prepared;
    bool pb16i = p.tiling == NPK_TILING_PB16I, t2 = p.tiling == NPK_TILING_T2;
    size_t blocks = pb16i ? 2 : 8, count = p.rows * p.halves;
    size_t chains = count < 8 ? 8 / count : 1; /* to a sum: eight hide vpdpbusd's latency */
    __m512i transposed[2][8];
    NPK_UNROLL
    for (size_t i = count; i < count * chains; i++)
        sums[i] = (int32x16){0};
    for (size_t h = 0; t2 && h < p.halves; h++)
        transpose_t2(step->tile + 1024 * (p.first_half + h) + 32 * g, transposed[h]);

    NPK_LOOP
    for (size_t kb = g * blocks; kb < (g + 1) * blocks; kb++) {
        size_t lines = p.halves * (pb16i ? 2 : 1); /* as many as are used, but in their order */
        NPK_UNROLL
        for (size_t i = 0; i < lines; i++)
            fetch_line(step, p, (p.first_half * T2_BLOCKS + kb) * lines + i);
        NPK_UNROLL
        for (size_t q = 0; q < 4; q++) {
            __m512i codes[2];
            NPK_UNROLL
            for (size_t h = 0, nb = p.first_half; h < p.halves; h++, nb++)
                codes[h] = unpack(p.tiling,
                                  t2      ? (const uint8_t *)&transposed[h][kb % 8]
                                  : pb16i ? step->tile + 256 * kb + 128 * nb
                                          : step->tile + 64 * kb + 1024 * nb,
                                  q);
            NPK_UNROLL
            for (size_t i = 0; i < count; i++) {
                int32x16 *to = &sums[q % chains * count + i];
                const int8_t *a = row[i / p.halves].a + BLOCK_K * kb + 4 * q;
                *to = p.halves == 1 ? add_dots_from(*to, codes[0], a)
                                    : add_dots_in_order(*to, codes[i % 2], repeat_int32(a));
            }
        }
    }
    NPK_UNROLL
    for (size_t i = 0; i < count; i++) {
        NPK_UNROLL
        for (size_t chain = 1; chain < chains; chain++)
            sums[i] =
                (int32x16)_mm512_add_epi32((__m512i)sums[i], (__m512i)sums[i + chain * count]);
        if (g % 2 == 0)
            sums[i] = (int32x16)_mm512_rol_epi32((__m512i)sums[i], 16);
    }
}

NPK_INLINE void multiply_tile(const npk_tile_step *given, size_t rows, npk_tiling tiling)
{
    const npk_tile_step copy = *given, *step = &copy; /* which storing a total cannot change */
    const prepared *row = (const prepared *)step->prepared;
    bool pb16i = tiling == NPK_TILING_PB16I;
    part p = {rows, 0, rows < MAX_ROWS ? 2 : 1, tiling};
    NPK_LOOP
    for (; p.first_half < 2; p.first_half += p.halves) {
        NPK_LOOP
        for (size_t g = 0, groups = pb16i ? 8 : 2; g < groups; g += 2) {
            int32x16 sums[MAX_ROWS];
            __asm__ volatile("" : "+r"(row)); /* or gcc loads the starts once, and spills them */
            NPK_UNROLL
            for (size_t i = 0; i < rows * p.halves; i++)
                sums[i] = (int32x16)repeat_int32(row[i / p.halves].starts + g);
            add_group(step, p, g, sums);
            add_group(step, p, g + 1, sums);
            NPK_UNROLL
            for (size_t h = 0, nb = p.first_half; h < p.halves; h++, nb++) {
                /* The rotation left the second group in the low word. */
                __m512i ms = _mm512_rol_epi32(multiplier_pairs(step, tiling, g, nb), 16);
                NPK_UNROLL
                for (size_t r = 0; r < rows; r++)
                    settle((__m512i)sums[r * p.halves + h], ms, tiling,
                           step->sums + NPK_T2_ROWS * r + HALF * nb);
            }
        }
    }
    for (size_t at = pb16i ? NPK_PB16I_CODE_BYTES : NPK_T2_CODE_BYTES;
         at < (pb16i ? NPK_PB16I_TILE_BYTES : NPK_T2_TILE_BYTES); at += LINE)
        fetch_line(step, p, at / LINE);
}

NPK_DEFINE_MULTIPLY(multiply_t2, multiply_tile, NPK_TILING_T2, MAX_ROWS)
NPK_DEFINE_MULTIPLY(multiply_pb16i, multiply_tile, NPK_TILING_PB16I, MAX_ROWS)
NPK_DEFINE_MULTIPLY(multiply_t2s1, multiply_tile, NPK_TILING_T2S1, MAX_ROWS)
NPK_DEFINE_MULTIPLY(multiply_t2s2, multiply_tile, NPK_TILING_T2S2, MAX_ROWS)

#define KERNEL(prepare, multiply)                                                                  \
    {                                                                                              \
        sizeof(prepared), MAX_ROWS, prepare, multiply, npk_finish_avx512, 1                        \
    }

const npk_tile_kernel npk_tile_kernels_avx512[] = {
    [NPK_TILING_T2] = KERNEL(prepare_t2, multiply_t2),
    [NPK_TILING_PB16I] = KERNEL(npk_prepare_pb16i_avx512, multiply_pb16i),
    [NPK_TILING_T2S1] = KERNEL(npk_prepare_t2s_avx512, multiply_t2s1),
    [NPK_TILING_T2S2] = KERNEL(npk_prepare_t2s_avx512, multiply_t2s2),
};
