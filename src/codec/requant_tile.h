/* Floats to a tile: choose each group's grid, make it storable, then take the nearest codes.
 * Written on lanes; include codec/lanes.h or a vector version of it first. */
#ifndef NPK_CODEC_REQUANT_TILE_H
#define NPK_CODEC_REQUANT_TILE_H

#include "codec/requant_search.h"

/* Group `g` of rows r to r + LANES - 1, with zeros for rows that are padding. */
static inline void load_group(const npk_chunk_floats *from, size_t g, size_t r,
                              lanes weights[NPK_GROUP])
{
    const float *first = from->first + r * from->stride + g * NPK_GROUP;
    size_t stride = from->stride;
    float padded[LANES * NPK_GROUP];
    if (r + LANES > from->rows) {
        memset(padded, 0, sizeof padded);
        for (size_t i = 0; r + i < from->rows; i++)
            memcpy(padded + i * NPK_GROUP, first + i * stride, NPK_GROUP * sizeof(float));
        first = padded;
        stride = NPK_GROUP;
    }
    for (size_t c = 0; c < NPK_GROUP; c += LANES)
        lanes_transpose(first + c, stride, (float *)&weights[c], LANES);
}

static inline grid choose(const npk_chunk_kind *kind, npk_requant method, const lanes *weights)
{
    if (kind->codes == NPK_CODES_MXFP4)
        return choose_mxfp4(method, weights);
    return npk_codes_are_signed(kind->codes) ? choose_signed(kind, method, weights)
                                             : choose_unsigned(kind, method, weights);
}

static inline grid grid_at(const npk_chunk_tile *tile, size_t g, size_t r)
{
    return (grid){lanes_load(&tile->scale.at[g][r]), lanes_load(&tile->zero.at[g][r])};
}

/* Adding 0 turns -0 into 0, so a group of zeros is zero bytes. */
static inline void set_grid(npk_chunk_tile *tile, size_t g, size_t r, grid levels)
{
    lanes_store(&tile->scale.at[g][r], levels.scale + 0.0f);
    lanes_store(&tile->zero.at[g][r], levels.zero + 0.0f);
}

/* Sets the grid and the codes of a group. The loss is that of what a reader will decode. */
static inline void assign(const npk_chunk_kind *kind, const lanes *weights, grid levels, size_t g,
                          size_t r, npk_chunk_tile *tile, npk_row_loss *loss)
{
    bool e2m1 = kind->codes == NPK_CODES_MXFP4;
    code_range codes = codes_of(kind);
    lanes per_step = inverse_of(levels.scale);
    squares error = {0}, norm = {0};
    for (size_t c = 0; c < NPK_GROUP; c++) {
        lanes steps = (weights[c] - levels.zero) * per_step, code, value;
        if (e2m1) {
            lanes_mask negative = lanes_less(steps, lanes_of(-0.5f));
            code = e2m1_code(lanes_abs(steps));
            value = lanes_pick(negative, -e2m1_value(code), e2m1_value(code));
            code = lanes_pick(negative, code + 8.0f, code);
        } else {
            code = value = nearest_code(steps, codes);
        }
        lanes_store_bytes(&tile->codes[g * NPK_GROUP + c][r], code);
        error = squares_add(error, value * levels.scale + levels.zero - weights[c]);
        norm = squares_add(norm, weights[c]);
    }
    set_grid(tile, g, r, levels);
    add_row_loss(loss, r, error, norm);
}

/* The second pass of q4_k, whose grids are known only once all eight of a row are chosen. */
static inline bool assign_factored(const npk_chunk_kind *kind, npk_requant method,
                                   const npk_chunk_floats *from, npk_chunk_tile *tile,
                                   npk_row_loss *loss)
{
    npk_plane scales = tile->scale, zeros = tile->zero;
    if (!npk_chunk_round(kind, false, tile))
        return false;
    for (size_t r = 0; r < from->rows; r += LANES) {
        grid factors = {lanes_load(&tile->scale_factor[r]), lanes_load(&tile->zero_factor[r])};
        for (size_t g = 0; g < from->groups; g++) {
            lanes weights[NPK_GROUP];
            load_group(from, g, r, weights);
            grid wanted = {lanes_load(&scales.at[g][r]), lanes_load(&zeros.at[g][r])};
            grid levels = grid_at(tile, g, r);
            if (method == NPK_REQUANT_SEARCH)
                levels = refine_multiples(weights, wanted, levels, factors);
            assign(kind, weights, levels, g, r, tile, loss);
        }
    }
    return true;
}

static inline bool requantise_tile(const npk_chunk_kind *kind, npk_requant method,
                                   const npk_chunk_floats *from, npk_chunk_tile *tile,
                                   npk_row_loss *loss)
{
    bool factored = kind->planes == NPK_PLANES_FACTORED;
    if (from->rows < NPK_CHUNK_ROWS || from->groups < NPK_CHUNK_GROUPS)
        memset(tile, 0, sizeof *tile);
    for (size_t r = 0; r < from->rows; r += LANES) {
        for (size_t g = 0; g < from->groups; g++) {
            lanes weights[NPK_GROUP];
            load_group(from, g, r, weights);
            grid levels = choose(kind, method, weights);
            if (factored)
                set_grid(tile, g, r, levels);
            else
                assign(kind, weights, levels, g, r, tile, loss);
        }
    }
    if (factored && !assign_factored(kind, method, from, tile, loss))
        return false;
    for (size_t g = 0; g < from->groups; g++) /* MXFP4 gave these its least scale */
        for (size_t r = from->rows; r < NPK_CHUNK_ROWS; r++)
            tile->scale.at[g][r] = 0;
    return npk_chunk_planes_are_finite(kind, tile);
}

#endif
