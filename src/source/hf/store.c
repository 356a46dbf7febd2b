/* The rows of a safetensors tensor. */
#include <string.h>

#include "base/checked.h"
#include "codec/floats.h"
#include "source/hf/source.h"

typedef struct {
    npk_store store;
    const npk_safetensors_entry *entry;
    npk_float_type type;
} float_store;

typedef struct {
    size_t row, rows, col, cols;
} rectangle;

/* Halves a rectangle until the items that it spans are few enough to read at once. */
static npk_status gather(const float_store *self, npk_reader *reader, rectangle r, char *out,
                         npk_error *err)
{
    const npk_safetensors_entry *e = self->entry;
    size_t item = npk_float_bytes(self->type), width = self->store.cols;
    uint64_t down = (r.rows - 1) * e->row_stride, across = (r.cols - 1) * e->col_stride;
    if (down + across > 4 * r.rows * r.cols + 1024) {
        size_t rows = down > across ? r.rows / 2 : 0, cols = rows ? 0 : r.cols / 2;
        NPK_TRY(gather(self, reader,
                       (rectangle){r.row + rows, r.rows - rows, r.col + cols, r.cols - cols},
                       out + (rows * width + cols) * item, err));
        return gather(self, reader,
                      (rectangle){r.row, rows ? rows : r.rows, r.col, cols ? cols : r.cols}, out,
                      err);
    }
    char *span = npk_buffer_reserve(&reader->decoded, (down + across + 1) * item);
    if (!span)
        return npk_no_memory(err);
    NPK_TRY(npk_file_read(e->file,
                          e->offset + (r.row * e->row_stride + r.col * e->col_stride) * item, span,
                          (down + across + 1) * item, err));
    for (size_t i = 0; i < r.rows; i++)
        for (size_t j = 0; j < r.cols; j++)
            memcpy(out + (i * width + j) * item,
                   span + (i * e->row_stride + j * e->col_stride) * item, item);
    return NPK_OK;
}

static npk_status read_floats(const npk_store *store, npk_reader *reader, uint32_t first,
                              uint32_t count, float *out, npk_error *err)
{
    const float_store *self = (const float_store *)store;
    size_t row_bytes = store->cols * npk_float_bytes(self->type);
    void *raw =
        self->type == NPK_FLOAT_F32 ? out : npk_buffer_reserve(&reader->raw, count * row_bytes);
    if (!raw)
        return npk_no_memory(err);
    const npk_safetensors_entry *e = self->entry;
    NPK_TRY(
        e->row_stride || e->col_stride
            ? gather(self, reader, (rectangle){first, count, 0, store->cols}, raw, err)
            : npk_file_read(e->file, e->offset + first * row_bytes, raw, count * row_bytes, err));
    npk_reader_digest(reader, raw, count, row_bytes);
    if (raw != out)
        npk_floats_widen(reader->cpu, self->type, raw, (size_t)count * store->cols, out);
    return NPK_OK;
}

npk_float_type npk_hf_float_type(const npk_store *store)
{
    return ((const float_store *)store)->type;
}

npk_status npk_hf_store(npk_arena *arena, const npk_safetensors_entry *entry,
                        const npk_store **store, npk_error *err)
{
    static const npk_store_ops ops = {.floats = read_floats};
    static const char *const dtypes[] = {
        [NPK_FLOAT_F32] = "F32", [NPK_FLOAT_F16] = "F16", [NPK_FLOAT_BF16] = "BF16"};
    size_t type = 0;
    while (type < NPK_COUNT(dtypes) && !npk_equal(entry->dtype, dtypes[type]))
        type++;
    if (type == NPK_COUNT(dtypes))
        return npk_refuse(err, "has the dtype %.32s; expected BF16, F16 or F32", entry->dtype);

    /* A convolution is [channels, 1, kernel], so all but the last size are rows. */
    uint64_t rows = 1, cols = entry->rank ? entry->shape[entry->rank - 1] : 1;
    bool fits = cols <= UINT32_MAX;
    for (uint32_t i = 0; i + 1 < entry->rank; i++)
        fits = fits && npk_mul(rows, entry->shape[i], &rows) && rows <= UINT32_MAX;
    if (!fits)
        return npk_refuse(err, "has more than 2^32 rows or columns");

    float_store *self = npk_arena_alloc(arena, 1, sizeof *self);
    if (!self)
        return npk_no_memory(err);
    *self = (float_store){
        .store = {&ops, npk_file_path(entry->file), entry->name, entry->dtype, (uint32_t)rows,
                  (uint32_t)cols, NPK_CODES_NONE},
        .entry = entry,
        .type = (npk_float_type)type,
    };
    *store = &self->store;
    return NPK_OK;
}

npk_status npk_hf_store_transposed(npk_arena *arena, const npk_safetensors_entry *entry,
                                   const npk_store **store, npk_error *err)
{
    npk_safetensors_entry *turned = npk_arena_alloc(arena, 1, sizeof *turned);
    if (!turned)
        return npk_no_memory(err);
    if (entry->rank != 2)
        return npk_refuse(err, "is not a matrix");
    bool is_view = entry->row_stride || entry->col_stride;
    *turned = *entry;
    turned->shape[0] = entry->shape[1];
    turned->shape[1] = entry->shape[0];
    turned->row_stride = is_view ? entry->col_stride : 1;
    turned->col_stride = is_view ? entry->row_stride : entry->shape[1];
    return npk_hf_store(arena, turned, store, err);
}
