/* 16 activation rows at once, without multiplying.
 *
 * Four codes can take 81 values. For four k, a table holds all 81 sums as vectors of int16, a
 * lane for each activation row; a row's codes pick one, and a single load and add does the work
 * of 64 multiplications. Eight tables fit the L1 cache. A pass builds them for 32 k and sweeps
 * the panel's rows, so a tile takes eight passes.
 *
 * The entry of lanes u0 to u3 (code + 1) is number (u0 + 3 u1) + 16 (u2 + 3 u3): each nibble is
 * made on its own, and the seven entries unused after every nine are never brought into cache. */
#include <immintrin.h>

#include "kernel/panel.h"
#include "kernel/x86/common.h"

enum {
    TABLES = 8,
    PASSES = 8,
    PASS_K = 4 * TABLES,
    PANEL_N = NPK_PANEL_BANDS * NPK_T2_ROWS,
    TABLE_ENTRIES = 138, /* 69 cache lines, which spreads the used ones evenly over L1's sets */
    COARSE_SHIFT = 23
};

/* A row's sums so far. Together, the low 32 bits and a count of units of 2^23 that errs by less
 * than 1 a tile give the exact sums for up to 255 tiles. */
typedef struct {
    __m256i low[2], coarse;
} total;

typedef struct {
    __m256i tables[TABLES * TABLE_ENTRIES + 256]; /* any byte picks an entry within this */
    __m256i a[NPK_T2_COLS];                       /* int16, a lane for each activation row */
    uint8_t picks[PASSES][PANEL_N * TABLES + 64]; /* padded against sharing cache sets */
    uint32_t ms[PANEL_N];                         /* a row's two multipliers */
    __m256i groups[2][PANEL_N];
    total totals[PANEL_N];
} workings;

/* Transposes 8 by 8 int16 in each half. */
NPK_INLINE void transpose_words(__m256i v[8])
{
    NPK_UNROLL
    for (size_t round = 0; round < 3; round++) {
        __m256i mixed[8];
        NPK_UNROLL
        for (size_t i = 0; i < 4; i++) {
            mixed[2 * i] = _mm256_unpacklo_epi16(v[i], v[i + 4]);
            mixed[2 * i + 1] = _mm256_unpackhi_epi16(v[i], v[i + 4]);
        }
        NPK_UNROLL
        for (size_t i = 0; i < 8; i++)
            v[i] = mixed[i];
    }
}

/* Lanes beyond the panel's last row repeat it, and are dropped at the end. */
static void gather_activations(const npk_panel *panel, size_t first_k, __m256i *out)
{
    const int8_t *rows[NPK_PANEL_ROWS];
    for (size_t m = 0; m < NPK_PANEL_ROWS; m++)
        rows[m] =
            panel->a + (m < panel->rows ? m : panel->rows - 1) * panel->weights->cols + first_k;
    for (size_t k = 0; k < NPK_T2_COLS; k += 8) {
        __m256i v[8];
        NPK_UNROLL
        for (size_t m = 0; m < 8; m++)
            v[m] = _mm256_cvtepi8_epi16(_mm_set_epi64x((int64_t)npk_load_u64(rows[m + 8] + k),
                                                       (int64_t)npk_load_u64(rows[m] + k)));
        transpose_words(v);
        NPK_UNROLL
        for (size_t i = 0; i < 8; i++)
            out[k + i] = v[i];
    }
}

/* The nine sums of two activations, in the order of u0 + 3 u1. */
NPK_INLINE void sum_pair(__m256i first, __m256i second, __m256i sums[9])
{
    sums[4] = _mm256_setzero_si256();
    sums[5] = first;
    sums[6] = _mm256_sub_epi16(second, first);
    sums[7] = second;
    sums[8] = _mm256_add_epi16(second, first);
    NPK_UNROLL
    for (size_t i = 0; i < 4; i++)
        sums[i] = _mm256_sub_epi16(sums[4], sums[8 - i]);
}

