#include "format/image_file.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/checksum.h"
#include "base/files.h"

/* A column of the widest released matrix, 5120 by 17408, has 1360. */
enum { SLAB_TILES = 1536 };

npk_status npk_image_ref_path(npk_path *ref, const char *path, npk_error *err)
{
    const char *name = npk_path_file_name(path);
    const char *dot = strrchr(name, '.');
    size_t length = dot && dot != name ? (size_t)(dot - path) : strlen(path);
    return npk_path_printf(ref, err, "%.*s.ref", (int)length, path);
}

static npk_status read_ref(npk_image_file *image, const char *path, npk_error *err)
{
    npk_path ref;
    NPK_TRY(npk_image_ref_path(&ref, path, err));
    if (npk_os_kind(ref.text) == NPK_MISSING)
        return npk_refuse(err, "%s has no side table; expected %s, which holds its exponents", path,
                          ref.text);
    char *data;
    size_t size;
    NPK_TRY(npk_read_whole(ref.text, npk_image_ref_bytes(NPK_IMAGE_MAX_ROWS), &data, &size, err));
    image->ref = (uint8_t *)data;
    image->rows = (uint32_t)(size / 2);
    if (size % (2 * NPK_IMAGE_ROWS) != 1 || !image->rows)
        return npk_refuse(err, "%s has %zu bytes; expected 2 * N + 1, with N a multiple of %d",
                          ref.text, size, NPK_IMAGE_ROWS);
    if (image->ref[size - 1] > 1)
        return npk_refuse(err, "%s ends in the mode %u; expected 0 or 1", ref.text,
                          image->ref[size - 1]);
    return NPK_OK;
}

npk_status npk_image_file_open(npk_image_file *image, const char *path, const npk_layout *layout,
                               uint32_t rows, uint32_t cols, npk_error *err)
{
    *image = (npk_image_file){.layout = layout};
    NPK_TRY(npk_file_open(path, &image->file, err));
    NPK_TRY(read_ref(image, path, err));
    if (rows && rows != image->rows)
        return npk_refuse(err, "%s: its .ref file is for N = %u; expected N = %u", path,
                          image->rows, rows);

    uint64_t size = npk_file_size(image->file);
    uint64_t strip = npk_image_bytes(layout, image->rows, NPK_T2_COLS);
    if (cols && (size % strip || size / strip * NPK_T2_COLS != cols))
        return npk_refuse(err,
                          "%s has %" PRIu64 " bytes; expected %" PRIu64 " for %s of N = %u, K = %u",
                          path, size, strip * npk_t2_tiles(cols), layout->name, image->rows, cols);
    if (!size || size % strip)
        return npk_refuse(err,
                          "%s has %" PRIu64 " bytes; expected a multiple of %" PRIu64
                          " for %s of N = %u. It is cut short, or in another layout",
                          path, size, strip, layout->name, image->rows);
    npk_status status = npk_image_check_shape(image->rows, size / strip * NPK_T2_COLS, err);
    if (status != NPK_OK)
        npk_error_prefix(err, "%s", path);
    image->cols = (uint32_t)(size / strip * NPK_T2_COLS);
    return status;
}

void npk_image_file_close(npk_image_file *image)
{
    npk_file_close(image->file);
    free(image->ref);
    *image = (npk_image_file){0};
}

static uint32_t slab_depth(uint32_t rows, uint32_t cols)
{
    uint32_t affordable = SLAB_TILES / (NPK_IMAGE_COLUMN_CORES * (cols / NPK_T2_COLS));
    return NPK_MAX(1, NPK_MIN(affordable, rows / NPK_IMAGE_ROWS));
}

static uint32_t slabs_in_a_column(uint32_t rows, uint32_t cols)
{
    uint32_t count = NPK_DIV_UP(rows / NPK_IMAGE_ROWS, slab_depth(rows, cols));
    return NPK_MAX(count, 1);
}

uint32_t npk_slab_count(uint32_t rows, uint32_t cols)
{
    return NPK_IMAGE_COLUMNS * slabs_in_a_column(rows, cols);
}

npk_slab npk_slab_at(uint32_t rows, uint32_t cols, uint32_t index)
{
    uint32_t per_column = slabs_in_a_column(rows, cols);
    uint32_t depth = slab_depth(rows, cols), first = index % per_column * depth;
    return (npk_slab){index / per_column, first, NPK_MIN(depth, rows / NPK_IMAGE_ROWS - first)};
}

static uint32_t band_number(const npk_image_file *image, npk_slab slab, uint32_t i)
{
    uint32_t core = slab.column * NPK_IMAGE_COLUMN_CORES + i / slab.count;
    return core * (image->rows / NPK_IMAGE_ROWS) + slab.first + i % slab.count;
}

npk_image_band npk_slab_band(const npk_image_file *image, npk_slab slab, uint8_t *buffer,
                             uint32_t i)
{
    size_t tile_bytes = image->layout->tile_bytes;
    uint32_t first_row = band_number(image, slab, i) * NPK_T2_ROWS;
    return (npk_image_band){
        .layout = image->layout,
        .tiles = buffer + (i % slab.count * NPK_IMAGE_COLUMN_CORES + i / slab.count) * tile_bytes,
        .stride = npk_slab_bands(slab) * tile_bytes,
        .e_ref = image->ref + first_row * sizeof(int16_t),
        .cols = image->cols,
        .first_row = first_row,
    };
}

/* A slab lies in the file as `count` runs of `size` bytes, `step` apart. */
typedef struct {
    uint64_t offset, step;
    size_t size, count;
} runs;

static runs runs_of(const npk_image_file *image, npk_slab slab)
{
    size_t tile_bytes = image->layout->tile_bytes;
    runs r = {
        .offset = npk_image_tile(image->rows, image->cols, band_number(image, slab, 0), 0),
        .step = npk_image_bytes(image->layout, image->rows, NPK_T2_COLS) / NPK_IMAGE_COLUMNS,
        .size = npk_slab_bands(slab) * tile_bytes,
        .count = image->cols / NPK_T2_COLS,
    };
    r.offset *= tile_bytes;
    return r.size == r.step ? (runs){r.offset, 0, r.size * r.count, 1} : r;
}

npk_status npk_slab_read(const npk_image_file *image, npk_slab slab, uint8_t *buffer,
                         npk_error *err)
{
    runs r = runs_of(image, slab);
    for (size_t i = 0; i < r.count; i++)
        NPK_TRY(
            npk_file_read(image->file, r.offset + i * r.step, buffer + i * r.size, r.size, err));
    return NPK_OK;
}

npk_status npk_slab_write(const npk_image_file *image, npk_slab slab, const uint8_t *buffer,
                          npk_error *err)
{
    runs r = runs_of(image, slab);
    for (size_t i = 0; i < r.count; i++)
        NPK_TRY(
            npk_file_write(image->file, r.offset + i * r.step, buffer + i * r.size, r.size, err));
    return NPK_OK;
}

uint64_t npk_slab_checksum(npk_cpu cpu, const npk_image_file *image, npk_slab slab,
                           const uint8_t *buffer)
{
    size_t piece = (size_t)NPK_IMAGE_COLUMN_CORES * image->layout->tile_bytes;
    runs r = runs_of(image, slab);
    uint64_t sum = 0;
    for (size_t i = 0; i < r.count; i++)
        sum +=
            npk_checksum(cpu, buffer + i * r.size, r.size, piece, (r.offset + i * r.step) / piece);
    return sum;
}
