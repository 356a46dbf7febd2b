/* Reads a container's entries back as rows. */
#include <string.h>

#include "base/checked.h"
#include "base/half.h"
#include "codec/floats.h"
#include "codec/t2.h"
#include "q4nx/container.h"

static npk_status fetch(const npk_slot *slot, npk_buffer *buffer, uint64_t offset, size_t size,
                        const uint8_t **data, npk_error *err)
{
    uint8_t *bytes = npk_buffer_reserve(buffer, size);
    *data = bytes;
    if (!bytes)
        return npk_no_memory(err);
    return npk_file_read(slot->entry.file, slot->entry.offset + offset, bytes, size, err);
}

static npk_status read_t2(const npk_store *store, npk_reader *reader, uint32_t first,
                          uint32_t count, uint8_t *tiles, uint32_t tile_row, npk_error *err)
{
    const npk_slot *slot = ((const npk_slot_store *)store)->slot;
    uint64_t offset = npk_slot_offset(slot, first);
    size_t size = npk_t2_band_bytes(store->cols);
    if (count == NPK_T2_ROWS && store->cols % NPK_T2_COLS == 0) {
        NPK_TRY(npk_file_read(slot->entry.file, slot->entry.offset + offset, tiles, size, err));
    } else {
        const uint8_t *band;
        NPK_TRY(fetch(slot, &reader->raw, offset, size, &band, err));
        for (uint32_t r = 0; r < count; r++) {
            uint32_t from = first % NPK_T2_ROWS + r, to = tile_row + r;
            for (uint32_t k = 0, group = 0; k < store->cols; k += NPK_T2_GROUP, group++) {
                memcpy(tiles + npk_t2_code_offset(to, k), band + npk_t2_code_offset(from, k),
                       NPK_T2_GROUP_BYTES);
                npk_t2_set_scale(tiles, to, group, npk_t2_scale(band, from, group));
            }
        }
    }
    NPK_TRY(npk_t2_check_codes(reader->cpu, tiles, tile_row, count, store->cols, first, err));
    return npk_t2_check_scales(tiles, tile_row, count, store->cols, first, err);
}

static npk_status fetch_tiles(const npk_store *store, npk_reader *reader, uint32_t first,
                              npk_band *band, const uint8_t **chunks, npk_error *err)
{
    const npk_slot_store *from = (const npk_slot_store *)store;
    const npk_slot *slot = from->slot;
    *band = npk_slot_tiles(slot);
    return fetch(slot, &reader->raw,
                 npk_slot_offset(slot, npk_slot_stored_row(slot, from->part, first)),
                 slot->band_bytes - band->stride + slot->kind->width, chunks, err);
}

static npk_status read_chunk_groups(const npk_store *store, npk_reader *reader, uint32_t first,
                                    const npk_groups *out, npk_error *err)
{
    npk_band band;
    const uint8_t *chunks;
    NPK_TRY(fetch_tiles(store, reader, first, &band, &chunks, err));
    npk_band_to_groups(reader->cpu, &band, chunks, first % NPK_BAND_ROWS, out);
    return NPK_OK;
}

static npk_status read_chunk_floats(const npk_store *store, npk_reader *reader, uint32_t first,
                                    uint32_t count, float *out, npk_error *err)
{
    npk_band band;
    const uint8_t *chunks;
    NPK_TRY(fetch_tiles(store, reader, first, &band, &chunks, err));
    npk_band_to_floats(reader->cpu, &band, chunks, first % NPK_BAND_ROWS, count, store->cols, out);
    return NPK_OK;
}

static npk_status read_int8(const npk_store *store, npk_reader *reader, uint32_t first,
                            uint32_t count, float *out, npk_error *err)
{
    const npk_slot_store *from = (const npk_slot_store *)store;
    size_t weights = (size_t)count * store->cols, scale_bytes = sizeof(float);
    uint64_t start = (uint64_t)first * store->cols;
    const uint8_t *codes, *scales;
    NPK_TRY(fetch(from->slot, &reader->raw, start, weights, &codes, err));
    NPK_TRY(fetch(from->slot->scales, &reader->decoded, start / NPK_GROUP * scale_bytes,
                  weights / NPK_GROUP * scale_bytes, &scales, err));
    npk_int8_table_decode(reader->cpu, codes, scales, weights, out);
    return NPK_OK;
}

