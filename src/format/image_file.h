/* An image on disk with its side table, and the slabs in which it is read and written. */
#ifndef NPK_FORMAT_IMAGE_FILE_H
#define NPK_FORMAT_IMAGE_FILE_H

#include "base/os.h"
#include "codec/image.h"

typedef struct {
    const npk_layout *layout;
    npk_file *file; /* the tiles */
    uint8_t *ref;   /* the side table's bytes, aligned for int16 */
    uint32_t rows, cols;
} npk_image_file;

/* `path` with its extension changed to ".ref". */
npk_status npk_image_ref_path(npk_path *ref, const char *path, npk_error *err);

/* Opens an image and reads its side table; the two sizes give the shape. A `rows` or `cols` that
 * is not 0 must agree with it. Call npk_image_file_close whatever this returns. */
npk_status npk_image_file_open(npk_image_file *image, const char *path, const npk_layout *layout,
                               uint32_t rows, uint32_t cols, npk_error *err);
void npk_image_file_close(npk_image_file *image);

static inline bool npk_image_file_mode(const npk_image_file *image)
{
    return image->ref[npk_image_ref_bytes(image->rows) - 1];
}

/* Whole rows of an image that can be moved in long runs: the same bands of the four cores in one
 * column. All of a column, the usual case, is a single run. The cut depends on the shape alone. */
typedef struct {
    uint32_t column;
    uint32_t first, count; /* among each core's bands */
} npk_slab;

uint32_t npk_slab_count(uint32_t rows, uint32_t cols);
npk_slab npk_slab_at(uint32_t rows, uint32_t cols, uint32_t index); /* the first is the largest */

static inline uint32_t npk_slab_bands(npk_slab slab)
{
    return slab.count * NPK_IMAGE_COLUMN_CORES;
}

static inline size_t npk_slab_bytes(const npk_layout *layout, uint32_t cols, npk_slab slab)
{
    return (size_t)npk_slab_bands(slab) * (cols / NPK_T2_COLS) * layout->tile_bytes;
}

/* The slab's band `i`, counted from the top, in a buffer of npk_slab_bytes(). */
npk_image_band npk_slab_band(const npk_image_file *image, npk_slab slab, uint8_t *buffer,
                             uint32_t i);

npk_status npk_slab_read(const npk_image_file *image, npk_slab slab, uint8_t *buffer,
                         npk_error *err);
npk_status npk_slab_write(const npk_image_file *image, npk_slab slab, const uint8_t *buffer,
                          npk_error *err);

/* What a slab adds to its image's checksum, whose pieces are four tiles long. */
uint64_t npk_slab_checksum(npk_cpu cpu, const npk_image_file *image, npk_slab slab,
                           const uint8_t *buffer);

#endif
