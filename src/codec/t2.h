/* t2: the hub of the ternary formats, and the form in which containers keep them.
 *
 *     w[n][k] = code * d[n][k / 128]          code is -1, 0 or +1; d is an fp16
 *
 * A tile is 32 rows by 256 columns:  | 32 rows of 64 code bytes | 32 rows of 2 scales |
 * A byte has four 2-bit lanes, lowest first, each holding code + 1. Lane value 3 is reserved.
 * A band is the tiles of 32 rows from left to right, and a matrix is its bands from the top. */
#ifndef NPK_CODEC_T2_H
#define NPK_CODEC_T2_H

#include "base/bytes.h"
#include "base/cpu.h"
#include "codec/groups.h"

enum {
    NPK_T2_ROWS = 32,
    NPK_T2_COLS = 256,
    NPK_T2_GROUP = 128, /* weights that share a scale */
    NPK_T2_GROUP_BYTES = 32,
    NPK_T2_ROW_BYTES = 64,
    NPK_T2_CODE_BYTES = 2048,
    NPK_T2_TILE_BYTES = 2176,
    NPK_T2_ZEROS = 0x55, /* four codes 0 */
    NPK_T2_RESERVED = 3
};

/* The tiles in a band, and its size. */
static inline uint32_t npk_t2_tiles(uint32_t cols)
{
    return cols / NPK_T2_COLS + (cols % NPK_T2_COLS != 0);
}

static inline size_t npk_t2_band_bytes(uint32_t cols)
{
    return (size_t)npk_t2_tiles(cols) * NPK_T2_TILE_BYTES;
}

/* Offsets in a band, for a `row` below 32. The code is in lane col % 4. */
static inline size_t npk_t2_code_offset(uint32_t row, uint32_t col)
{
    return (size_t)(col / NPK_T2_COLS) * NPK_T2_TILE_BYTES + (size_t)row * NPK_T2_ROW_BYTES +
           col % NPK_T2_COLS / 4;
}

static inline size_t npk_t2_scale_offset(uint32_t row, uint32_t group)
{
    return (size_t)(group / 2) * NPK_T2_TILE_BYTES + NPK_T2_CODE_BYTES + (size_t)row * 4 +
           (size_t)(group % 2) * 2;
}

/* code + 1, or NPK_T2_RESERVED. */
static inline unsigned npk_t2_lane(const uint8_t *band, uint32_t row, uint32_t col)
{
    return (band[npk_t2_code_offset(row, col)] >> 2 * (col % 4)) & 3u;
}

/* A reserved lane reads as 0. */
static inline int npk_t2_code(const uint8_t *band, uint32_t row, uint32_t col)
{
    unsigned lane = npk_t2_lane(band, row, col);
    return lane == NPK_T2_RESERVED ? 0 : (int)lane - 1;
}

static inline void npk_t2_set_code(uint8_t *band, uint32_t row, uint32_t col, int code)
{
    uint8_t *byte = band + npk_t2_code_offset(row, col);
    unsigned shift = 2 * (col % 4);
    *byte = (uint8_t)((*byte & ~(3u << shift)) | (unsigned)(code + 1) << shift);
}

/* fp16 bits. */
static inline uint16_t npk_t2_scale(const uint8_t *band, uint32_t row, uint32_t group)
{
    return npk_load_u16(band + npk_t2_scale_offset(row, group));
}

static inline void npk_t2_set_scale(uint8_t *band, uint32_t row, uint32_t group, uint16_t scale)
{
    npk_store_u16(band + npk_t2_scale_offset(row, group), scale);
}

/* Makes a whole band padding: codes 0 under scales +0. */
void npk_t2_fill_padding(uint8_t *band, uint32_t cols);

/* Whether all that lies outside the band's first `rows` by `cols` is padding. */
bool npk_t2_padding_is_clean(const uint8_t *band, uint32_t rows, uint32_t cols);

/* Reserved lanes in `size` code bytes, a multiple of 32, and in whole t2 or t2s tiles. */
uint64_t npk_t2_count_reserved_bytes(npk_cpu cpu, const uint8_t *codes, size_t size);
uint64_t npk_t2_count_reserved(npk_cpu cpu, const uint8_t *tiles, size_t count);

/* Refuse a reserved code, or a NaN or infinite scale, in rows [first, first + count) of a band.
 * The message calls row `first` "row `label`". */
npk_status npk_t2_check_codes(npk_cpu cpu, const uint8_t *band, uint32_t first, uint32_t count,
                              uint32_t cols, uint32_t label, npk_error *err);
npk_status npk_t2_check_scales(const uint8_t *band, uint32_t first, uint32_t count, uint32_t cols,
                               uint32_t label, npk_error *err);

/* Rows [first, first + count) of a band as float [count][cols]; cols is a multiple of 128. */
void npk_t2_to_floats(npk_cpu cpu, const uint8_t *band, uint32_t first, uint32_t count,
                      uint32_t cols, float *out);

/* out->rows rows from `first` as NPK_CODES_U4: code + 1, scale d and zero -d. */
void npk_t2_to_groups(npk_cpu cpu, const uint8_t *band, uint32_t first, const npk_groups *out);

/* Copies one group of 128 columns, all 32 rows, between two bands. */
void npk_t2_copy_group(uint8_t *to, uint32_t to_group, const uint8_t *from, uint32_t from_group);

#endif
