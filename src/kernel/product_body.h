/* The functions of product.h. Include codec/lanes.h or a vector version of it first, and define
 * TILE_ROWS: a tile's sums are that many rows of two vectors, and must fit in registers. */
#ifndef NPK_KERNEL_PRODUCT_BODY_H
#define NPK_KERNEL_PRODUCT_BODY_H

#include "kernel/product.h"

enum { TILE_VECTORS = 2 };

static inline __attribute__((always_inline)) void
add_tile(npk_rows c, npk_rows a, const float *panel, size_t rows, size_t k)
{
    lanes sums[TILE_ROWS][TILE_VECTORS];
    for (size_t r = 0; r < rows; r++)
        for (size_t v = 0; v < TILE_VECTORS; v++)
            sums[r][v] = lanes_load(npk_row(c, r) + v * LANES);
    for (size_t at = 0; at < k; at++, panel += NPK_PANEL)
        for (size_t r = 0; r < rows; r++)
            for (size_t v = 0; v < TILE_VECTORS; v++)
                sums[r][v] = lanes_fused(lanes_of(npk_row(a, r)[at]), lanes_load(panel + v * LANES),
                                         sums[r][v]);
    for (size_t r = 0; r < rows; r++)
        for (size_t v = 0; v < TILE_VECTORS; v++)
            lanes_store(npk_row(c, r) + v * LANES, sums[r][v]);
}

static void add_panel(npk_rows c, npk_rows a, const float *panel, size_t m, size_t k)
{
    for (size_t i = 0, rows; i < m; i += rows) {
        rows = m - i >= TILE_ROWS ? TILE_ROWS : m - i >= 2 ? 2 : 1;
        for (size_t j = 0; j < NPK_PANEL; j += (size_t)TILE_VECTORS * LANES) {
            npk_rows to = {npk_row(c, i) + j, c.stride}, from = {npk_row(a, i), a.stride};
            if (rows == TILE_ROWS)
                add_tile(to, from, panel + j, TILE_ROWS, k);
            else if (rows == 2)
                add_tile(to, from, panel + j, 2, k);
            else
                add_tile(to, from, panel + j, 1, k);
        }
    }
}

#ifndef BORROWS_TRANSPOSE
static inline void transpose(npk_rows to, npk_rows from, size_t rows, size_t cols)
{
    size_t whole_rows = rows - rows % LANES, whole_cols = cols - cols % LANES;
    for (size_t r = 0; r < whole_rows; r += LANES)
        for (size_t c = 0; c < whole_cols; c += LANES)
            lanes_transpose(npk_row(from, r) + c, from.stride, npk_row(to, c) + r, to.stride);
    for (size_t r = 0; r < rows; r++)
        for (size_t c = r < whole_rows ? whole_cols : 0; c < cols; c++)
            npk_row(to, c)[r] = npk_row(from, r)[c];
}
#endif

#endif