/* A t2 table is for four neighbouring k; a t2s table is for every fourth k of a block of 16. */
static void build_tables(const __m256i *a, bool neighbours, __m256i *tables)
{
    for (size_t t = 0; t < TABLES; t++, tables += TABLE_ENTRIES) {
        const __m256i *first = a + (neighbours ? 4 * t : t / 4 * 16 + t % 4);
        size_t step = neighbours ? 1 : 4;
        __m256i low[9], high[9];
        sum_pair(first[0], first[step], low);
        sum_pair(first[2 * step], first[3 * step], high);
        for (size_t j = 0; j < 9; j++) {
            NPK_UNROLL
            for (size_t i = 0; i < 9; i++)
                tables[16 * j + i] = _mm256_add_epi16(low[i], high[j]);
        }
    }
}

NPK_INLINE __m256i lanes_0_and_2(__m256i bytes)
{
    return _mm256_and_si256(bytes, _mm256_set1_epi8(0x33));
}

NPK_INLINE __m256i lanes_1_and_3(__m256i bytes)
{
    return lanes_0_and_2(_mm256_srli_epi16(bytes, 2));
}

NPK_INLINE __m256i plus_thrice(__m256i ones, __m256i threes)
{
    return _mm256_add_epi16(_mm256_add_epi16(ones, threes), _mm256_add_epi16(threes, threes));
}

/* Staging turns a tile into 256 picks for each pass. From t2, 8 bytes are one row's picks in the
 * eight tables. */
NPK_INLINE void stage_t2(const uint8_t *tile, const float *to_ms, workings *w, size_t first)
{
    for (size_t n = 0; n < NPK_T2_ROWS; n += 4) {
        NPK_UNROLL
        for (size_t pass = 0; pass < PASSES; pass += 2) {
            const uint8_t *codes = tile + 64 * n + 8 * pass;
            __m256i even = load_halves(codes, codes + 128),
                    odd = load_halves(codes + 64, codes + 192);
            even = _mm256_sub_epi8(even, lanes_1_and_3(even));
            odd = _mm256_sub_epi8(odd, lanes_1_and_3(odd));
            store(w->picks[pass] + TABLES * (first + n), _mm256_unpacklo_epi64(even, odd));
            store(w->picks[pass + 1] + TABLES * (first + n), _mm256_unpackhi_epi64(even, odd));
        }
    }
    for (size_t n = 0; n < NPK_T2_ROWS; n += 8)
        store(w->ms + first + n, cross_halves(t2_multipliers(tile, to_ms, n)));
}

/* From t2s, 8 bytes are one table's picks for the even or the odd rows of a block. Its four
 * tables' go to `even` and `odd`. */
NPK_INLINE void stage_t2s2_block(const uint8_t *block, uint8_t *even, uint8_t *odd)
{
    __m256i early = load(block), late = load(block + 32);
    store(even, plus_thrice(lanes_0_and_2(early), lanes_0_and_2(late)));
    store(odd, plus_thrice(lanes_1_and_3(early), lanes_1_and_3(late)));
}

/* `nibbles` has the picks' low nibbles in its first half and the high ones in its second, and
 * each of its bytes is for two rows. */
NPK_INLINE __m256i join_nibbles(__m256i nibbles)
{
    const __m256i nibble = _mm256_set1_epi8(0x0F);
    __m256i low = _mm256_permute4x64_epi64(nibbles, 0x50);
    __m256i high = _mm256_permute4x64_epi64(nibbles, 0xFA);
    __m256i first = _mm256_unpacklo_epi8(low, _mm256_srli_epi16(low, 4));
    __m256i second = _mm256_unpacklo_epi8(_mm256_slli_epi16(high, 4), high);
    return _mm256_or_si256(_mm256_and_si256(nibble, first), _mm256_andnot_si256(nibble, second));
}

NPK_INLINE void stage_t2s1_block(const uint8_t *block, uint8_t *even, uint8_t *odd)
{
    __m256i early = load_halves(block, block + 32), late = load_halves(block + 16, block + 48);
    store(even, join_nibbles(plus_thrice(lanes_0_and_2(early), lanes_0_and_2(late))));
    store(odd, join_nibbles(plus_thrice(lanes_1_and_3(early), lanes_1_and_3(late))));
}

