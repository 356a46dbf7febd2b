/* The plain C that defines the sums: a tile is spelt out, then multiplied. */
#include "kernel/tile.h"

#include "base/half.h"

enum { MOST_ROWS = 16, HALF = 16, BLOCK_K = 16, SPAN = 32, SPANS = NPK_T2_COLS / SPAN };

/* Rows are innermost, which suits a compiler's vectoriser. */
typedef struct {
    int8_t codes[NPK_T2_COLS][NPK_T2_ROWS];
    int16_t ms[SPANS][NPK_T2_ROWS]; /* a multiplier for every 32 k, as pb16i has */
} plain_tile;

static int8_t lane_code(uint8_t byte, size_t lane)
{
    return (int8_t)((byte >> 2 * lane & 3) - 1);
}

static int8_t nibble_code(unsigned nibble)
{
    return (int8_t)((int)(nibble ^ 8) - 8);
}

static void spell_t2(const npk_tile_step *step, plain_tile *out)
{
    for (uint32_t n = 0; n < NPK_T2_ROWS; n++) {
        for (size_t i = 0; i < NPK_T2_ROW_BYTES; i++)
            for (size_t lane = 0; lane < 4; lane++)
                out->codes[4 * i + lane][n] = lane_code(step->tile[n * NPK_T2_ROW_BYTES + i], lane);
        for (uint32_t span = 0; span < SPANS; span++) {
            float scale = npk_f16_to_f32(npk_t2_scale(step->tile, n, span * SPAN / NPK_T2_GROUP));
            out->ms[span][n] = (int16_t)(scale * step->to_ms[2 * (size_t)n]);
        }
    }
}

static void spell_t2s_block(const uint8_t *block, npk_tiling tiling, int8_t (*codes)[NPK_T2_ROWS],
                            size_t n)
{
    for (size_t i = 0; i < 64; i++) {
        for (size_t lane = 0; lane < 4; lane++) {
            if (tiling == NPK_TILING_T2S1)
                codes[i / 4][n + i % 4 * 4 + lane] = lane_code(block[i], lane);
            else
                codes[i / 8 + lane / 2 * 8][n + i % 8 * 2 + lane % 2] = lane_code(block[i], lane);
        }
    }
}

static void spell_t2s(const uint8_t *tile, npk_tiling tiling, plain_tile *out)
{
    for (size_t nb = 0; nb < 2; nb++) {
        for (size_t kb = 0; kb < NPK_T2_COLS / BLOCK_K; kb++)
            spell_t2s_block(tile + (nb * 16 + kb) * 64, tiling, out->codes + kb * BLOCK_K,
                            nb * HALF);
        for (size_t span = 0; span < SPANS; span++)
            memcpy(out->ms[span] + nb * HALF, tile + NPK_T2_CODE_BYTES + (nb * 2 + span / 4) * 32,
                   HALF * sizeof(int16_t));
    }
}

static void spell_pb16i(const uint8_t *tile, plain_tile *out)
{
    for (size_t nb = 0; nb < 2; nb++) {
        for (size_t k = 0; k < NPK_T2_COLS; k++) {
            const uint8_t *bytes = tile + (k / BLOCK_K * 2 + nb) * 128 + k % BLOCK_K * 8;
            for (size_t i = 0; i < HALF / 2; i++) {
                out->codes[k][nb * HALF + 2 * i] = nibble_code(bytes[i] & 15u);
                out->codes[k][nb * HALF + 2 * i + 1] = nibble_code(bytes[i] >> 4u);
            }
        }
        for (size_t span = 0; span < SPANS; span++)
            memcpy(out->ms[span] + nb * HALF,
                   tile + NPK_PB16I_CODE_BYTES + (nb * SPANS + span) * 32, HALF * sizeof(int16_t));
    }
}

static void multiply_plain(const plain_tile *tile, const npk_tile_step *step, size_t rows)
{
    const int8_t *a = (const int8_t *)step->prepared;
    for (int64_t *sums = step->sums; rows--; sums += NPK_T2_ROWS, a += NPK_T2_COLS) {
        for (size_t k = 0; k < NPK_T2_COLS; k += BLOCK_K) {
            int16_t block[NPK_T2_ROWS] = {0}; /* at most 16 * 8 * 128 */
            for (size_t i = k; i < k + BLOCK_K; i++)
                for (size_t n = 0; n < NPK_T2_ROWS; n++)
                    block[n] = (int16_t)(block[n] + tile->codes[i][n] * a[i]);
            for (size_t n = 0; n < NPK_T2_ROWS; n++)
                sums[n] += block[n] * tile->ms[k / SPAN][n];
        }
    }
}

static void multiply_t2(const npk_tile_step *step, size_t rows)
{
    plain_tile tile;
    spell_t2(step, &tile);
    multiply_plain(&tile, step, rows);
}

static void multiply_pb16i(const npk_tile_step *step, size_t rows)
{
    plain_tile tile;
    spell_pb16i(step->tile, &tile);
    multiply_plain(&tile, step, rows);
}

static void multiply_t2s1(const npk_tile_step *step, size_t rows)
{
    plain_tile tile;
    spell_t2s(step->tile, NPK_TILING_T2S1, &tile);
    multiply_plain(&tile, step, rows);
}

static void multiply_t2s2(const npk_tile_step *step, size_t rows)
{
    plain_tile tile;
    spell_t2s(step->tile, NPK_TILING_T2S2, &tile);
    multiply_plain(&tile, step, rows);
}

static void copy_activations(const int8_t *a, void *prepared)
{
    memcpy(prepared, a, NPK_T2_COLS);
}

const npk_tile_kernel *npk_tile_kernel_for(npk_cpu cpu, npk_tiling tiling, size_t rows)
{
    static const npk_tile_kernel plain[NPK_TILINGS] = {
        [NPK_TILING_T2] = {NPK_T2_COLS, MOST_ROWS, copy_activations, multiply_t2, NULL, 0},
        [NPK_TILING_PB16I] = {NPK_T2_COLS, MOST_ROWS, copy_activations, multiply_pb16i, NULL, 0},
        [NPK_TILING_T2S1] = {NPK_T2_COLS, MOST_ROWS, copy_activations, multiply_t2s1, NULL, 0},
        [NPK_TILING_T2S2] = {NPK_T2_COLS, MOST_ROWS, copy_activations, multiply_t2s2, NULL, 0},
    };
    (void)rows; /* where there is no vector code */
    return &NPK_UP_TO_AVX512(cpu, plain, npk_tile_kernels_avx2,
                             rows == 1 ? npk_one_row_kernels_avx512
                                       : npk_tile_kernels_avx512)[tiling];
}