static npk_status read_rows(const npk_store *store, npk_reader *reader, uint32_t first,
                            uint32_t count, float *out, npk_error *err)
{
    const npk_slot *slot = ((const npk_slot_store *)store)->slot;
    npk_float_type type = slot->form == NPK_FORM_F32 ? NPK_FLOAT_F32 : NPK_FLOAT_BF16;
    size_t row_bytes = slot->stored_cols * npk_float_bytes(type);
    const uint8_t *rows;
    NPK_TRY(fetch(slot, &reader->raw, first * row_bytes, count * row_bytes, &rows, err));
    for (size_t r = 0; r < count; r++)
        npk_floats_widen(reader->cpu, type, rows + r * row_bytes, store->cols,
                         out + r * store->cols);
    return NPK_OK;
}

static npk_status read_arranged(const npk_store *store, npk_reader *reader, uint32_t first,
                                uint32_t count, float *out, npk_error *err)
{
    const npk_slot *slot = ((const npk_slot_store *)store)->slot;
    const uint8_t *band;
    NPK_TRY(fetch(slot, &reader->raw, npk_slot_offset(slot, first), slot->band_bytes, &band, err));
    size_t apart = npk_slot_index(slot, 0, 1);
    for (uint32_t r = first % slot->band_rows, end = r + count; r < end; r++) {
        for (uint32_t k = 0; k < store->cols; k += NPK_SLOT_RUN) {
            const uint8_t *run = band + 2 * npk_slot_index(slot, r, k);
            for (size_t i = 0, length = NPK_MIN(store->cols - k, NPK_SLOT_RUN); i < length; i++)
                *out++ = npk_bf16_to_f32(npk_load_u16(run + 2 * apart * i));
        }
    }
    return NPK_OK;
}

static const npk_store_ops ops_by_form[] = {
    [NPK_FORM_T2] = {.t2 = read_t2},
    [NPK_FORM_CHUNKS] = {.floats = read_chunk_floats, .groups = read_chunk_groups},
    [NPK_FORM_INT8] = {.floats = read_int8},
    [NPK_FORM_INT8_SCALES] = {0}, /* read along with its codes */
    [NPK_FORM_F32] = {.floats = read_rows},
    [NPK_FORM_ROWS] = {.floats = read_rows},
    [NPK_FORM_COLUMNS] = {.floats = read_arranged},
    [NPK_FORM_BLOCKS] = {.floats = read_arranged},
    [NPK_FORM_ROUTER] = {.floats = read_arranged},
};

npk_slot_store npk_slot_store_of(const npk_slot *slot, uint32_t part)
{
    bool tiled = npk_slot_is_tiled(slot);
    npk_store store = {
        .ops = &ops_by_form[slot->form],
        .path = npk_file_path(slot->entry.file),
        .name = slot->entry.name,
        .type = tiled ? npk_slot_kind_name(slot) : slot->entry.dtype,
        .rows = part ? slot->parts[part]->rows : slot->rows,
        .cols = part ? slot->parts[part]->cols : slot->cols,
        .codes = slot->kind ? slot->kind->codes
                 : tiled    ? NPK_CODES_U4
                            : NPK_CODES_NONE,
    };
    return (npk_slot_store){store, slot, part};
}

npk_tensor npk_slot_view(const npk_slot_store *store)
{
    npk_tensor view = npk_tensor_of(store->slot->parts[store->part]->name, &store->store);
    view.rule = store->slot->parts[store->part]->rule;
    view.layer = store->slot->parts[store->part]->layer;
    view.gain = store->slot->gain != 0 ? 1 / store->slot->gain : 0;
    return view;
}

const npk_slot *npk_container_slot(const npk_tensor *tensor)
{
    for (size_t form = 0; !tensor->unrotate_block && form < NPK_COUNT(ops_by_form); form++)
        if (tensor->store->ops == &ops_by_form[form])
            return ((const npk_slot_store *)tensor->store)->slot;
    return NULL;
}
