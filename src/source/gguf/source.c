/* Gives a GGUF's tensors the runtimes' names and orders. */
#include "source/gguf/source.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "format/foreign.h"

static npk_name tensor_name(const npk_model *model, const npk_rule *rule, int layer)
{
    (void)model;
    npk_name name;
    if (layer < 0)
        snprintf(name.text, sizeof name.text, "%s", rule->gguf);
    else
        snprintf(name.text, sizeof name.text, "blk.%d.%s", layer, rule->gguf);
    return name;
}

static const char *architecture_of(const npk_model *model)
{
    return npk_gguf_get_string(model->gguf, "general.architecture", "");
}

/* Splits "blk.7.attn_q.weight" into 7 and "attn_q.weight". Any other name has layer -1. */
static const char *split_name(const char *name, int *layer)
{
    *layer = -1;
    if (!npk_starts_with(name, "blk."))
        return name;
    const char *digits = name + strlen("blk.");
    size_t length = strspn(digits, "0123456789");
    if (!length || length > 6 || digits[length] != '.' || (length > 1 && *digits == '0'))
        return name;
    *layer = (int)strtol(digits, NULL, 10);
    return digits + length + 1;
}

/* The rules that one GGUF tensor answers to: none, one, or several if it is fused. */
static npk_rules matching_rules(const npk_rules *all, const npk_dims *dims, const char *suffix,
                                int layer)
{
    npk_rules found = {{NULL}};
    size_t count = 0;
    for (const npk_rule *const *rule = all->at; *rule && layer <= (int)dims->layers; rule++)
        if (npk_equal((*rule)->gguf, suffix) && npk_rule_applies(*rule, dims, layer))
            found.at[count++] = *rule;
    return found;
}

/* The same for tensors that some converter stacks, or calls by another name.
 */
static npk_rules stacked_rules(const npk_rules *all, const npk_dims *dims, const char *suffix,
                               int layer)
{
    static const char *const stacks[][5] = {
        {"attn_qkv_gate.weight", "attn_qkv.weight", "attn_gate.weight"},
        {"ssm_beta_alpha.weight", "ssm_beta.weight", "ssm_alpha.weight"},
        {"attn_qkv.weight", "attn_q.weight", "attn_k.weight", "attn_v.weight"},

        /* Ollama's names. */
        {"attn_out.weight", "attn_output.weight"},
        {"attn_out.bias", "attn_output.bias"},
        {"attn_sinks", "attn_sinks.weight"},
        {"ffn_norm.weight", "post_attention_norm.weight"},
        {"ssm_dt", "ssm_dt.bias"},
        {"output_norm.weight", "token_embd_norm.weight"},
    };
    npk_rules found = {{NULL}};
    for (size_t i = 0; i < NPK_COUNT(stacks); i++)
        for (size_t part = 0; npk_equal(stacks[i][0], suffix) && stacks[i][part + 1]; part++)
            found.at[part] = matching_rules(all, dims, stacks[i][part + 1], layer).at[0];
    return found;
}

/* Ollama's files say whether their value heads were tiled. */
static npk_reorder reorder_of(const npk_model *model, const npk_rule *rule)
{
    npk_name key;
    snprintf(key.text, sizeof key.text, "%s.ssm.v_head_reordered", architecture_of(model));
    bool untiled =
        rule->reorder == NPK_TILED_VALUES && !npk_gguf_get_bool(model->gguf, key.text, true);
    return untiled ? NPK_SAME_ORDER : rule->reorder;
}

static npk_status add_views(npk_model *model, const npk_gguf_tensor *source, const npk_rules *rules,
                            int layer, npk_error *err)
{
    const npk_dims *dims = &model->dims;
    const npk_store *store;
    npk_error reason;
    npk_status status =
        npk_gguf_store(&model->arena, source, model->options.round_scale, &store, &reason);
    if (status != NPK_OK)
        return npk_notes_absorb(&model->refusals, source->name, status, &reason, err);

    uint32_t first_row = 0;
    for (const npk_rule *const *rule = rules->at; *rule; rule++) {
        npk_tensor *view;
        NPK_TRY(npk_model_add(model, npk_rule_name(*rule, dims, layer).text, store, &view, err));
        /* The last part takes what is left, so that a wrong total shows as a wrong shape. */
        uint64_t wanted = npk_extent_length((*rule)->rows, dims, layer);
        view->first_row = first_row;
        view->rows = store->rows - first_row;
        if (rule[1] && wanted < view->rows)
            view->rows = (uint32_t)wanted;
        npk_reorder reorder = reorder_of(model, *rule);
        view->row_order = npk_gguf_order(reorder, (*rule)->rows, dims);
        view->col_order = npk_gguf_order(reorder, (*rule)->cols, dims);
        view->rule = *rule;
        view->layer = layer;
        view->read_error = npk_gguf_store_rounding(store);
        first_row += view->rows;
    }
    return NPK_OK;
}

