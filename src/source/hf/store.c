/* The rows of a safetensors tensor. */
#include "base/checked.h"
#include "codec/floats.h"
#include "source/hf/source.h"

typedef struct {
    npk_store store;
    const npk_safetensors_entry *entry;
    npk_float_type type;
} float_store;

static npk_status read_floats(const npk_store *store, npk_reader *reader, uint32_t first,
                              uint32_t count, float *out, npk_error *err)
{
    const float_store *self = (const float_store *)store;
    size_t row_bytes = store->cols * npk_float_bytes(self->type);
    void *raw =
        self->type == NPK_FLOAT_F32 ? out : npk_buffer_reserve(&reader->raw, count * row_bytes);
    if (!raw)
        return npk_no_memory(err);
    NPK_TRY(npk_file_read(self->entry->file, self->entry->offset + first * row_bytes, raw,
                          count * row_bytes, err));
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
