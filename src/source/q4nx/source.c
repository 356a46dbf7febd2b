/* A model directory or bare container as a source. The folder q4nx/ does the reading. */
#include "source/source.h"
#include "base/checked.h"
#include "base/files.h"
#include "codec/t2.h"
#include "format/foreign.h"
#include "q4nx/container.h"
#include "source/roles.h"

enum { NARROWEST_CHUNK = 1280 };

static bool could_be_chunks(const npk_safetensors_entry *entry)
{
    bool bytes = npk_equal(entry->dtype, "I8") || npk_equal(entry->dtype, "U8");
    return npk_equal(entry->dtype, "Q4NX") ||
           (bytes && entry->rank > 1 && entry->shape[entry->rank - 1] >= NARROWEST_CHUNK);
}

/* Chunks carry their own scales; the 8-bit matrices of other quantisers have them alongside. */
static bool is_foreign_scale(const char *name)
{
    return strstr(name, ".weight_scale") || strstr(name, ".SCB") || strstr(name, ".absmax");
}

static bool takes_file(const npk_file_probe *file)
{
    const npk_safetensors *set = file->framed;
    if (!set)
        return false;
    bool chunks = false, foreign = false;
    for (size_t i = 0; i < set->entries.count; i++) {
        const npk_safetensors_entry *entry = set->entries.items[i];
        chunks |= could_be_chunks(entry);
        foreign |= is_foreign_scale(entry->name);
    }
    /* Without chunks a checkpoint is the same bytes, and only a label can tell them apart. */
    bool labelled = npk_equal(npk_json_get_string(set->metadata, "format", NULL), "q4nx") ||
                    npk_has_extension(file->path, ".q4nx");
    return (chunks && !foreign) || labelled || !set->entries.count;
}

static npk_status find_models(const npk_folder_probe *folder, npk_list *models, npk_error *err)
{
    bool found =
        npk_dir_has(folder->dir, NPK_CONTAINER_FILE) && !npk_first_with_extension(folder, ".onnx");
    return found ? npk_list_push(models, folder->arena, NPK_CONTAINER_FILE, err) : NPK_OK;
}

/* Our own containers have checksums, and may rightly end in zeros. */
static npk_status check_tail(const npk_model *model, npk_error *err)
{
    const npk_container *container = model->container;
    return container->manifest ? NPK_OK : npk_safetensors_check_tail(container->header, err);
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

/* `container` is NULL if the file did not open as a model. */
static npk_status list_chunks(npk_listing *listing, const npk_safetensors *set,
                              const npk_container *container, npk_error *err)
{
    npk_index slots = {0};
    for (size_t i = 0; container && i < container->slots.count; i++) {
        npk_slot *slot = container->slots.items[i];
        NPK_TRY(npk_index_put(&slots, &listing->arena, slot->entry.name, slot, err));
    }

    const npk_listed *unknown = NULL;
    for (size_t i = 0; i < listing->count; i++) {
        const npk_safetensors_entry *entry = set->entries.items[i];
        const npk_slot *slot = npk_index_get(&slots, entry->name);
        npk_listed *item = &listing->items[i];

        if (slot)
            apply_slot(item, slot);
        else if (holds_chunks(set, entry))
            assume_chunks(item);
        if (npk_equal(item->role, "weight_scale"))
            item->weights = 0;
        if (!item->kind && !unknown)
            unknown = item;
    }
    return unknown && !container ? report_unknown_width(listing->job, unknown, err) : NPK_OK;
}

static npk_status list(npk_listing *listing, const npk_input *input, const npk_model *model,
                       npk_error *err)
{
    npk_safetensors *opened = NULL;
    if (!model)
        NPK_TRY(npk_safetensors_open(&listing->arena, input->file.text, &opened, err));
    const npk_safetensors *set = model ? model->container->header : opened;
    NPK_TRY(npk_list_framed(listing, input, set, npk_role_of, err));
    listing->stated = npk_json_get(set->metadata, "dims");
    listing->geometry = listing->stated   ? "__metadata__"
                        : listing->config ? NPK_CONFIG_FILE
                                          : "nowhere";
    listing->section_key = "container";
    npk_json_put_string(listing->section, "format", "safetensors (" NPK_CONTAINER_FILE ")");
    npk_json_put_int(listing->section, "header_bytes", set->header_bytes);
    return list_chunks(listing, set, model ? model->container : NULL, err);
}

const npk_source npk_q4nx_source = {
    .name = "q4nx",
    .takes_file = takes_file,
    .find_models = find_models,
    .load = npk_container_load,
    .check_tail = check_tail,
    .list = list,
};
