#include "command/import/plan.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "codec/t2.h"

static npk_route chunk_route(const npk_slot *slot, const npk_tensor *part)
{
    npk_fit fit = npk_chunk_fit(slot->kind, npk_tensor_codes(part));
    if (fit == NPK_FIT_NONE)
        return NPK_ROUTE_REQUANT;
    return fit == NPK_FIT_EXACT || npk_equal(part->store->type, slot->kind->name)
               ? NPK_ROUTE_EXACT
               : NPK_ROUTE_REPACK;
}

static npk_route route_of(const npk_slot *slot)
{
    const npk_tensor *tensor = slot->parts[0];
    npk_route route = NPK_ROUTE_EXACT;
    switch (slot->form) {
    case NPK_FORM_T2:
    case NPK_FORM_F32:
        return NPK_ROUTE_EXACT;
    case NPK_FORM_INT8:
    case NPK_FORM_INT8_SCALES:
        return NPK_ROUTE_REQUANT;
    case NPK_FORM_CHUNKS:
        for (size_t part = 0; part < NPK_SLOT_PARTS && slot->parts[part]; part++)
            route = NPK_MAX(route, chunk_route(slot, slot->parts[part]));
        return route;
    default:
        return npk_equal(tensor->store->type, "BF16") && !npk_tensor_is_transformed(tensor) &&
                       slot->gain == 0
                   ? NPK_ROUTE_EXACT
                   : NPK_ROUTE_REPACK;
    }
}

static npk_manifest_tensor record_of(const npk_slot *slot)
{
    npk_route route = route_of(slot);
    double read_error = slot->parts[0]->read_error;
    uint64_t rows = slot->rows;
    for (size_t part = 1; part < NPK_SLOT_PARTS && slot->parts[part]; part++)
        rows += slot->parts[part]->rows;
    return (npk_manifest_tensor){
        .name = slot->entry.name,
        .kind = npk_slot_kind_name(slot),
        .rows = rows,
        .cols = slot->cols,
        .source = slot->parts[0]->store->name,
        .source_type = slot->parts[0]->store->type,
        .route = route == NPK_ROUTE_EXACT && read_error > 0 ? NPK_ROUTE_REPACK : route,
        .error = read_error,
        .piece_bytes = slot->band_bytes,
    };
}

/* The vendor's order: by dtype, then by the bytes of the name. */
static int compare_slots(const void *left, const void *right)
{
    static const char order[] = "FBIU"; /* F32, BF16, I8, U8 */
    const npk_slot *a = *(void *const *)left, *b = *(void *const *)right;
    ptrdiff_t by_dtype = strchr(order, a->entry.dtype[0]) - strchr(order, b->entry.dtype[0]);
    return by_dtype ? (int)by_dtype : strcmp(a->entry.name, b->entry.name);
}

static void refuse_ragged(npk_plan *plan, const npk_slot *slot)
{
    const npk_tensor *tensor = slot->parts[0];
    if (slot->form == NPK_FORM_T2 && tensor->layer >= 0 &&
        (slot->rows % NPK_T2_ROWS || slot->cols % NPK_T2_COLS))
        npk_notes_add(&plan->gaps, tensor->store->name,
                      "[%" PRIu32 ", %" PRIu32 "] is not whole tiles of 32 by 256; give --pad to "
                      "pad it with zeros",
                      slot->rows, slot->cols);
}

static npk_status gather_slots(npk_plan *plan, bool pad, npk_list *slots, npk_error *err)
{
    const npk_model *model = plan->model;
    npk_slot_context context = {model, *plan->encoding, plan->sizes, &model->by_name, &plan->arena};
    for (size_t i = 0; i < model->dropped.count; i++)
        NPK_TRY(npk_list_push(&plan->dropped, &plan->arena, model->dropped.items[i], err));
    for (size_t i = 0; i < model->tensors.count; i++) {
        const npk_tensor *tensor = model->tensors.items[i];
        size_t before = slots->count, gaps = npk_notes_count(&plan->gaps);
        if (npk_name_is_draft(tensor->name) && !plan->encoding->keeps_draft)
            NPK_TRY(npk_list_push(&plan->dropped, &plan->arena, (void *)tensor->store->name, err));
        NPK_TRY(npk_slots_add(&context, tensor, slots, &plan->gaps, err));
        if (!pad && slots->count > before)
            refuse_ragged(plan, slots->items[before]);
        if (npk_notes_count(&plan->gaps) > gaps)
            slots->count = before;
    }
    return NPK_OK;
}

static npk_status write_header(npk_plan *plan, npk_error *err)
{
    npk_safetensors_entry *entries = calloc(plan->count + 1, sizeof *entries);
    if (!entries)
        return npk_no_memory(err);
    bool f32_parameters = false;
    for (size_t i = 0; i < plan->count; i++) {
        const npk_slot *slot = plan->steps[i].slot;
        entries[i] = slot->entry;
        f32_parameters |= slot->kind && slot->kind->planes == NPK_PLANES_F32;
    }
    const npk_target *target = plan->encoding->target;
    npk_json *metadata = target->labels_header ? npk_json_object() : NULL;
    if (metadata) {
        npk_json_put_string(metadata, "format", "q4nx");
        npk_json_put_string(metadata, "layout", f32_parameters ? "q4nx-2" : "q4nx-1");
    }
    npk_safetensors_write_header(&plan->header, entries, plan->count, metadata,
                                 target->header_multiple);
    plan->header.failed |= target->labels_header && !metadata;
    npk_json_free(metadata);
    free(entries);
    plan->file_bytes += plan->header.length;
    return npk_text_check(&plan->header, err);
}

npk_status npk_plan_make(npk_plan *plan, const npk_job *job, const npk_model *model,
                         const npk_encoding *encoding, const npk_model *like, npk_error *err)
{
    *plan = (npk_plan){.model = model, .encoding = encoding};
    plan->sizes = npk_fitted_sizes(model, encoding->target, like);
    NPK_TRY(npk_encoding_check(encoding, model, err));
    npk_notes_append(&plan->gaps, &model->refusals);

    npk_list slots = {0};
    NPK_TRY(gather_slots(plan, job->options.pad, &slots, err));
    plan->steps = npk_arena_alloc(&plan->arena, slots.count, sizeof *plan->steps);
    if (!plan->steps || plan->gaps.failed)
        return npk_no_memory(err);
    if (slots.count)
        qsort(slots.items, slots.count, sizeof *slots.items, compare_slots);
    for (; plan->count < slots.count; plan->count++) {
        npk_slot *slot = slots.items[plan->count];
        slot->entry.offset = plan->file_bytes;
        plan->file_bytes += slot->entry.size;
        plan->steps[plan->count] = (npk_step){slot, record_of(slot)};
    }
    return write_header(plan, err);
}

void npk_plan_free(npk_plan *plan)
{
    npk_notes_free(&plan->gaps);
    npk_text_free(&plan->header);
    npk_arena_free(&plan->arena);
}
