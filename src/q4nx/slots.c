#include "q4nx/slots.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "codec/t2.h"

enum {
    MAX_TRANSPOSED = 1 << 22, /* weights; a transpose is made in one piece */
    FUSED_BAND_ROWS = 128,
};

npk_name npk_stored_name(const npk_family *family, const char *name)
{
    static const char usual[] = "model.layers.";
    npk_name stored;
    if (family->embedding_name && npk_equal(name, NPK_EMBEDDING))
        name = family->embedding_name;
    if (family->layer_prefix && npk_starts_with(name, usual))
        snprintf(stored.text, sizeof stored.text, "%s%s", family->layer_prefix,
                 name + strlen(usual));
    else
        snprintf(stored.text, sizeof stored.text, "%s", name);
    return stored;
}

static void set_entry(npk_slot *slot, const char *dtype, const uint64_t *shape, size_t rank)
{
    npk_safetensors_entry *entry = &slot->entry;
    entry->dtype = dtype;
    entry->size = npk_safetensors_item_size(dtype);
    for (entry->rank = 0; entry->rank < rank; entry->rank++) {
        entry->shape[entry->rank] = shape[entry->rank];
        entry->size *= shape[entry->rank];
    }
    slot->band_count = NPK_DIV_UP(slot->stored_rows, slot->band_rows);
    slot->band_bytes = entry->size / slot->stored_rows * slot->band_rows;
}

#define SET_ENTRY(slot, dtype, ...)                                                                \
    set_entry(slot, dtype, (uint64_t[]){__VA_ARGS__}, NPK_COUNT(((uint64_t[]){__VA_ARGS__})))

void npk_slot_retile(npk_slot *slot, const npk_chunk_kind *kind, uint32_t stored_rows)
{
    uint32_t tile_rows = kind ? kind->rows : NPK_T2_ROWS;
    uint32_t tile_cols = kind ? kind->cols : NPK_T2_COLS;
    uint32_t width = kind ? kind->width : NPK_T2_TILE_BYTES;
    const char *dtype = kind ? kind->dtype : "I8";
    slot->form = kind ? NPK_FORM_CHUNKS : NPK_FORM_T2;
    slot->kind = kind;
    slot->band_rows = NPK_BAND_ROWS * slot->group;
    slot->stored_rows = NPK_ROUND_UP(stored_rows, slot->band_rows);

    uint64_t bands = slot->stored_rows / tile_rows / slot->group;
    uint32_t tiles = NPK_DIV_UP(slot->wanted_cols, tile_cols);
    slot->stored_cols = tiles * tile_cols;
    if (slot->experts)
        SET_ENTRY(slot, dtype, slot->experts, bands / slot->experts, tiles, slot->group, width);
    else if (slot->rank == 4)
        SET_ENTRY(slot, dtype, bands, tiles, slot->group, width);
    else if (slot->rank == 3)
        SET_ENTRY(slot, dtype, bands, tiles, width);
    else
        SET_ENTRY(slot, dtype, bands * tiles, width);
    slot->band_bytes = (size_t)tiles * width * (slot->band_rows / tile_rows);
}

/* One tensor's slots in the making. */
typedef struct {
    const npk_slot_context *context;
    const npk_tensor *tensor;
    npk_name name;
    npk_list *slots;
    npk_error *err;
} builder;

static uint32_t padded_side(const builder *b, npk_extent extent, uint32_t length)
{
    const npk_slot_context *context = b->context;
    if (extent == NPK_FFN) /* some of Gemma 4's layers have twice the width */
        return length / context->model->dims.ffn * context->sizes.ffn;
    return extent == NPK_VOCAB ? context->sizes.vocab : length;
}

static npk_slot start_slot(const builder *b, npk_form form)
{
    const npk_tensor *tensor = b->tensor;
    uint32_t cols = padded_side(b, tensor->rule->cols, tensor->cols);
    return (npk_slot){
        .form = form,
        .parts = {tensor},
        .rows = tensor->rows,
        .cols = tensor->cols,
        .stored_rows = padded_side(b, tensor->rule->rows, tensor->rows),
        .stored_cols = cols,
        .wanted_cols = cols,
        .rank = b->context->encoding.rank,
        .group = 1,
        .band_rows = NPK_BAND_ROWS,
    };
}

/* Names the slot after the tensor, less `cut` bytes, plus `suffix`. */
static npk_status finish(const builder *b, const npk_slot *slot, size_t cut, const char *suffix)
{
    npk_arena *arena = b->context->arena;
    npk_slot *copy = npk_arena_alloc(arena, 1, sizeof *copy);
    int kept = (int)(strlen(b->name.text) - cut);
    const char *name = npk_arena_printf(arena, "%.*s%s", kept, b->name.text, suffix);
    if (!copy || !name)
        return npk_no_memory(b->err);
    *copy = *slot;
    copy->entry.name = name;
    return npk_list_push(b->slots, arena, copy, b->err);
}

