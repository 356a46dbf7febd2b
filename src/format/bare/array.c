#include "format/bare/array.h"

#include "base/bytes.h"
#include "base/checked.h"
#include "base/files.h"
#include "base/half.h"
#include "format/foreign.h"

const npk_item_type npk_item_types[NPK_ITEMS] = {
    [NPK_ITEM_I8] = {"int8", 'i', 1},    [NPK_ITEM_I16] = {"int16", 'i', 2},
    [NPK_ITEM_I32] = {"int32", 'i', 4},  [NPK_ITEM_I64] = {"int64", 'i', 8},
    [NPK_ITEM_U8] = {"uint8", 'u', 1},   [NPK_ITEM_U32] = {"uint32", 'u', 4},
    [NPK_ITEM_U64] = {"uint64", 'u', 8}, [NPK_ITEM_BF16] = {"bf16", 'V', 2},
    [NPK_ITEM_F16] = {"f16", 'f', 2},    [NPK_ITEM_F32] = {"f32", 'f', 4},
    [NPK_ITEM_F64] = {"f64", 'f', 8},
};

npk_item npk_item_named(const char *name)
{
    npk_item item = 0;
    while (item < NPK_ITEMS && !npk_equal(name, npk_item_types[item].name))
        item++;
    return item;
}

double npk_item_value(npk_item item, const uint8_t *items, size_t index)
{
    const uint8_t *at = items + index * npk_item_types[item].bytes;
    float narrow;
    double wide;
    switch (item) {
    case NPK_ITEM_I8:
        return (int8_t)*at;
    case NPK_ITEM_I16:
        return npk_load_i16(at);
    case NPK_ITEM_I32:
        return (int32_t)npk_load_u32(at);
    case NPK_ITEM_I64:
        return (double)(int64_t)npk_load_u64(at);
    case NPK_ITEM_U8:
        return *at;
    case NPK_ITEM_U32:
        return npk_load_u32(at);
    case NPK_ITEM_U64:
        return (double)npk_load_u64(at);
    case NPK_ITEM_BF16:
        return npk_bf16_to_f32(npk_load_u16(at));
    case NPK_ITEM_F16:
        return npk_f16_to_f32(npk_load_u16(at));
    case NPK_ITEM_F32:
        memcpy(&narrow, at, sizeof narrow);
        return narrow;
    default:
        memcpy(&wide, at, sizeof wide);
        return wide;
    }
}

npk_status npk_array_open(npk_arena *arena, const char *path, npk_item item, npk_array *array,
                          npk_error *err)
{
    char head[sizeof NPK_NPY_MAGIC - 1] = {0};
    *array = (npk_array){.item = item};
    NPK_TRY(npk_file_open_in(arena, path, &array->file, err));
    array->size = npk_file_size(array->file);
    NPK_TRY(npk_file_read(array->file, 0, head, NPK_MIN(array->size, sizeof head), err));
    if (memcmp(head, NPK_NPY_MAGIC, sizeof head) == 0)
        return npk_npy_parse(array, err);
    bool named_npy = npk_has_extension(path, ".npy");
    if (memcmp(head, "PK\3\4", 4) == 0 && (named_npy || npk_has_extension(path, ".npz")))
        return npk_refuse(err, "%s is an archive of arrays; save the one with numpy.save", path);
    if (named_npy)
        return npk_refuse(err,
                          "%s does not start as a .npy file does; write it with numpy.save, or "
                          "give raw numbers another name",
                          path);
    return NPK_OK;
}

static void swap_bytes(uint8_t *items, size_t size, size_t item_bytes)
{
    for (uint8_t *item = items; item < items + size; item += item_bytes) {
        for (size_t low = 0, high = item_bytes - 1; low < high; low++, high--) {
            uint8_t byte = item[low];
            item[low] = item[high];
            item[high] = byte;
        }
    }
}

npk_status npk_array_read(const npk_array *array, uint64_t first, size_t count, npk_buffer *to,
                          npk_error *err)
{
    size_t bytes = npk_item_types[array->item].bytes, row_bytes = array->cols * bytes;
    uint8_t *rows = npk_buffer_reserve(to, count * (row_bytes + bytes));
    if (!rows)
        return npk_no_memory(err);
    uint8_t *column = rows + count * row_bytes;
    for (uint64_t col = 0; array->by_columns && col < array->cols; col++) {
        NPK_TRY(npk_file_read(array->file, array->offset + (col * array->rows + first) * bytes,
                              column, count * bytes, err));
        for (size_t row = 0; row < count; row++)
            memcpy(rows + row * row_bytes + col * bytes, column + row * bytes, bytes);
    }
    if (!array->by_columns)
        NPK_TRY(npk_file_read(array->file, array->offset + first * row_bytes, rows,
                              count * row_bytes, err));
    if (array->big_endian)
        swap_bytes(rows, count * row_bytes, bytes);
    return NPK_OK;
}

npk_status npk_array_begin(npk_output *out, const char *path, bool force, npk_item item,
                           uint64_t rows, uint64_t cols, uint64_t *offset, npk_error *err)
{
    char header[NPK_NPY_HEADER_BYTES];
    uint64_t size;
    *offset = npk_has_extension(path, ".npy") ? sizeof header : 0;
    if (!npk_mul(rows, cols * npk_item_types[item].bytes, &size) || !npk_add(size, *offset, &size))
        return npk_refuse(err, "%s would have more than 2^64 bytes", path);
    NPK_TRY(npk_output_begin_file(out, path, force, size, err));
    npk_npy_header(header, item, rows, cols);
    return npk_file_write(out->file, 0, header, *offset, err);
}