/* Layers past the last belong to multi-token prediction, if the metadata says that there is any. */
static bool is_prediction_layer(const npk_model *model, int layer)
{
    npk_name key;
    snprintf(key.text, sizeof key.text, "%s.block_count", architecture_of(model));
    return layer >= (int)model->dims.layers && layer < npk_gguf_get_int(model->gguf, key.text, 0);
}

static npk_status add_tensor(npk_model *model, const npk_rules *all, const npk_gguf_tensor *tensor,
                             npk_error *err)
{
    int layer;
    const char *suffix = split_name(tensor->name, &layer);
    npk_rules rules = matching_rules(all, &model->dims, suffix, layer);
    if (!rules.at[0])
        rules = stacked_rules(all, &model->dims, suffix, layer);
    bool predicts = is_prediction_layer(model, layer);
    bool tower = npk_matches_any(tensor->name, "v.* a.* mm.* mtp.*");
    bool can_keep = rules.at[0] && npk_family_has_draft(model->family);
    if (tower || (predicts && !can_keep))
        return npk_list_push(&model->dropped, &model->arena, (void *)tensor->name, err);

    if (layer >= (int)model->dims.layers && !predicts)
        npk_notes_add(&model->refusals, tensor->name,
                      "lies past the %" PRIu32 " layers that %s.block_count states",
                      model->dims.layers, architecture_of(model));
    else if (!rules.at[0])
        npk_notes_add(&model->refusals, tensor->name, "a %s model has no such tensor",
                      model->family->name);
    else
        return add_views(model, tensor, &rules, layer, err);
    return NPK_OK;
}

/* Their codes index lattices. Decoding them would be quantising a 2-bit model a second time. */
static npk_status refuse_lattices(const npk_model *model, npk_error *err)
{
    size_t count = 0;
    const npk_gguf_tensor *first = NULL;
    for (size_t i = 0; i < model->gguf->tensor_count; i++)
        if (npk_matches_any(model->gguf->tensors[i].type_name, "IQ1_* IQ2_* IQ3_*") && !count++)
            first = &model->gguf->tensors[i];
    if (!count)
        return NPK_OK;
    return npk_refuse(err,
                      "%s: weights of 3 bits or less would be quantised twice, and answer badly. "
                      "%s is %s (%zu such in all). "
                      "Use this model's Q8_0 or BF16 file; or, for a smaller download, its Q4_K_M",
                      model->path, npk_quoted(first->name).text, first->type_name, count);
}

static npk_status load(npk_model *model, npk_job *job, npk_error *err)
{
    npk_gguf *gguf;
    NPK_TRY(npk_gguf_open(&model->arena, model->input.file.text, model->options.q2_0_group, &gguf,
                          err));

    model->gguf = gguf;
    NPK_TRY(npk_gguf_read_config(model, job, err));
    if (!job->options.allow_incomplete)
        NPK_TRY(refuse_lattices(model, err));
    if (model->dims.head_dim % 2)
        return npk_refuse(err, "%s: the head size %" PRIu32 " is odd, so RoPE cannot pair it",
                          model->path, model->dims.head_dim);

    npk_rules rules = npk_family_rules(model->family);
    for (size_t i = 0; i < gguf->tensor_count; i++)
        NPK_TRY(add_tensor(model, &rules, &gguf->tensors[i], err));
    NPK_TRY(npk_model_tie_head(model, err));
    return npk_gguf_read_fold(model, err);
}

static npk_status check_tail(const npk_model *model, npk_error *err)
{
    return npk_gguf_check_tail(model->gguf, err);
}

const npk_source npk_gguf_source = {
    .name = "gguf",
    .takes_file = npk_gguf_takes_file,
    .find_models = npk_gguf_find_models,
    .load = load,
    .tensor_name = tensor_name,
    .check_tail = check_tail,
    .list = npk_gguf_list,
};