static npk_status need_multiple(const builder *b, uint32_t length, uint32_t unit, const char *of)
{
    if (length && length % unit == 0)
        return NPK_OK;
    return npk_refuse(b->err, "has %" PRIu32 " %s; the container needs a multiple of %" PRIu32,
                      length, of, unit);
}

static npk_status add_vector(const builder *b, npk_form form)
{
    npk_slot slot = start_slot(b, form);
    slot.band_rows = 1;
    SET_ENTRY(&slot, form == NPK_FORM_F32 ? "F32" : "BF16", slot.stored_cols);
    return finish(b, &slot, 0, "");
}

static npk_slot plain_slot(const builder *b, uint32_t col_multiple)
{
    npk_slot slot = start_slot(b, NPK_FORM_ROWS);
    slot.stored_cols = NPK_ROUND_UP(slot.stored_cols, col_multiple);
    SET_ENTRY(&slot, "BF16", slot.stored_rows, slot.stored_cols);
    return slot;
}

static npk_status add_plain(const builder *b, uint32_t col_multiple, size_t cut, const char *suffix)
{
    npk_slot slot = plain_slot(b, col_multiple);
    return finish(b, &slot, cut, suffix);
}

static npk_status add_transposed(const builder *b)
{
    npk_slot slot = start_slot(b, NPK_FORM_COLUMNS);
    if ((uint64_t)slot.rows * slot.cols > MAX_TRANSPOSED || slot.rows > NPK_MAX_WIDTH)
        return npk_refuse(b->err, "is too large to transpose; the limit is %d weights",
                          MAX_TRANSPOSED);
    slot.band_rows = slot.rows;
    SET_ENTRY(&slot, "BF16", slot.cols, slot.rows);
    return finish(b, &slot, 0, "");
}

/* Gemma 4's two arrangements: for one token at a time, and for a prompt. */
static npk_status add_mv(const builder *b, uint32_t first_row, uint32_t rows, const char *suffix)
{
    npk_slot slot = start_slot(b, NPK_FORM_COLUMNS);
    NPK_TRY(need_multiple(b, rows, NPK_BAND_ROWS, "rows"));
    slot.first_row = first_row;
    slot.rows = slot.stored_rows = rows;
    SET_ENTRY(&slot, "BF16", rows / NPK_BAND_ROWS, slot.cols, NPK_BAND_ROWS);
    return finish(b, &slot, 0, suffix);
}

static npk_status add_mm(const builder *b)
{
    npk_slot slot = start_slot(b, NPK_FORM_BLOCKS);
    slot.stored_rows = NPK_ROUND_UP(slot.rows, 256);
    slot.stored_cols = NPK_ROUND_UP(slot.cols, 256);
    slot.band_rows = 64;
    SET_ENTRY(&slot, "BF16", slot.stored_rows / 64, slot.stored_cols / 256, 64 * 256);
    return finish(b, &slot, 0, "_prefill");
}

static npk_status add_per_layer_projection(const builder *b)
{
    const npk_dims *dims = &b->context->model->dims;
    NPK_TRY(add_mm(b));
    for (uint32_t layer = 0; layer < dims->layers; layer++) {
        char suffix[32];
        snprintf(suffix, sizeof suffix, "_layer%" PRIu32, layer);
        NPK_TRY(add_mv(b, layer * dims->per_layer_input, dims->per_layer_input, suffix));
    }
    return NPK_OK;
}

static npk_status add_router(const builder *b)
{
    npk_slot slot = start_slot(b, NPK_FORM_ROUTER);
    NPK_TRY(need_multiple(b, slot.rows, NPK_BAND_ROWS, "rows"));
    NPK_TRY(need_multiple(b, slot.cols, 64, "columns"));
    SET_ENTRY(&slot, "BF16", (uint64_t)slot.rows / NPK_BAND_ROWS * (slot.cols / 64), 128, 16);
    NPK_TRY(finish(b, &slot, 0, ""));
    return add_plain(b, 128, 0, "_prefill");
}

/* The kind for a matrix in a ternary container, or NULL for t2. A matrix that is not ternary keeps
 * its codes in q4_1 if they fit, and else takes 8 bits. The head is t2 only in a folded model,
 * where it gets images; otherwise the engine reads it from the container, which it cannot do as t2.
 */
