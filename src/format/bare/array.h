/* A matrix of plain numbers in a file of its own: raw and little-endian, or numpy's .npy. */
#ifndef NPK_FORMAT_BARE_ARRAY_H
#define NPK_FORMAT_BARE_ARRAY_H

#include "base/output.h"

typedef enum {
    NPK_ITEM_I8,
    NPK_ITEM_I16,
    NPK_ITEM_I32,
    NPK_ITEM_I64,
    NPK_ITEM_U8,
    NPK_ITEM_U32,
    NPK_ITEM_U64,
    NPK_ITEM_BF16,
    NPK_ITEM_F16,
    NPK_ITEM_F32,
    NPK_ITEM_F64,
    NPK_ITEMS
} npk_item;

typedef struct {
    const char *name; /* "int8", "f32" */
    char kind;        /* as numpy has it: 'i', 'u', 'f', or 'V' for bf16 */
    size_t bytes;
} npk_item_type;

extern const npk_item_type npk_item_types[NPK_ITEMS];

npk_item npk_item_named(const char *name); /* or NPK_ITEMS */

/* Item `index` of little-endian `items`, which may have any alignment. */
double npk_item_value(npk_item item, const uint8_t *items, size_t index);

typedef struct {
    npk_file *file;
    bool is_npy;
    npk_item item;
    uint64_t offset, size; /* of the items, in bytes */

    /* Only a .npy file says. `cols` is its last length, and `rows` the product of the others. */
    uint64_t rows, cols;
    bool big_endian, by_columns;
} npk_array;

/* npy.c: fills in all but `file`, for a file that starts with NPK_NPY_MAGIC. The items are known to
 * fill the rest of it. */
#define NPK_NPY_MAGIC "\x93NUMPY"
npk_status npk_npy_parse(npk_array *array, npk_error *err);

/* npy.c: the header of an array [rows][cols] in C order. */
enum { NPK_NPY_HEADER_BYTES = 128 };
void npk_npy_header(char header[NPK_NPY_HEADER_BYTES], npk_item item, uint64_t rows, uint64_t cols);

/* Knows .npy by its bytes, and takes any other file for raw `item`, whose `rows` and `cols` are the
 * caller's to set. The file is closed with `arena`. */
npk_status npk_array_open(npk_arena *arena, const char *path, npk_item item, npk_array *array,
                          npk_error *err);

/* Rows [first, first + count) as little-endian items in C order. */
npk_status npk_array_read(const npk_array *array, uint64_t first, size_t count, npk_buffer *to,
                          npk_error *err);

/* Writes the header if `path` ends in .npy. Row 0 then belongs at *offset. */
npk_status npk_array_begin(npk_output *out, const char *path, bool force, npk_item item,
                           uint64_t rows, uint64_t cols, uint64_t *offset, npk_error *err);

#endif
