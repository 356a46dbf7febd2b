/* A band of chunks to groups or floats. */
#include "base/checked.h"
#include "codec/chunk_tile.h"

/* A tile turned back into rows. */
typedef struct {
    _Alignas(32) uint8_t codes[NPK_CHUNK_ROWS][NPK_CHUNK_COLS];
    float scale[NPK_CHUNK_ROWS][NPK_CHUNK_GROUPS], zero[NPK_CHUNK_ROWS][NPK_CHUNK_GROUPS];
} tile_rows;

static void load_rows(npk_cpu cpu, const npk_band *band, const uint8_t *chunks, size_t t,
                      uint32_t rows, tile_rows *to)
{
    npk_chunk_tile tile;
    npk_band_load(band, chunks, t, rows, &tile);
    for (size_t g = 0, c = 0; c < band->kind->cols; g++, c += NPK_GROUP) {
        npk_chunk_ops_for(cpu)->transpose_codes(tile.codes[c], NPK_CHUNK_ROWS, &to->codes[0][c],
                                                NPK_CHUNK_COLS);
        for (size_t r = 0; r < NPK_CHUNK_ROWS; r++) {
            to->scale[r][g] = tile.scale.at[g][r];
            to->zero[r][g] = tile.zero.at[g][r];
        }
    }
}

static void row_to_floats(npk_cpu cpu, const npk_chunk_kind *kind, const tile_rows *tile, size_t r,
                          size_t cols, float *to)
{
    const int8_t *values = kind->codes == NPK_CODES_MXFP4 ? npk_e2m1_doubled : NULL;
    npk_spans spans = {tile->codes[r], values, tile->scale[r], tile->zero[r], NPK_GROUP};
    npk_spans_to_floats(cpu, &spans, cols, to);
}

static void row_to_groups(const tile_rows *tile, size_t r, const npk_groups *to)
{
    uint8_t *restrict codes = to->codes;
    uint8_t bias = to->type == NPK_CODES_S4 ? 8 : 0;
    for (size_t c = 0, cols = to->cols; c < cols; c++)
        codes[c] = (uint8_t)(tile->codes[r][c] + bias);

    for (size_t g = 0; g < to->cols / NPK_GROUP; g++) {
        float scale = tile->scale[r][g], zero = tile->zero[r][g];
        if (to->type == NPK_CODES_MXFP4)
            scale = (float)(npk_load_u32(&(float){2 * scale}) >> 23);
        if (to->type == NPK_CODES_MXFP4 || to->type == NPK_CODES_S8)
            zero = 0;
        to->scale[g] = scale;
        to->zero[g] = to->type == NPK_CODES_S4 ? -8 * scale : zero;
    }
}

void npk_band_to_groups(npk_cpu cpu, const npk_band *band, const void *chunks, uint32_t first_row,
                        const npk_groups *to)
{
    const npk_chunk_kind *kind = band->kind;
    tile_rows tile;
    for (size_t t = 0, c = 0; c < to->cols; t++, c += kind->cols) {
        load_rows(cpu, band, chunks, t, first_row + to->rows, &tile);
        for (size_t r = 0; r < to->rows; r++) {
            size_t at = (r * to->cols + c) / NPK_GROUP;
            npk_groups part = {kind->codes,
                               1,
                               (uint32_t)NPK_MIN(to->cols - c, kind->cols),
                               to->codes + at * NPK_GROUP,
                               to->scale + at,
                               to->zero + at};
            row_to_groups(&tile, first_row + r, &part);
        }
    }
}

void npk_band_to_floats(npk_cpu cpu, const npk_band *band, const void *chunks, uint32_t first_row,
                        uint32_t rows, uint32_t cols, float *to)
{
    const npk_chunk_kind *kind = band->kind;
    tile_rows tile;
    for (size_t t = 0, c = 0; c < cols; t++, c += kind->cols) {
        load_rows(cpu, band, chunks, t, first_row + rows, &tile);
        for (size_t r = 0; r < rows; r++)
            row_to_floats(cpu, kind, &tile, first_row + r, NPK_MIN(cols - c, kind->cols),
                          to + r * cols + c);
    }
}

bool npk_band_padding_is_zero(npk_cpu cpu, const npk_band *band, const void *chunks, uint32_t rows,
                              uint32_t cols)
{
    const npk_chunk_kind *kind = band->kind;
    tile_rows tile;
    float weights[NPK_CHUNK_COLS];
    uint32_t held = rows > kind->rows ? NPK_CHUNK_ROWS : kind->rows;
    for (size_t t = rows < held ? 0 : cols / kind->cols; t < band->tiles; t++) {
        size_t real_cols = cols - NPK_MIN(t * kind->cols, cols);
        load_rows(cpu, band, chunks, t, held, &tile);
        for (size_t r = 0; r < held; r++) {
            row_to_floats(cpu, kind, &tile, r, kind->cols, weights);
            unsigned any = 0; /* in a form that the compiler vectorises */
            for (size_t c = r < rows ? real_cols : 0; c < kind->cols; c++)
                any |= weights[c] != 0;
            if (any)
                return false;
        }
    }
    return true;
}

void npk_mxfp4_get_bias(const void *first_chunk, float bias[NPK_BAND_ROWS])
{
    npk_floats_widen(NPK_CPU_SCALAR, NPK_FLOAT_BF16,
                     (const uint8_t *)first_chunk + NPK_CHUNK_BIAS_AT, NPK_BAND_ROWS, bias);
}