static const npk_chunk_kind *ternary_container_kind(const builder *b, const npk_chunk_kind *kind)
{
    const npk_tensor *tensor = b->tensor;
    bool from_images = tensor->rule->storage != NPK_AS_HEAD || b->context->model->fold;
    if (!tensor->store || (npk_tensor_is_ternary(tensor) && from_images))
        return NULL;
    bool fits = npk_chunk_fit(kind, npk_tensor_codes(tensor)) != NPK_FIT_NONE;
    return fits ? kind : &npk_chunk_kinds[NPK_CHUNK_Q8_COL];
}

static npk_status add_chunks(const builder *b, npk_chunk_id id)
{
    npk_storage storage = b->tensor->rule->storage;
    const npk_chunk_kind *kind = &npk_chunk_kinds[id];
    npk_slot slot = start_slot(b, NPK_FORM_CHUNKS);
    NPK_TRY(need_multiple(b, slot.cols, NPK_GROUP, "columns"));
    if (storage == NPK_AS_EXPERTS)
        NPK_TRY(need_multiple(b, slot.rows / b->context->model->dims.experts, NPK_BAND_ROWS,
                              "rows for each expert"));
    if (b->context->encoding.ternary && npk_rule_is_matrix(b->tensor->rule))
        kind = ternary_container_kind(b, kind);
    if (slot.rank == 4) {
        slot.group = storage == NPK_AS_HEAD ? 2 : 4;
        if (storage != NPK_AS_HEAD)
            slot.stored_rows = NPK_ROUND_UP(slot.stored_rows, 16 * NPK_BAND_ROWS);
    }
    if (storage == NPK_AS_HEAD) {
        slot.filled_rows = slot.stored_rows;
        slot.stored_rows =
            NPK_ROUND_UP(slot.stored_rows, NPK_MAX(b->context->encoding.head_multiple, 1));
    }
    slot.marks_unsigned = b->context->encoding.target->guesses_signs && id == NPK_CHUNK_Q4_1;
    slot.rows_twice = storage == NPK_AS_DELTA_GATE && slot.rows == NPK_BAND_ROWS / 2;
    npk_slot_retile(&slot, kind, slot.stored_rows);
    return finish(b, &slot, 0, "");
}

/* Unless the model is tied, the engine decodes lm_head.weight when it starts, and cannot decode t2.
 * So the t2 head, from which the images are made, gets another name. */
static npk_status add_head(const builder *b)
{
    const npk_slot_context *context = b->context;
    const npk_model *model = context->model;
    const npk_tensor *head = b->tensor;
    bool needs_double =
        !head->store || (model->fold && !model->tied && npk_tensor_is_ternary(head));
    if (!context->encoding.doubles_head || !needs_double)
        return add_chunks(b, context->encoding.head);

    npk_tensor *unfolded = npk_arena_alloc(context->arena, 1, sizeof *unfolded);
    if (!unfolded)
        return npk_no_memory(b->err);
    *unfolded = head->store ? npk_model_unfolded(model, head) : *head;
    npk_slot slot = start_slot(b, NPK_FORM_CHUNKS);
    npk_slot_retile(&slot, NULL, slot.stored_rows);
    NPK_TRY(finish(b, &slot, strlen(NPK_HEAD) - strlen("lm_head"), ".t2"));
    slot.parts[0] = unfolded;
    slot.is_unfolded = true;
    npk_slot_retile(&slot, &npk_chunk_kinds[NPK_CHUNK_Q8_COL], slot.stored_rows);
    return finish(b, &slot, 0, "");
}

static npk_status add_embedding(const builder *b)
{
    const npk_slot_context *context = b->context;
    npk_table_form form = context->encoding.embedding;
    if (form == NPK_TABLE_UNLESS_TIED && context->model->tied)
        return NPK_OK;
    if (form == NPK_TABLE_CHUNKS)
        return add_chunks(b, context->encoding.head);

    npk_slot slot = plain_slot(b, 1);
    slot.gain = context->model->family->scales_embedding
                    ? (float)sqrt(b->tensor->rule->cols == NPK_HIDDEN
                                      ? slot.cols
                                      : context->model->dims.per_layer_input)
                    : 0;
    if (form != NPK_TABLE_INT8)
        return finish(b, &slot, 0, "");
    NPK_TRY(need_multiple(b, slot.cols, NPK_GROUP, "columns"));
    slot.form = NPK_FORM_INT8;
    SET_ENTRY(&slot, "I8", slot.stored_rows, slot.cols);
    NPK_TRY(finish(b, &slot, 0, ""));
    slot.form = NPK_FORM_INT8_SCALES;
    SET_ENTRY(&slot, "F32", slot.stored_rows, slot.cols / NPK_GROUP);
    NPK_TRY(finish(b, &slot, 0, ".scale"));
    npk_slot *codes = b->slots->items[b->slots->count - 2];
    codes->scales = b->slots->items[b->slots->count - 1];
    return NPK_OK;
}

