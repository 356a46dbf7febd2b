#include "source/listing.h"

#include "base/checked.h"
#include "codec/t2.h"
#include "format/foreign.h"
#include "q4nx/container.h"
#include "source/roles.h"

static npk_status make_room(npk_listing *listing, npk_arena *arena, size_t count, npk_error *err)
{
    *listing = (npk_listing){npk_arena_alloc(arena, count, sizeof *listing->items), count};
    return listing->items ? NPK_OK : npk_no_memory(err);
}

npk_status npk_list_gguf(npk_listing *listing, npk_arena *arena, const npk_gguf *gguf,
                         npk_error *err)
{
    NPK_TRY(make_room(listing, arena, gguf->tensor_count, err));
    for (size_t i = 0; i < listing->count; i++) {
        const npk_gguf_tensor *tensor = &gguf->tensors[i];
        npk_listed *item = &listing->items[i];
        *item = (npk_listed){.stored = {.name = tensor->name,
                                        .dtype = tensor->type_name,
                                        .rank = tensor->rank,
                                        .file = tensor->file,
                                        .offset = tensor->offset,
                                        .size = tensor->size},
                             .role = npk_source_role_of(tensor->name),
                             .kind = tensor->type_name,
                             .weights = tensor->weights,
                             .block_weights = tensor->block_weights,
                             .block_bytes = tensor->block_bytes};
        for (uint32_t axis = 0; axis < tensor->rank; axis++)
            item->stored.shape[axis] = tensor->dims[tensor->rank - 1 - axis];
    }
    return NPK_OK;
}

static npk_listed list_plain(const npk_safetensors_entry *entry, const char *role)
{
    npk_listed item = {.stored = *entry, .role = role, .kind = entry->dtype, .weights = 1};
    for (uint32_t axis = 0; axis < entry->rank; axis++)
        item.weights *= entry->shape[axis];
    return item;
}

npk_status npk_list_checkpoint(npk_listing *listing, npk_arena *arena, const npk_safetensors *set,
                               npk_error *err)
{
    NPK_TRY(make_room(listing, arena, set->entries.count, err));
    for (size_t i = 0; i < listing->count; i++) {
        const npk_safetensors_entry *entry = set->entries.items[i];
        listing->items[i] = list_plain(entry, npk_source_role_of(entry->name));
    }
    return NPK_OK;
}

static void apply_slot(npk_listed *item, const npk_slot *slot)
{
    item->is_chunked = npk_slot_is_tiled(slot);
    if (item->is_chunked)
        item->kind = npk_slot_kind_name(slot);
    if (slot->form == NPK_FORM_INT8_SCALES || item->stored.rank < 2)
        return;
    item->rows = slot->rows;
    item->cols = slot->cols;
    item->weights = item->rows * item->cols;
    if (!slot->experts)
        return;
    item->weights = 0;
    for (size_t i = 0; i < NPK_COUNT(slot->parts); i++)
        item->weights += (uint64_t)slot->parts[i]->rows * slot->parts[i]->cols;
    item->rows = item->weights / item->cols;
}

static bool holds_chunks(const npk_safetensors *set, const npk_safetensors_entry *entry)
{
    return entry->rank > 1 && (npk_equal(entry->dtype, "I8") || npk_equal(entry->dtype, "U8")) &&
           !npk_is_int8_table(set, entry);
}

/* Without a config there is only the width to go by. */
static void assume_chunks(npk_listed *item)
{
    const npk_safetensors_entry *entry = &item->stored;
    const npk_chunk_kind *kind = npk_usual_kind(entry);
    uint64_t width = npk_chunk_width(entry);
    uint64_t tile_rows = kind ? kind->rows : NPK_T2_ROWS;
    uint64_t tile_cols = kind ? kind->cols : NPK_T2_COLS;
    item->is_chunked = item->is_assumed = true;
    item->kind = kind ? kind->name : width == NPK_T2_TILE_BYTES ? "t2" : NULL;
    item->weights = item->kind ? entry->size / width * tile_rows * tile_cols : 0;
    if (item->weights && entry->rank == 3) {
        item->rows = entry->shape[0] * tile_rows;
        item->cols = entry->shape[1] * tile_cols;
    }
}

static npk_status report_unknown_width(npk_job *job, const npk_listed *item, npk_error *err)
{
    npk_notes notes = {0};
    if (npk_refuse_unknown_width(&item->stored, &notes) && !notes.failed)
        npk_notice(job, "tensor %s %s", npk_quoted(item->stored.name).text,
                   npk_notes_at(&notes, 0)->message);
    bool failed = notes.failed;
    npk_notes_free(&notes);
    return failed ? npk_no_memory(err) : NPK_OK;
}

npk_status npk_list_container(npk_listing *listing, npk_arena *arena, npk_job *job,
                              const npk_safetensors *set, const npk_container *container,
                              npk_error *err)
{
    npk_index slots = {0};
    for (size_t i = 0; container && i < container->slots.count; i++) {
        npk_slot *slot = container->slots.items[i];
        NPK_TRY(npk_index_put(&slots, arena, slot->entry.name, slot, err));
    }
    NPK_TRY(make_room(listing, arena, set->entries.count, err));
    const npk_listed *unknown = NULL;
    for (size_t i = 0; i < listing->count; i++) {
        const npk_safetensors_entry *entry = set->entries.items[i];
        const npk_slot *slot = npk_index_get(&slots, entry->name);
        npk_listed *item = &listing->items[i];
        *item = list_plain(entry, npk_role_of(entry->name));
        if (slot)
            apply_slot(item, slot);
        else if (holds_chunks(set, entry))
            assume_chunks(item);
        if (npk_equal(item->role, "weight_scale"))
            item->weights = 0;
        if (!item->kind && !unknown)
            unknown = item;
    }
    return unknown && !container ? report_unknown_width(job, unknown, err) : NPK_OK;
}