NPK_INLINE void stage_t2s(const uint8_t *tile, npk_tiling tiling, workings *w, size_t first)
{
    for (size_t nb = 0; nb < 2; nb++, first += 16) {
        NPK_UNROLL
        for (size_t kb = 0; kb < 2 * PASSES; kb++) {
            uint8_t *picks = w->picks[kb / 2] + TABLES * first + 32 * (kb % 2);
            if (tiling == NPK_TILING_T2S1)
                stage_t2s1_block(tile + 1024 * nb + 64 * kb, picks, picks + 64);
            else
                stage_t2s2_block(tile + 1024 * nb + 64 * kb, picks, picks + 64);
        }
        __m256i early = cross_halves(load(tile + 2048 + 64 * nb));
        __m256i late = cross_halves(load(tile + 2080 + 64 * nb));
        store(w->ms + first, _mm256_unpacklo_epi16(early, late));
        store(w->ms + first + 8, _mm256_unpackhi_epi16(early, late));
    }
}

static void stage_tiles(const npk_panel *panel, size_t k_tile, workings *w)
{
    const npk_weights *weights = panel->weights;
    for (size_t i = 0; i < panel->band_count; i++) {
        const uint8_t *tile = panel->bands[i].tiles + k_tile * weights->k_stride;
        if (weights->tiling == NPK_TILING_T2)
            stage_t2(tile, npk_weights_to_ms(weights, panel->bands[i].row), w, i * NPK_T2_ROWS);
        else if (weights->tiling == NPK_TILING_T2S1)
            stage_t2s(tile, NPK_TILING_T2S1, w, i * NPK_T2_ROWS);
        else
            stage_t2s(tile, NPK_TILING_T2S2, w, i * NPK_T2_ROWS);
    }
}

/* The entry that byte i of `picks` names. A rotation and a mask make its offset; loading the
 * bytes one by one would take load slots from the entries. */
NPK_INLINE __m256i entry(const __m256i *table, uint64_t picks, size_t i)
{
    size_t turn = (8 * i - 5) % 64;
    uint64_t turned = picks >> turn | picks << (64 - turn);
    __asm__("" : "+r"(turned));
    return *(const __m256i *)((const uint8_t *)table + (turned & 0xFF << 5));
}

NPK_INLINE void add_to_total(total *to, __m256i first, __m256i second, uint32_t ms)
{
    __m256i both = _mm256_set1_epi32((int)ms);
    __m256i low = _mm256_madd_epi16(_mm256_unpacklo_epi16(first, second), both);
    __m256i high = _mm256_madd_epi16(_mm256_unpackhi_epi16(first, second), both);
    to->low[0] = _mm256_add_epi32(to->low[0], low);
    to->low[1] = _mm256_add_epi32(to->low[1], high);
    to->coarse =
        _mm256_add_epi16(to->coarse, _mm256_packs_epi32(_mm256_srai_epi32(low, COARSE_SHIFT),
                                                        _mm256_srai_epi32(high, COARSE_SHIFT)));
}

typedef enum { OPENS_GROUP, WITHIN_GROUP, CLOSES_TILE } pass_kind;

/* Eight rows from n on: neighbours in t2, every other one in t2s. */
NPK_INLINE void sweep_eight(workings *w, const uint8_t *picks, __m256i *group, size_t n, bool t2,
                            pass_kind kind)
{
    size_t step = t2 ? 1 : 2;
    __m256i sums[8];
    uint64_t words[8];
    NPK_UNROLL
    for (size_t i = 0; i < 8; i++) {
        words[i] = npk_load_u64(picks + 8 * i);
        NPK_UNROLL
        for (size_t j = 0; j < 8; j++) {
            size_t row = t2 ? i : j, table = t2 ? j : i;
            __m256i term = entry(w->tables + table * TABLE_ENTRIES, words[i], j);
            if (table == 0)
                sums[row] = kind == OPENS_GROUP ? term : add_in_order(group[n + step * row], term);
            else
                sums[row] = add_in_order(sums[row], term);
            if (table < TABLES - 1)
                continue;
            size_t at = n + step * row;
            if (kind == CLOSES_TILE)
                add_to_total(&w->totals[at], w->groups[0][at], sums[row], w->ms[at]);
            else
                group[at] = sums[row];
        }
    }
}

