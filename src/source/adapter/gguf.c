/* llama.cpp's adapters: T.lora_a and T.lora_b for a GGUF tensor T, in that tensor's order. */
#include <stdio.h>
#include <string.h>

#include "model/family.h"
#include "source/adapter/change.h"
#include "source/stores.h"

typedef struct {
    npk_adapter *adapter;
    const npk_gguf *gguf;
    bool *used; /* for each of its tensors */
} reading;

static const npk_gguf_tensor *take(const reading *r, const npk_tensor *tensor, const char *half)
{
    char name[sizeof(npk_name) + 16];
    if (tensor->layer < 0)
        snprintf(name, sizeof name, "%s.%s", tensor->rule->gguf, half);
    else
        snprintf(name, sizeof name, "blk.%d.%s.%s", tensor->layer, tensor->rule->gguf, half);
    const npk_gguf_tensor *found = npk_gguf_find_tensor(r->gguf, name);
    if (found)
        r->used[found - r->gguf->tensors] = true;
    return found;
}

/* The rules that share a GGUF tensor are its row ranges. Returns the rows of all. */
static uint64_t find_range(const npk_model *model, const npk_tensor *tensor, uint32_t *first_row)
{
    npk_rules rules = npk_family_rules(model->family);
    uint64_t rows = 0;
    for (const npk_rule **rule = rules.at; *rule; rule++) {
        if (*rule == tensor->rule)
            *first_row = (uint32_t)rows;
        if (npk_equal((*rule)->gguf, tensor->rule->gguf) &&
            npk_rule_applies(*rule, &model->dims, tensor->layer))
            rows += npk_extent_length((*rule)->rows, &model->dims, tensor->layer);
    }
    return rows;
}

/* An embedding has lora_a[vocab][rank] and lora_b[hidden][rank]. */
static npk_status read_pair(const reading *r, const npk_tensor *tensor, const npk_gguf_tensor *a,
                            const npk_gguf_tensor *b, npk_change *change, npk_error *err)
{
    npk_model *model = r->adapter->model;
    const npk_rule *rule = tensor->rule;
    bool is_embedding = rule->storage == NPK_AS_EMBEDDING;
    if (!a || !b)
        return npk_refuse(err, "is half of a pair");
    const npk_store *left, *right;
    npk_safetensors_entry turned = {b->name,   b->type_name,   2, {b->dims[1], b->dims[0]}, b->file,
                                    b->offset, .size = b->size};
    NPK_TRY(npk_gguf_store(&model->arena, is_embedding ? a : b, false, &left, err));
    NPK_TRY(is_embedding ? npk_hf_store_transposed(&model->arena, &turned, &right, err)
                         : npk_gguf_store(&model->arena, a, false, &right, err));
    change->a = npk_tensor_of(a->name, right);
    change->b = npk_tensor_of(b->name, left);
    uint64_t rows = find_range(model, tensor, &change->b.first_row);
    if (left->rows != rows || right->cols != tensor->cols || left->cols != right->rows ||
        right->rows > NPK_MAX_WIDTH)
        return npk_refuse(err,
                          "makes [%u, %u] by [%u, %u], but the model's matrix is [%u, %u]; it is "
                          "for another model",
                          left->rows, left->cols, right->rows, right->cols, (uint32_t)rows,
                          tensor->cols);
    change->b.rows = tensor->rows;
    change->b.row_order = npk_gguf_order(rule->reorder, rule->rows, &model->dims);
    change->a.col_order = npk_gguf_order(rule->reorder, rule->cols, &model->dims);
    double alpha = npk_gguf_get_real(r->gguf, "adapter.lora.alpha", 0);
    change->scale = alpha != 0 ? (float)(alpha / right->rows) : 1;
    return NPK_OK;
}

npk_status npk_gguf_adapter_read(npk_adapter *adapter, const char *path, npk_error *err)
{
    npk_model *model = adapter->model;
    npk_gguf *gguf;
    NPK_TRY(npk_gguf_open(&model->arena, path, 0, &gguf, err));
    const char *architecture = npk_gguf_get_string(gguf, "general.architecture", "");
    const npk_family *family = npk_family_by_gguf(architecture, "");
    if (!npk_equal(npk_gguf_get_string(gguf, "adapter.type", NULL), "lora") ||
        npk_gguf_find(gguf, "adapter.alora.invocation_tokens"))
        return npk_refuse(err, "%s is not a plain LoRA adapter", path);
    if (!family || !npk_families_are_alike(family, model->family))
        return npk_refuse(err, "%s is for the architecture '%.40s', but %s is a %s model", path,
                          architecture, model->path, model->family->name);

    reading r = {adapter, gguf,
                 npk_arena_alloc(&model->arena, gguf->tensor_count + 1, sizeof(bool))};
    if (!r.used)
        return npk_no_memory(err);
    for (size_t i = 0; i < model->tensors.count; i++) {
        const npk_tensor *tensor = model->tensors.items[i];
        const npk_gguf_tensor *a = take(&r, tensor, "lora_a"), *b = take(&r, tensor, "lora_b");
        npk_error why;
        if (a || b)
            NPK_TRY(npk_notes_absorb(&adapter->refusals, (a ? a : b)->name,
                                     read_pair(&r, tensor, a, b, &adapter->changes[i], &why), &why,
                                     err));
    }
    for (size_t i = 0; i < gguf->tensor_count; i++)
        if (!r.used[i])
            npk_notes_add(&adapter->refusals, gguf->tensors[i].name,
                          "is no half of a pair for a matrix of this model");
    return NPK_OK;
}
