/* A ternary matrix that the kernels multiply by where it lies, as t2 or as an image. */
#ifndef NPK_KERNEL_WEIGHTS_H
#define NPK_KERNEL_WEIGHTS_H

#include "codec/image.h"
#include "kernel/workspace.h"
#include "npupack/kernel.h"

typedef enum {
    NPK_TILING_T2,
    NPK_TILING_PB16I,
    NPK_TILING_T2S1,
    NPK_TILING_T2S2,
    NPK_TILINGS
} npk_tiling;

struct npk_weights {
    const npk_layout *layout; /* NULL for t2 */
    npk_tiling tiling;
    uint32_t rows, cols;
    const uint8_t *tiles; /* borrowed */
    size_t tile_bytes;
    size_t k_stride;      /* bytes from a tile to the one on its right */
    const uint8_t *e_ref; /* int16 [rows]; an image's is borrowed */

    /* t2 only: 2^-e_ref, which turns a row's scales into its multipliers, as [rows][2] to match
     * a tile's scales. It is 0 for an "unfit" row, whose scales no image can hold. */
    float *to_ms;
    uint32_t unfit_rows, first_unfit_row;
};

static inline const float *npk_weights_to_ms(const npk_weights *weights, size_t row)
{
    return weights->to_ms ? weights->to_ms + 2 * row : NULL;
}

/* The layout that a format's name stands for: NULL for "t2". */
npk_status npk_weights_format(const char *name, const npk_layout **layout, npk_error *err);

static inline const char *npk_weights_format_name(const npk_layout *layout)
{
    return layout ? layout->name : "t2";
}

/* Refuses a shape that is not whole tiles, or that an image has no order for. */
npk_status npk_weights_check_shape(const npk_layout *layout, uint64_t rows, uint64_t cols,
                                   npk_error *err);

static inline uint64_t npk_weights_bytes(const npk_layout *layout, uint32_t rows, uint32_t cols)
{
    return layout ? npk_image_bytes(layout, rows, cols)
                  : (uint64_t)(rows / NPK_T2_ROWS) * npk_t2_band_bytes(cols);
}

/* Borrows npk_weights_bytes() of `tiles` and an image's side table `ref`; t2 has a NULL `layout`
 * and no `ref`. Reads every tile once, and refuses reserved codes and scales that are not finite.
 * Call npk_weights_release whatever this returns. */
npk_status npk_weights_init(npk_weights *weights, const npk_workspace *space,
                            const npk_layout *layout, uint32_t rows, uint32_t cols,
                            const uint8_t *tiles, const uint8_t *ref, npk_error *err);
void npk_weights_release(npk_weights *weights); /* a zeroed struct is allowed */

/* Refuses a matrix with unfit rows, whose exact sums are not defined. */
npk_status npk_weights_require_fit(const npk_weights *weights, npk_error *err);

typedef struct {
    const uint8_t *tiles; /* the leftmost */
    uint32_t row;         /* the first of 32 */
} npk_tile_band;

/* Bands are numbered here in the order in which they are stored. */
npk_tile_band npk_weights_band(const npk_weights *weights, size_t index);

#endif