static npk_status add_delta_gate(const builder *b)
{
    const npk_encoding *encoding = &b->context->encoding;
    if (encoding->gates_form == NPK_GATES_TRANSPOSED)
        return add_transposed(b);
    if (encoding->gates_form == NPK_GATES_CHUNKS_AND_PLAIN)
        NPK_TRY(add_plain(b, 1, strlen("weight"), "bf16.weight"));
    return add_chunks(b, encoding->gates);
}

static uint32_t fused_bands(const npk_slot *slot, uint32_t part)
{
    return NPK_DIV_UP(slot->parts[part]->rows / slot->experts, FUSED_BAND_ROWS);
}

/* Gate, up and down share one slot, which is made when the gate comes by. */
static npk_status add_fused_experts(const builder *b)
{
    static const char *const names[] = {"gate", "up", "down"};
    static const char gate[] = "mlp.experts.gate_proj.weight";
    if (!npk_ends_with(b->name.text, gate))
        return NPK_OK;
    npk_slot slot = start_slot(b, NPK_FORM_CHUNKS);
    slot.experts = b->context->model->dims.experts;
    slot.group = FUSED_BAND_ROWS / NPK_BAND_ROWS;
    for (uint32_t part = 0; part < NPK_SLOT_PARTS; part++) {
        npk_name name;
        int length = snprintf(name.text, sizeof name.text, "model.layers.%d.mlp.experts.%s_proj",
                              b->tensor->layer, names[part]);
        memcpy(name.text + length, ".weight", sizeof ".weight");
        slot.parts[part] = npk_index_get(b->context->tensors, name.text);
        memcpy(name.text + length, "_bias", sizeof "_bias");
        slot.biases[part] = npk_index_get(b->context->tensors, name.text);
        if (!slot.parts[part] || !slot.biases[part])
            return npk_refuse(b->err, "cannot be stored without the %s experts", names[part]);
        NPK_TRY(need_multiple(b, slot.parts[part]->cols, NPK_GROUP, "columns"));
    }
    if (fused_bands(&slot, 0) != fused_bands(&slot, 2))
        return npk_refuse(b->err, "shares its chunks with the down experts, so the hidden and "
                                  "feed-forward widths must round up to the same multiple of 128");
    npk_slot_retile(&slot, &npk_chunk_kinds[b->context->encoding.experts],
                    slot.experts * NPK_SLOT_PARTS * fused_bands(&slot, 0) * FUSED_BAND_ROWS);
    return finish(b, &slot, strlen(gate), "ffn_gate_up_down_exps.weight");
}

static npk_status add_slots(const builder *b)
{
    const npk_encoding *encoding = &b->context->encoding;
    switch (b->tensor->rule->storage) {
    case NPK_AS_VECTOR:
        return add_vector(b, NPK_FORM_ROWS);
    case NPK_AS_F32_VECTOR:
        return add_vector(b, NPK_FORM_F32);
    case NPK_AS_PLAIN:
        return add_plain(b, 1, 0, "");
    case NPK_AS_TRANSPOSED:
        return add_transposed(b);
    case NPK_AS_EMBEDDING:
        return add_embedding(b);
    case NPK_AS_DELTA_GATE:
        return add_delta_gate(b);
    case NPK_AS_MV_AND_MM:
        NPK_TRY(add_mv(b, 0, b->tensor->rows, ""));
        return add_mm(b);
    case NPK_AS_PER_LAYER_PROJECTION:
        return add_per_layer_projection(b);
    case NPK_AS_ROUTER:
        return add_router(b);
    case NPK_AS_MATRIX:
        return add_chunks(b, encoding->matrix);
    case NPK_AS_HEAD:
        return add_head(b);
    case NPK_AS_DELTA_OUT:
        return add_chunks(b, encoding->delta_out);
    case NPK_AS_EXPERTS:
        return add_chunks(b, encoding->experts);
    case NPK_AS_FUSED_EXPERTS:
        return add_fused_experts(b);
    }
    return NPK_OK;
}

npk_status npk_slots_add(const npk_slot_context *context, const npk_tensor *tensor, npk_list *slots,
                         npk_notes *refusals, npk_error *err)
{
    if (npk_name_is_draft(tensor->name) && !context->encoding.keeps_draft)
        return NPK_OK;
    npk_error reason;
    size_t before = slots->count;
    builder b = {context, tensor, npk_stored_name(context->model->family, tensor->name), slots,
                 &reason};
    npk_status status = add_slots(&b);
    if (status != NPK_OK)
        slots->count = before;
    return npk_notes_absorb(refusals, tensor->store ? tensor->store->name : b.name.text, status,
                            &reason, err);
}
