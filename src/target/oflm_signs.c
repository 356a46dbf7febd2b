#include "target/oflm_signs.h"

#include "base/checked.h"
#include "base/checksum.h"
#include "format/had1.h"
#include "kernel/hadamard.h"

#define UNROTATED "unrotated"

static uint32_t mixer_width(const npk_dims *dims)
{
    return dims->heads * dims->head_dim;
}

static bool is_rotated(const npk_tensor *tensor)
{
    return tensor->layer >= 0 && npk_rule_is_matrix(tensor->rule) &&
           !npk_name_is_draft(tensor->name);
}

bool npk_oflm_keeps_rotation(const npk_model *model)
{
    const npk_dims *dims = &model->dims;
    if (!model->fold)
        return npk_json_get(model->config, NPK_FOLDED_SIGNS) != NULL;
    return !dims->experts && dims->value_heads * dims->value_dim == mixer_width(dims) &&
           npk_had1_find(model->fold, mixer_width(dims));
}

static npk_json *describe_signs(const npk_model *model)
{
    const float *signs = npk_had1_find(model->fold, mixer_width(&model->dims));
    npk_json *all = npk_json_object(), *list = npk_json_array();
    for (uint32_t i = 0; i < mixer_width(&model->dims); i++)
        npk_json_push(list, npk_json_int(signs[i] < 0 ? -1 : 1));
    npk_json_put_int(all, "block_size", model->fold_block);
    npk_json_put(all, "og_signs", list);
    npk_json_put_string(all, "folded",
                        "attn_norm,post_attention_norm,ssm_alpha_cols,ssm_beta_cols,ffn_up_rows");
    npk_json_put_string(all, "lm_head", UNROTATED);
    npk_json_put_string(all, "embedding", UNROTATED);
    return all;
}

/* Alpha and beta are not rotated, but read the same norm, so they undo its signs. */
static void take_signs(const npk_model *model, npk_tensor *tensor)
{
    if (npk_ends_with(tensor->name, "_layernorm.weight") ||
        tensor->rule->storage == NPK_AS_DELTA_GATE)
        tensor->column_gains = npk_had1_find(model->fold, model->dims.hidden);
    if (npk_ends_with(tensor->name, "up_proj.weight"))
        tensor->row_signs = npk_had1_find(model->fold, model->dims.ffn);
}

npk_status npk_oflm_fold_signs(npk_job *job, npk_model *model, npk_error *err)
{
    bool keeps = npk_oflm_keeps_rotation(model);
    for (size_t i = 0; i < model->tensors.count; i++) {
        npk_tensor *tensor = model->tensors.items[i];
        if (!model->fold && keeps && is_rotated(tensor))
            tensor->unrotate_block = 0; /* it is in this form already */
        else if (model->fold && keeps && tensor->layer >= 0)
            take_signs(model, tensor);
        else
            *tensor = npk_model_unfolded(model, tensor);
    }
    if (!model->fold)
        return NPK_OK;
    if (keeps)
        npk_json_put(model->config, NPK_FOLDED_SIGNS, describe_signs(model));
    else
        npk_notice(job,
                   "OpenFlowLM rotates activations only for a dense Qwen3.5 whose attention and "
                   "delta net have outputs of one width. So this model is unfolded, and its "
                   "weights are no longer ternary");
    npk_json_put_bool(model->config, "tie_word_embeddings", model->tied = false);
    model->fold = NULL;
    model->fold_block = 0;
    model->ternary = false;
    return npk_json_is_whole(model->config) ? NPK_OK : npk_no_memory(err);
}

uint64_t npk_oflm_signs_checksum(const npk_json *config, uint32_t *block)
{
    const npk_json *all = npk_json_get(config, NPK_FOLDED_SIGNS),
                   *signs = npk_json_get(all, "og_signs");
    uint64_t sum = 0;
    for (size_t i = 0; i < npk_json_length(signs); i++) {
        int64_t pair[] = {(int64_t)i, npk_json_as_int(npk_json_at(signs, i), 0)};
        sum += npk_hash(pair, sizeof pair);
    }
    int64_t stated = npk_json_get_int(all, "block_size", 0);
    *block = stated > 0 && stated <= NPK_MAX_WIDTH ? (uint32_t)stated : 0;
    return sum;
}

npk_status npk_oflm_read_signs(npk_model *model, const npk_manifest *manifest, npk_error *err)
{
    const npk_json *all = npk_json_get(model->config, NPK_FOLDED_SIGNS),
                   *list = npk_json_get(all, "og_signs");
    uint32_t block, width = mixer_width(&model->dims);
    uint64_t checksum = npk_oflm_signs_checksum(model->config, &block);
    if (manifest && (manifest->fold_block != block || manifest->fold_checksum != checksum))
        npk_notes_add(&model->refusals, "config.json",
                      NPK_FOLDED_SIGNS " is not what the weights were folded with");
    if (!all)
        return NPK_OK;
    if (npk_json_length(list) != width ||
        !npk_equal(npk_json_get_string(all, "lm_head", NULL), UNROTATED) ||
        !npk_equal(npk_json_get_string(all, "embedding", NULL), UNROTATED))
        return npk_refuse(err,
                          "%s: expected " NPK_FOLDED_SIGNS
                          " to have %u og_signs, and an unrotated lm_head and embedding",
                          model->path, width);
    uint32_t widest = NPK_MAX(model->dims.hidden, model->dims.ffn);
    float *ones = npk_arena_alloc(&model->arena, (size_t)widest + width, sizeof *ones);
    if (!ones)
        return npk_no_memory(err);
    for (uint32_t i = 0; i < widest + width; i++)
        ones[i] = i >= widest && npk_json_as_int(npk_json_at(list, i - widest), 1) < 0 ? -1 : 1;
    for (size_t i = 0; i < model->tensors.count; i++) {
        npk_tensor *tensor = model->tensors.items[i];
        if (!tensor->rule || !is_rotated(tensor))
            continue;
        bool signed_input = tensor->rule->cols != NPK_HIDDEN && tensor->rule->cols != NPK_FFN;
        if (!block || !npk_is_hadamard_block(block, tensor->cols) ||
            (signed_input && tensor->cols != width))
            return npk_refuse(err,
                              "%s: the block or the signs of " NPK_FOLDED_SIGNS " do not fit %s",
                              model->path, tensor->name);
        tensor->unrotate_signs = signed_input ? ones + widest : ones;
        tensor->unrotate_block = block;
    }
    return NPK_OK;
}
