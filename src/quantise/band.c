/* A band of rows through a guide: group after group, each told what the earlier ones left. */
#include "codec/lanes.h"

#include "kernel/product.h"
#include "quantise/tokens.h"
#include "quantise/walk_body.h"

enum { ROWS = NPK_CHUNK_ROWS };
_Static_assert((int)ROWS == (int)NPK_PANEL, "a band is a panel");

size_t npk_guided_bytes(const npk_band *band)
{
    size_t panel = sizeof(float) * band->kind->cols * ROWS;
    return band->tiles * (2 * panel + sizeof(npk_chunk_tile));
}

/* q4_k's factors must be known before its groups are walked. They leave room for the feedback to
 * widen a group. */
static void set_factors(const float *weights, size_t groups, npk_chunk_tile *tile)
{
    for (size_t r = 0; r < ROWS; r++) {
        float widest = 0, lowest = 0;
        for (size_t g = 0; g < groups; g++) {
            float least = 0, most = 0;
            for (size_t c = g * NPK_GROUP; c < (g + 1) * NPK_GROUP; c++) {
                least = lanes_min(least, weights[c * ROWS + r]);
                most = lanes_max(most, weights[c * ROWS + r]);
            }
            widest = lanes_max(widest, most - least);
            lowest = lanes_min(lowest, least);
        }
        tile->scale_factor[r] = lanes_to_bf16(widest * (1.15f / 15 / 255));
        tile->zero_factor[r] = lanes_to_bf16(lowest * (1.2f / 255));
    }
}

static void set_offsets(const npk_product_ops *ops, const npk_guide *guide, const float *weights,
                        uint32_t first_row, uint32_t rows, npk_rows errors)
{
    memset(errors.at, 0, sizeof(float) * guide->cols * ROWS);
    if (guide->offsets.at && guide->offsets_by_input)
        ops->add_panel(errors, guide->offsets, weights, guide->cols, guide->cols);
    else if (guide->offsets.at)
        for (size_t j = 0; j < guide->cols; j++)
            memcpy(npk_row(errors, j), npk_row(guide->offsets, j) + first_row,
                   rows * sizeof(float));
}

static void walk_groups(npk_cpu cpu, npk_walk walk, npk_rows errors, npk_chunk_tile *tiles)
{
    const npk_product_ops *ops = npk_product_ops_for(cpu);
    const npk_guide *guide = walk.guide;
    _Alignas(64) float remembered[NPK_MAX_RANK][ROWS] = {
        {0}}; /* `memory` times the errors so far */
    for (; walk.first < guide->cols; walk.first += NPK_GROUP) {
        walk.errors = npk_row(errors, walk.first);
        walk.tile = &tiles[guide->order[walk.first] / walk.kind->cols];
        if (guide->reach.at)
            ops->add_panel((npk_rows){walk.errors, ROWS},
                           (npk_rows){npk_row(guide->reach, walk.first), guide->reach.stride},
                           guide->rank ? *remembered : errors.at, NPK_GROUP,
                           guide->rank ? guide->rank : walk.first);
        NPK_UP_TO_AVX512(cpu, walk_group, npk_walk_group_avx2, npk_walk_group_avx512)(&walk);
        if (guide->rank)
            ops->add_panel((npk_rows){*remembered, ROWS},
                           (npk_rows){guide->memory.at + walk.first, guide->memory.stride},
                           walk.errors, guide->rank, NPK_GROUP);
    }
}

bool npk_band_quantise_guided(npk_cpu cpu, const npk_band *band, const npk_guide *guide,
                              const float *from, uint32_t first_row, uint32_t rows, void *scratch,
                              void *chunks, npk_loss *loss)
{
    const npk_chunk_kind *kind = band->kind;
    size_t cols = guide->cols;
    float *weights = scratch;
    npk_rows errors = {weights + cols * ROWS, ROWS};
    npk_chunk_tile *tiles = (npk_chunk_tile *)npk_row(errors, cols);
    memset(tiles, 0, band->tiles * sizeof *tiles);
    npk_panel_of_rows(cpu, weights, (npk_rows){(float *)from, cols}, rows, cols);
    for (size_t at = 0; kind->planes == NPK_PLANES_FACTORED && at < cols; at += kind->cols)
        set_factors(weights + at * ROWS, NPK_MIN(cols - at, kind->cols) / NPK_GROUP,
                    &tiles[at / kind->cols]);
    set_offsets(npk_product_ops_for(cpu), guide, weights, first_row, rows, errors);

    npk_row_loss row_loss = {0};
    walk_groups(cpu, (npk_walk){kind, guide, .weights = weights, .loss = &row_loss}, errors, tiles);
    for (size_t t = 0; t < band->tiles; t++) {
        for (size_t g = 0; g < NPK_CHUNK_GROUPS; g++) /* MXFP4 gave these its least scale */
            memset(tiles[t].scale.at[g] + rows, 0, (ROWS - rows) * sizeof(float));
        if (!npk_chunk_planes_are_finite(kind, &tiles[t]))
            return false;
        npk_band_store(cpu, band, &tiles[t], rows, chunks, t);
    }
    return npk_row_loss_add(&row_loss, loss);
}