/* Along the way an eighth of each band's next tile is prefetched, `ahead` bytes into the band. */
NPK_INLINE void sweep(const npk_panel *panel, workings *w, size_t pass, size_t ahead, bool t2,
                      pass_kind kind)
{
    const uint8_t *picks = w->picks[pass];
    __m256i *group = w->groups[pass / 4];
    for (size_t band = 0; band < panel->band_count; band++) {
        const uint8_t *next = panel->bands[band].tiles + ahead;
        __builtin_prefetch(next + NPK_T2_TILE_BYTES / PASSES - 1, 0, 2);
        for (size_t i = 0; i < 4; i++, picks += 64) {
            __builtin_prefetch(next + 64 * i, 0, 2);
            size_t n = band * NPK_T2_ROWS + (t2 ? 8 * i : i / 2 * 16 + i % 2);
            sweep_eight(w, picks, group, n, t2, kind);
        }
    }
}

NPK_INLINE void do_passes(const npk_panel *panel, workings *w, size_t ahead, bool t2)
{
    for (size_t pass = 0; pass < PASSES; pass++, ahead += NPK_T2_TILE_BYTES / PASSES) {
        build_tables(w->a + pass * PASS_K, t2, w->tables);
        if (pass % 4 == 0)
            sweep(panel, w, pass, ahead, t2, OPENS_GROUP);
        else if (pass < PASSES - 1)
            sweep(panel, w, pass, ahead, t2, WITHIN_GROUP);
        else
            sweep(panel, w, pass, ahead, t2, CLOSES_TILE);
    }
}

/* The upper int32 of the sums whose lower ones are of->low[i]. */
NPK_INLINE __m256i upper_of(const total *of, size_t i)
{
    __m256i twice = i ? _mm256_unpackhi_epi16(of->coarse, of->coarse)
                      : _mm256_unpacklo_epi16(of->coarse, of->coarse);
    return upper_words(of->low[i], _mm256_srai_epi32(twice, 16), COARSE_SHIFT);
}

static void emit_band(const npk_panel *panel, size_t band, const total *totals)
{
    int64_t sums[NPK_PANEL_ROWS][NPK_T2_ROWS];
    for (size_t n = 0; n < NPK_T2_ROWS; n += 2) {
        NPK_UNROLL
        for (size_t m = 0; m < 8; m += 2) { /* m and m + 1, with m + 8 and m + 9 in the high half */
            __m256i whole[2];
            NPK_UNROLL
            for (size_t i = 0; i < 2; i++) {
                __m256i low = totals[n + i].low[m / 4], high = upper_of(&totals[n + i], m / 4);
                whole[i] =
                    m % 4 ? _mm256_unpackhi_epi32(low, high) : _mm256_unpacklo_epi32(low, high);
            }
            store_halves(&sums[m][n], &sums[m + 8][n], _mm256_unpacklo_epi64(whole[0], whole[1]));
            store_halves(&sums[m + 1][n], &sums[m + 9][n],
                         _mm256_unpackhi_epi64(whole[0], whole[1]));
        }
    }
    npk_panel_emit(panel, band, sums[0]);
}

static void look_up_panel(const npk_panel *panel, void *scratch)
{
    workings *w = scratch;
    size_t k_tiles = panel->weights->cols / NPK_T2_COLS;
    memset(w->totals, 0, panel->band_count * NPK_T2_ROWS * sizeof(total));
    for (size_t k_tile = 0; k_tile < k_tiles; k_tile++) {
        gather_activations(panel, k_tile * NPK_T2_COLS, w->a);
        stage_tiles(panel, k_tile, w);
        size_t ahead = (k_tile + 1 < k_tiles ? k_tile + 1 : k_tile) * panel->weights->k_stride;
        if (panel->weights->tiling == NPK_TILING_T2)
            do_passes(panel, w, ahead, true);
        else
            do_passes(panel, w, ahead, false);
    }
    for (size_t band = 0; band < panel->band_count; band++)
        emit_band(panel, band, w->totals + band * NPK_T2_ROWS);
}

const npk_panel_lookup npk_panel_lookup_avx2 = {sizeof(workings), look_up_panel};
