/* The layouts, and where each keeps a weight. */
#include <inttypes.h>

#include "base/text.h"
#include "codec/image.h"

const npk_layout npk_layouts[NPK_LAYOUTS] = {
    {.id = NPK_T2S1,
     .name = "t2s1",
     .tile_bytes = NPK_T2_TILE_BYTES,
     .code_bytes = NPK_T2_CODE_BYTES,
     .version = 5,
     .extension = ".t2s"},
    {.id = NPK_T2S2,
     .name = "t2s2",
     .tile_bytes = NPK_T2_TILE_BYTES,
     .code_bytes = NPK_T2_CODE_BYTES,
     .version = 6,
     .extension = ".t2s"},
    {.id = NPK_PB16I,
     .name = "pb16i",
     .tile_bytes = NPK_PB16I_TILE_BYTES,
     .code_bytes = NPK_PB16I_CODE_BYTES,
     .version = 4,
     .extension = ".pb16i"},
};

const npk_layout *npk_layout_named(const char *name)
{
    for (size_t i = 0; i < NPK_LAYOUTS; i++)
        if (npk_equal(npk_layouts[i].name, name))
            return &npk_layouts[i];
    return NULL;
}

npk_status npk_layout_choose(const char *name, const npk_layout **layout, npk_error *err)
{
    *layout = name ? npk_layout_named(name) : &npk_layouts[NPK_T2S2];
    if (!*layout)
        return npk_fail(err, NPK_ERR_USAGE, "no layout '%s'; expected t2s2, t2s1 or pb16i", name);
    return NPK_OK;
}

npk_status npk_image_check_shape(uint64_t rows, uint64_t cols, npk_error *err)
{
    if (!rows || !cols || rows % NPK_IMAGE_ROWS || cols % NPK_T2_COLS)
        return npk_refuse(err,
                          "N = %" PRIu64 ", K = %" PRIu64 " has no image geometry; expected N a "
                          "multiple of %d and K a multiple of %d",
                          rows, cols, NPK_IMAGE_ROWS, NPK_T2_COLS);
    if (rows > NPK_IMAGE_MAX_ROWS || cols > NPK_IMAGE_MAX_COLS)
        return npk_refuse(err,
                          "N = %" PRIu64 ", K = %" PRIu64 " is too large for an image; the limits "
                          "are %d and %d",
                          rows, cols, NPK_IMAGE_MAX_ROWS, NPK_IMAGE_MAX_COLS);
    return NPK_OK;
}

/* An image's tile is cut into blocks of 16 by 16: block (nb, kb) holds weight (nn, kk). */
npk_position npk_image_locate(const npk_layout *layout, uint32_t rows, uint32_t cols, uint32_t n,
                              uint32_t k)
{
    uint32_t row = n % NPK_T2_ROWS, col = k % NPK_T2_COLS;
    uint32_t nb = row / 16, nn = row % 16, kb = col / 16, kk = col % 16;
    npk_position at = {.bits = 2};
    if (!layout) {
        at.code_offset = npk_t2_code_offset(row, col);
        at.shift = 2 * (col % 4);
        at.scale_offset = npk_t2_scale_offset(row, col / NPK_T2_GROUP);
    } else if (layout->id == NPK_PB16I) {
        at.code_offset = (kb * 2 + nb) * 128 + kk * 8 + nn / 2;
        at.bits = 4;
        at.shift = 4 * (nn % 2);
        at.scale_offset = NPK_PB16I_CODE_BYTES + 2 * ((nb * 8 + col / 32) * 16 + nn);
    } else {
        bool v1 = layout->id == NPK_T2S1;
        at.code_offset = (nb * 16 + kb) * 64 + (v1 ? kk * 4 + nn / 4 : kk % 8 * 8 + nn / 2);
        at.shift = 2 * (v1 ? nn % 4 : kk / 8 * 2 + nn % 2);
        at.scale_offset = NPK_T2_CODE_BYTES + 2 * ((nb * 2 + col / NPK_T2_GROUP) * 16 + nn);
    }
    at.tile = layout ? npk_image_tile(rows, cols, n / NPK_T2_ROWS, k / NPK_T2_COLS)
                     : (uint64_t)(n / NPK_T2_ROWS) * npk_t2_tiles(cols) + k / NPK_T2_COLS;
    uint64_t start = at.tile * (layout ? layout->tile_bytes : NPK_T2_TILE_BYTES);
    at.code_offset += start;
    at.scale_offset += start;
    return at;
}

npk_image_band npk_image_band_of(const npk_layout *layout, uint8_t *image, uint8_t *ref,
                                 uint32_t rows, uint32_t cols, uint32_t band)
{
    size_t strip_tiles = rows / NPK_T2_ROWS / NPK_IMAGE_COLUMNS;
    return (npk_image_band){
        .layout = layout,
        .tiles = image + npk_image_tile(rows, cols, band, 0) * layout->tile_bytes,
        .stride = strip_tiles * layout->tile_bytes,
        .e_ref = ref + (size_t)band * NPK_T2_ROWS * sizeof(int16_t),
        .cols = cols,
        .first_row = band * NPK_T2_ROWS,
    };
}
