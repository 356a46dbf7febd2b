/* numpy's file of one array:
 *
 *     "\x93NUMPY" | u8 major | u8 minor | L: u16 in version 1, u32 in 2 and 3 | L bytes | items
 *
 * The L bytes are a Python dict: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "format/bare/array.h"

enum { VERSION_AT = 6, LENGTH_AT = 8, LONGEST_DICT = 10000 /* as numpy's own reader has it */ };

typedef struct {
    const char *at; /* ends in NUL */
    char descr[16];
    bool structured, fortran, has_order, has_shape;
    uint64_t rows, cols;
    unsigned long_axes; /* of those that make up `rows`, how many are not 1 */
} dict;

static void skip_space(dict *d)
{
    d->at += strspn(d->at, " \t\r\n");
}

static bool take(dict *d, const char *token)
{
    skip_space(d);
    bool found = npk_starts_with(d->at, token);
    d->at += found ? strlen(token) : 0;
    return found;
}

static bool take_string(dict *d, char text[16])
{
    if (!take(d, "'") && !take(d, "\""))
        return false;
    const char *end = strchr(d->at, d->at[-1]);
    if (!end || end - d->at > 15)
        return false;
    snprintf(text, 16, "%.*s", (int)(end - d->at), d->at);
    d->at = end + 1;
    return true;
}

static bool take_shape(dict *d)
{
    d->rows = d->cols = 1;
    d->long_axes = 0;
    d->has_shape = take(d, "(");
    while (d->has_shape && !take(d, ")")) {
        d->long_axes += d->cols != 1;
        if (*d->at < '0' || *d->at > '9' || !npk_mul(d->rows, d->cols, &d->rows))
            return false;
        char *end;
        d->cols = strtoull(d->at, &end, 10);
        d->at = end + (*end == 'L'); /* from Python 2 */
        if (!take(d, ",") && *d->at != ')')
            return false;
    }
    return d->has_shape;
}

static bool take_value(dict *d, const char *key)
{
    if (npk_equal(key, "shape"))
        return take_shape(d);
    if (npk_equal(key, "descr")) {
        d->structured = take(d, "[");
        return !d->structured && take_string(d, d->descr);
    }
    d->fortran = take(d, "True");
    d->has_order = npk_equal(key, "fortran_order") && (d->fortran || take(d, "False"));
    return d->has_order;
}

static bool take_dict(dict *d)
{
    if (!take(d, "{"))
        return false;
    while (!take(d, "}")) {
        char key[16];
        if (!take_string(d, key) || !take(d, ":") || !take_value(d, key) ||
            (!take(d, ",") && *d->at != '}'))
            return false;
    }
    skip_space(d);
    return !*d->at && *d->descr && d->has_order && d->has_shape;
}

/* `descr` is a byte order, a kind and a size. ml_dtypes saves its bfloat16 as V2. */
static npk_status choose_item(npk_array *array, const char *descr, npk_error *err)
{
    const char *path = npk_file_path(array->file);
    const char *type = descr + (strchr("<>|=", *descr) != NULL);
    array->big_endian = *descr == '>';
    for (array->item = 0; array->item < NPK_ITEMS; array->item++) {
        const npk_item_type *known = &npk_item_types[array->item];
        if (npk_equal(type, (char[]){known->kind, (char)('0' + known->bytes), 0}))
            return NPK_OK;
    }
    if (npk_equal(type, "u2"))
        return npk_refuse(err,
                          "%s holds uint16, which may be numbers or the bits of bf16; save "
                          "array.astype('f4') for the one, or array.view('V2') for the other",
                          path);
    return npk_refuse(err,
                      "%s has the dtype '%s'; expected integers or floats of up to 64 bits, as "
                      "from array.astype('f4')",
                      path, descr);
}

static npk_status read_dict(npk_array *array, char text[LONGEST_DICT + 1], npk_error *err)
{
    const char *path = npk_file_path(array->file);
    uint64_t size = npk_file_size(array->file);
    uint8_t head[LENGTH_AT + 4];
    if (size < sizeof head)
        return npk_refuse(err, "%s ends inside its .npy header", path);
    NPK_TRY(npk_file_read(array->file, 0, head, sizeof head, err));
    unsigned major = head[VERSION_AT];
    if (major < 1 || major > 3)
        return npk_refuse(err, "%s is .npy version %u; expected 1 to 3", path, major);
    size_t start = LENGTH_AT + (major == 1 ? 2 : 4);
    uint32_t length = major == 1 ? npk_load_u16(head + LENGTH_AT) : npk_load_u32(head + LENGTH_AT);
    if (length > LONGEST_DICT)
        return npk_refuse(err, "%s has a .npy header of %u bytes; expected at most %d", path,
                          length, LONGEST_DICT);
    if (!npk_fits(start, length, size))
        return npk_refuse(err, "%s ends inside its .npy header", path);
    text[length] = 0;
    array->offset = start + length;
    array->size = size - array->offset;
    return npk_file_read(array->file, start, text, length, err);
}

npk_status npk_npy_parse(npk_array *array, npk_error *err)
{
    const char *path = npk_file_path(array->file);
    char text[LONGEST_DICT + 1];
    NPK_TRY(read_dict(array, text, err));
    dict d = {.at = text};
    if (!take_dict(&d))
        return d.structured
                   ? npk_refuse(err, "%s holds records; save one of their fields", path)
                   : npk_refuse(err,
                                "%s has a damaged .npy header, at its character %td; expected a "
                                "dict of descr, fortran_order and shape",
                                path, d.at - text);
    NPK_TRY(choose_item(array, d.descr, err));
    if (d.fortran && d.long_axes > 1)
        return npk_refuse(err,
                          "%s has over two dimensions in Fortran order; save "
                          "numpy.ascontiguousarray(array)",
                          path);
    if (!d.rows || !d.cols)
        return npk_refuse(err, "%s holds an empty array", path);
    const npk_item_type *type = &npk_item_types[array->item];
    uint64_t size;
    if (!npk_mul(d.rows, d.cols, &size) || !npk_mul(size, type->bytes, &size) ||
        size != array->size)
        return npk_refuse(err,
                          "%s has %" PRIu64 " bytes after its header; expected %s [%" PRIu64
                          "][%" PRIu64 "]. It is cut short, or holds more than one array",
                          path, array->size, type->name, d.rows, d.cols);
    array->is_npy = true;
    array->rows = d.rows;
    array->cols = d.cols;
    array->by_columns = d.fortran;
    return NPK_OK;
}

void npk_npy_header(char header[NPK_NPY_HEADER_BYTES], npk_item item, uint64_t rows, uint64_t cols)
{
    const npk_item_type *type = &npk_item_types[item];
    const size_t start = LENGTH_AT + 2, length = NPK_NPY_HEADER_BYTES - start;
    memcpy(header, NPK_NPY_MAGIC "\1", LENGTH_AT); /* with the NUL, version 1.0 */
    npk_store_u16(header + LENGTH_AT, (uint16_t)length);
    size_t used = (size_t)snprintf(
        header + start, length,
        "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (%" PRIu64 ", %" PRIu64 "), }",
        type->bytes == 1 ? '|' : '<', type->kind, type->bytes, rows, cols);
    memset(header + start + used, ' ', length - used);
    header[NPK_NPY_HEADER_BYTES - 1] = '\n';
}
