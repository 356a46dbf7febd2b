/* Images: a matrix in the order in which the NPU's 32 cores stream it.
 *
 *     w[n][k] = code * multiplier[n][k / 128] * 2^e_ref[n]
 *
 * The cores stand in 8 columns of 4 and each owns N / 32 neighbouring rows, T = N / 1024 bands.
 * Tiles of 32 rows by 256 k run over [column][k / 256][band of the core][core in the column].
 * The side table, a ".ref" file, is e_ref as int16 [N] and then one byte, the mode. */
#ifndef NPK_CODEC_IMAGE_H
#define NPK_CODEC_IMAGE_H

#include "codec/t2.h"

enum {
    NPK_IMAGE_COLUMNS = 8,
    NPK_IMAGE_COLUMN_CORES = 4,
    NPK_IMAGE_CORES = 32,
    NPK_IMAGE_ROWS = 1024, /* N is a multiple of this, and K of NPK_T2_COLS */
    NPK_IMAGE_MAX_ROWS = 1 << 24,
    NPK_IMAGE_MAX_COLS = 1 << 18,
    NPK_PB16I_CODE_BYTES = 4096,
    NPK_PB16I_TILE_BYTES = 4608,
    NPK_MODE_1_SUM = 132105 /* a row's sum of |multiplier| from which S may pass int32 */
};

typedef enum { NPK_T2S1, NPK_T2S2, NPK_PB16I, NPK_LAYOUTS } npk_layout_id;

typedef struct {
    npk_layout_id id;
    const char *name;      /* "t2s2": on the command line, and the images' folder */
    const char *extension; /* ".t2s" */
    uint32_t tile_bytes, code_bytes;
    int version; /* as the engine numbers them */
} npk_layout;

extern const npk_layout npk_layouts[NPK_LAYOUTS];

const npk_layout *npk_layout_named(const char *name); /* or NULL */

/* NULL means the default, t2s2. An unknown name is wrong usage. */
npk_status npk_layout_choose(const char *name, const npk_layout **layout, npk_error *err);

/* Refuses a shape that has no tile order. */
npk_status npk_image_check_shape(uint64_t rows, uint64_t cols, npk_error *err);

static inline uint64_t npk_image_bytes(const npk_layout *layout, uint32_t rows, uint32_t cols)
{
    return (uint64_t)(rows / NPK_T2_ROWS) * (cols / NPK_T2_COLS) * layout->tile_bytes;
}

static inline size_t npk_image_ref_bytes(uint32_t rows)
{
    return 2 * (size_t)rows + 1;
}

/* The number of the tile that holds rows from 32 * band and columns from 256 * k_tile. */
static inline uint64_t npk_image_tile(uint32_t rows, uint32_t cols, uint32_t band, uint32_t k_tile)
{
    uint32_t per_core = rows / NPK_IMAGE_ROWS, core = band / per_core;
    uint64_t strip = (uint64_t)(core / NPK_IMAGE_COLUMN_CORES) * (cols / NPK_T2_COLS) + k_tile;
    return (strip * per_core + band % per_core) * NPK_IMAGE_COLUMN_CORES +
           core % NPK_IMAGE_COLUMN_CORES;
}

/* Where a weight lies. Offsets count from the start of the file. */
typedef struct {
    uint64_t tile, code_offset;
    unsigned shift, bits;  /* the field in that byte; its lane is shift / bits */
    uint64_t scale_offset; /* of its 16-bit multiplier, or of its scale in t2 */
} npk_position;

/* A NULL layout means t2. */
npk_position npk_image_locate(const npk_layout *layout, uint32_t rows, uint32_t cols, uint32_t n,
                              uint32_t k);

/* e_ref for each row of a t2 band, by rule A or else rule B. Returns a bit for each row that no
 * image can hold: its scales are too far apart, or not finite. */
uint32_t npk_image_exponents(const uint8_t *t2, uint32_t cols, int16_t e_ref[NPK_T2_ROWS]);

/* 32 rows of an image. */
typedef struct {
    const npk_layout *layout;
    uint8_t *tiles; /* the leftmost; decoding only reads them */
    size_t stride;  /* bytes from one to the next */
    uint8_t *e_ref; /* these rows' 64 bytes of the side table */
    uint32_t cols;
    uint32_t first_row; /* for messages */
} npk_image_band;

/* Band `band` of a whole image in memory. */
npk_image_band npk_image_band_of(const npk_layout *layout, uint8_t *image, uint8_t *ref,
                                 uint32_t rows, uint32_t cols, uint32_t band);

/* These three set *mode_1 if a row needs it, and never clear it. Refusals name the row. */

/* Refuses reserved codes, and scales that int16 multipliers cannot hold exactly. */
npk_status npk_image_encode_band(npk_cpu cpu, const uint8_t *t2, const npk_image_band *to,
                                 bool *mode_1, npk_error *err);

/* Refuses codes that are not ternary, and multipliers that are not one fp16 a group. */
npk_status npk_image_decode_band(npk_cpu cpu, const npk_image_band *from, uint8_t *t2, bool *mode_1,
                                 npk_error *err);

/* Keeps multipliers and e_ref as they are. Refuses what t2s cannot hold. */
npk_status npk_image_recode_band(npk_cpu cpu, const npk_image_band *from, const npk_image_band *to,
                                 bool *mode_1, npk_error *err);

/* One core's rows of a whole t2 matrix in memory, to their places in its image and side table.
 * The tiles are written past the cache, since a whole image does not fit in it. */
npk_status npk_image_encode_core(npk_cpu cpu, const npk_layout *layout, const uint8_t *t2,
                                 uint32_t rows, uint32_t cols, uint32_t core, uint8_t *image,
                                 uint8_t *ref, bool *mode_1, npk_error *err);

/* Every core's in turn, and the mode. */
npk_status npk_image_encode(npk_cpu cpu, const npk_layout *layout, const uint8_t *t2, uint32_t rows,
                            uint32_t cols, uint8_t *image, uint8_t *ref, npk_error *err);

#endif
