#include "format/had1.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "base/files.h"

enum { MAX_FILE_BYTES = 32 << 20 };

static const uint8_t magic[4] = {'H', 'A', 'D', '1'};

static size_t header_bytes(size_t count)
{
    return 8 + 8 * count;
}

static npk_status new_table(npk_arena *arena, size_t count, npk_had1 **table, npk_error *err)
{
    if (count < 1 || count > NPK_HAD1_MAX_VECTORS)
        return npk_refuse(err, "the sign table has %zu vectors; expected 1 to %d", count,
                          NPK_HAD1_MAX_VECTORS);
    *table = npk_arena_alloc(arena, 1, sizeof **table);
    return *table ? NPK_OK : npk_no_memory(err);
}

/* `values` are float32 at any alignment, or NULL for all +1. */
static npk_status add_vector(npk_had1 *table, npk_arena *arena, uint32_t width, const void *values,
                             npk_error *err)
{
    if (width < 1 || width > NPK_HAD1_MAX_WIDTH)
        return npk_refuse(err, "a sign vector is %u wide; expected 1 to %d", width,
                          NPK_HAD1_MAX_WIDTH);
    if (npk_had1_find(table, width))
        return npk_refuse(err, "two sign vectors are %u wide; expected one for each width", width);
    float *signs = npk_arena_alloc(arena, width, sizeof *signs);
    if (!signs)
        return npk_no_memory(err);
    for (size_t i = 0; i < width; i++) {
        signs[i] = values ? npk_load_f32((const uint8_t *)values + 4 * i) : 1;
        if (signs[i] != 1 && signs[i] != -1)
            return npk_refuse(err, "sign %zu of the vector of width %u is %.9g; expected +1 or -1",
                              i, width, signs[i]);
    }
    table->widths[table->count] = width;
    table->signs[table->count++] = signs;
    return NPK_OK;
}

npk_status npk_had1_build(npk_arena *arena, const uint32_t *widths, size_t count,
                          const float *values, size_t value_count, const npk_had1 **table,
                          npk_error *err)
{
    npk_had1 *built;
    NPK_TRY(new_table(arena, count, &built, err));
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += widths[i];
    if (values && total != value_count)
        return npk_refuse(err, "the sign table has %zu values; its widths add up to %zu",
                          value_count, total);
    for (size_t i = 0, at = 0; i < count; at += widths[i++])
        NPK_TRY(add_vector(built, arena, widths[i], values ? values + at : NULL, err));
    *table = built;
    return NPK_OK;
}

npk_status npk_had1_parse(npk_arena *arena, const void *data, size_t size, const npk_had1 **table,
                          npk_error *err)
{
    const uint8_t *bytes = data;
    if (size < header_bytes(0) || memcmp(bytes, magic, sizeof magic) != 0)
        return npk_refuse(err, "not a sign table: expected 'HAD1' and a count at its start");
    size_t count = npk_load_u32(bytes + 4);
    npk_had1 *parsed;
    NPK_TRY(new_table(arena, count, &parsed, err));
    if (size < header_bytes(count) || size % sizeof(float))
        return npk_refuse(err, "the sign table has %zu bytes; expected %zu and then whole floats",
                          size, header_bytes(count));
    size_t floats = (size - header_bytes(count)) / sizeof(float);
    for (size_t i = 0; i < count; i++) {
        uint32_t width = npk_load_u32(bytes + header_bytes(i));
        size_t offset = npk_load_u32(bytes + header_bytes(i) + 4);
        if (!npk_fits(offset, width, floats))
            return npk_refuse(err,
                              "the sign vector of width %u starts at value %zu, but the table "
                              "ends after %zu values",
                              width, offset, floats);
        NPK_TRY(add_vector(parsed, arena, width, bytes + header_bytes(count) + 4 * offset, err));
    }
    *table = parsed;
    return NPK_OK;
}

npk_status npk_had1_load(npk_arena *arena, const char *path, const npk_had1 **table, npk_error *err)
{
    char *data;
    size_t size;
    NPK_TRY(npk_read_whole(path, MAX_FILE_BYTES, &data, &size, err));
    npk_status status = npk_had1_parse(arena, data, size, table, err);
    if (status != NPK_OK)
        npk_error_prefix(err, "%s", path);
    free(data);
    return status;
}

const float *npk_had1_find(const npk_had1 *table, uint32_t width)
{
    for (size_t i = 0; i < table->count; i++)
        if (table->widths[i] == width)
            return table->signs[i];
    return NULL;
}

size_t npk_had1_size(const npk_had1 *table)
{
    size_t size = header_bytes(table->count);
    for (size_t i = 0; i < table->count; i++)
        size += table->widths[i] * sizeof(float);
    return size;
}

void npk_had1_serialise(const npk_had1 *table, uint8_t *out)
{
    memcpy(out, magic, sizeof magic);
    npk_store_u32(out + 4, table->count);
    uint8_t *signs = out + header_bytes(table->count);
    for (uint32_t i = 0, offset = 0; i < table->count; offset += table->widths[i++]) {
        npk_store_u32(out + header_bytes(i), table->widths[i]);
        npk_store_u32(out + header_bytes(i) + 4, offset);
        memcpy(signs + offset * sizeof(float), table->signs[i], table->widths[i] * sizeof(float));
    }
}

npk_status npk_had1_save(const npk_had1 *table, const char *path, npk_error *err)
{
    uint8_t *bytes = malloc(npk_had1_size(table));
    if (!bytes)
        return npk_no_memory(err);
    npk_had1_serialise(table, bytes);
    npk_status status = npk_write_whole(path, bytes, npk_had1_size(table), err);
    free(bytes);
    return status;
}
