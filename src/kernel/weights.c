#include "kernel/weights.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/parallel.h"
#include "base/text.h"

npk_status npk_weights_format(const char *name, const npk_layout **layout, npk_error *err)
{
    *layout = name ? npk_layout_named(name) : NULL;
    if (*layout || npk_equal(name, "t2"))
        return NPK_OK;
    return npk_fail(err, NPK_ERR_USAGE, "the format is '%s'; expected t2, pb16i, t2s1 or t2s2",
                    name ? name : "");
}

npk_status npk_weights_check_shape(const npk_layout *layout, uint64_t rows, uint64_t cols,
                                   npk_error *err)
{
    if (layout)
        return npk_image_check_shape(rows, cols, err);
    if (rows && rows % NPK_T2_ROWS == 0 && rows <= NPK_IMAGE_MAX_ROWS && cols &&
        cols % NPK_T2_COLS == 0 && cols <= NPK_IMAGE_MAX_COLS)
        return NPK_OK;
    return npk_refuse(err,
                      "K = %" PRIu64 ", N = %" PRIu64 " is not whole tiles; expected K a "
                      "multiple of %d up to %d, and N a multiple of %d up to %d. For a padded "
                      "matrix give the padded shape",
                      cols, rows, NPK_T2_COLS, NPK_IMAGE_MAX_COLS, NPK_T2_ROWS, NPK_IMAGE_MAX_ROWS);
}

npk_tile_band npk_weights_band(const npk_weights *weights, size_t index)
{
    uint32_t band = (uint32_t)index;
    if (!weights->layout)
        return (npk_tile_band){weights->tiles + band * npk_t2_band_bytes(weights->cols),
                               band * NPK_T2_ROWS};
    uint32_t per_core = weights->rows / NPK_IMAGE_ROWS;
    uint32_t per_column = per_core * NPK_IMAGE_COLUMN_CORES, within = band % per_column;
    band += within % NPK_IMAGE_COLUMN_CORES * per_core + within / NPK_IMAGE_COLUMN_CORES - within;
    uint64_t tile = npk_image_tile(weights->rows, weights->cols, band, 0);
    return (npk_tile_band){weights->tiles + tile * weights->tile_bytes, band * NPK_T2_ROWS};
}

typedef struct {
    const npk_weights *weights;
    npk_cpu cpu;
    int16_t *e_ref;
} inspection;

static npk_status inspect_t2_band(void *context, size_t index, int worker, npk_error *err)
{
    (void)worker;
    const inspection *in = context;
    uint32_t cols = in->weights->cols;
    npk_tile_band band = npk_weights_band(in->weights, index);
    NPK_TRY(npk_t2_check_codes(in->cpu, band.tiles, 0, NPK_T2_ROWS, cols, band.row, err));
    int16_t *e_ref = in->e_ref + band.row;
    uint32_t unfit = npk_image_exponents(band.tiles, cols, e_ref);
    if (unfit)
        NPK_TRY(npk_t2_check_scales(band.tiles, 0, NPK_T2_ROWS, cols, band.row, err));
    float *to_ms = in->weights->to_ms + 2 * (size_t)band.row;
    for (size_t i = 0; i < NPK_T2_ROWS; i++)
        to_ms[2 * i] = to_ms[2 * i + 1] = unfit >> i & 1 ? 0 : ldexpf(1, -e_ref[i]);
    return NPK_OK;
}

static npk_status inspect_t2(npk_weights *weights, const npk_workspace *space, npk_error *err)
{
    weights->to_ms = malloc(weights->rows * (2 * sizeof(float) + sizeof(int16_t)));
    if (!weights->to_ms)
        return npk_no_memory(err);
    inspection in = {weights, space->cpu, (int16_t *)(weights->to_ms + 2 * (size_t)weights->rows)};
    weights->e_ref = (const uint8_t *)in.e_ref;
    NPK_TRY(npk_parallel_for(space->pool, space->threads, weights->rows / NPK_T2_ROWS,
                             inspect_t2_band, &in, err));
    for (uint32_t row = 0; row < weights->rows; row++)
        if (*npk_weights_to_ms(weights, row) == 0 && !weights->unfit_rows++)
            weights->first_unfit_row = row;
    return NPK_OK;
}

static npk_status refuse_reserved(const npk_weights *weights, uint32_t row, uint32_t col,
                                  npk_error *err)
{
    for (uint32_t i = 0; i < NPK_T2_ROWS * NPK_T2_COLS; i++) {
        uint32_t n = row + i / NPK_T2_COLS, k = col + i % NPK_T2_COLS;
        npk_position at = npk_image_locate(weights->layout, weights->rows, weights->cols, n, k);
        if ((weights->tiles[at.code_offset] >> at.shift & 3) == NPK_T2_RESERVED)
            return npk_refuse(err,
                              "row %u, column %u holds the reserved code; expected -1, 0 or +1. "
                              "The data is damaged or not in the stated format",
                              n, k);
    }
    return npk_refuse(err, "rows from %u on changed while they were read", row);
}

static npk_status inspect_t2s_band(void *context, size_t index, int worker, npk_error *err)
{
    (void)worker;
    const inspection *in = context;
    npk_tile_band band = npk_weights_band(in->weights, index);
    for (uint32_t k_tile = 0; k_tile < in->weights->cols / NPK_T2_COLS; k_tile++)
        if (npk_t2_count_reserved(in->cpu, band.tiles + k_tile * in->weights->k_stride, 1))
            return refuse_reserved(in->weights, band.row, k_tile * NPK_T2_COLS, err);
    return NPK_OK;
}

npk_status npk_weights_init(npk_weights *weights, const npk_workspace *space,
                            const npk_layout *layout, uint32_t rows, uint32_t cols,
                            const uint8_t *tiles, const uint8_t *ref, npk_error *err)
{
    static const npk_tiling tilings[NPK_LAYOUTS] = {
        [NPK_T2S1] = NPK_TILING_T2S1, [NPK_T2S2] = NPK_TILING_T2S2, [NPK_PB16I] = NPK_TILING_PB16I};
    size_t tile_bytes = layout ? layout->tile_bytes : NPK_T2_TILE_BYTES;
    *weights = (npk_weights){
        .layout = layout,
        .tiling = layout ? tilings[layout->id] : NPK_TILING_T2,
        .rows = rows,
        .cols = cols,
        .tiles = tiles,
        .tile_bytes = tile_bytes,
        .k_stride = tile_bytes * (layout ? rows / NPK_T2_ROWS / NPK_IMAGE_COLUMNS : 1),
        .e_ref = ref,
    };
    NPK_TRY(npk_weights_check_shape(layout, rows, cols, err));
    if (!layout)
        return inspect_t2(weights, space, err);
    if (layout->id == NPK_PB16I) /* every nibble is a code */
        return NPK_OK;
    inspection in = {weights, space->cpu, NULL};
    return npk_parallel_for(space->pool, space->threads, rows / NPK_T2_ROWS, inspect_t2s_band, &in,
                            err);
}

void npk_weights_release(npk_weights *weights)
{
    free(weights->to_ms);
    *weights = (npk_weights){0};
}

npk_status npk_weights_require_fit(const npk_weights *weights, npk_error *err)
{
    if (!weights->unfit_rows)
        return NPK_OK;
    return npk_refuse(err,
                      "row %u has scales too far apart for int16 multipliers under one exponent "
                      "(%u such rows in all); no image holds it, so it has no exact sums",
                      weights->first_unfit_row, weights->unfit_rows);
}
