/* Where a slot keeps each row and weight. */
#include "base/checked.h"
#include "q4nx/slots.h"

const char *npk_slot_kind_name(const npk_slot *slot)
{
    switch (slot->form) {
    case NPK_FORM_T2:
        return "t2";
    case NPK_FORM_CHUNKS:
        return slot->kind->name;
    case NPK_FORM_INT8:
        return "int8";
    case NPK_FORM_INT8_SCALES:
    case NPK_FORM_F32:
        return "f32";
    default:
        return "bf16";
    }
}

size_t npk_slot_band_size(const npk_slot *slot, uint32_t band)
{
    uint64_t left = slot->entry.size - (uint64_t)band * slot->band_bytes;
    return NPK_MIN(slot->band_bytes, left);
}

npk_band npk_slot_tiles(const npk_slot *slot)
{
    return (npk_band){slot->kind, slot->stored_cols / slot->kind->cols,
                      (size_t)slot->group * slot->kind->width};
}

size_t npk_slot_index(const npk_slot *slot, uint32_t r, uint32_t k)
{
    switch (slot->form) {
    case NPK_FORM_COLUMNS:
        return (size_t)k * slot->band_rows + r;
    case NPK_FORM_BLOCKS:
        return ((size_t)(k / 256) * 64 + r) * 256 + k % 256;
    case NPK_FORM_ROUTER:
        return (((size_t)(k / 64) * 2 + r / 16) * 64 + k % 64) * 16 + r % 16;
    default:
        return (size_t)r * slot->stored_cols + k;
    }
}

/* Gate, up and down have this many bands each, for every expert. */
static uint32_t bands_per_part(const npk_slot *slot)
{
    return slot->band_count / slot->experts / NPK_SLOT_PARTS;
}

npk_span npk_slot_span(const npk_slot *slot, uint32_t stored_row, uint32_t count)
{
    uint32_t part = 0, base = 0, row = stored_row, rows = slot->rows;
    if (slot->experts) {
        uint32_t each = bands_per_part(slot), band = stored_row / slot->band_rows;
        uint32_t expert = band / (NPK_SLOT_PARTS * each), at = band % (NPK_SLOT_PARTS * each);
        part = at < 2 * each ? at % 2 : 2;
        row = (part < 2 ? at / 2 : at - 2 * each) * slot->band_rows + stored_row % slot->band_rows;
        rows = slot->parts[part]->rows / slot->experts;
        base = expert * rows;
    }
    return (npk_span){part, base + row, row < rows ? NPK_MIN(count, rows - row) : 0};
}

uint32_t npk_slot_rows_in_use(const npk_slot *slot, uint32_t stored_row)
{
    if (slot->filled_rows > stored_row)
        return NPK_MIN(slot->filled_rows - stored_row, NPK_BAND_ROWS);
    return slot->rows_twice ? NPK_BAND_ROWS : npk_slot_span(slot, stored_row, NPK_BAND_ROWS).count;
}

uint32_t npk_slot_stored_row(const npk_slot *slot, uint32_t part, uint32_t row)
{
    if (!slot->experts)
        return row;
    uint32_t each = bands_per_part(slot), rows = slot->parts[part]->rows / slot->experts;
    uint32_t expert = row / rows, band = row % rows / slot->band_rows;
    uint32_t at = part < 2 ? 2 * band + part : 2 * each + band;
    return (expert * NPK_SLOT_PARTS * each + at) * slot->band_rows + row % rows % slot->band_rows;
}

uint64_t npk_slot_offset(const npk_slot *slot, uint32_t stored_row)
{
    uint64_t offset = (uint64_t)(stored_row / slot->band_rows) * slot->band_bytes;
    if (slot->form == NPK_FORM_CHUNKS)
        offset += (uint64_t)(stored_row % slot->band_rows / NPK_BAND_ROWS) * slot->kind->width;
    return offset;
}
