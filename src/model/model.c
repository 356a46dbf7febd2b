#include "model/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "model/family.h"
#include "q4nx/container.h"
#include "source/gguf/source.h"
#include "source/hf/source.h"
#include "source/ryzen/source.h"
#include "target/flm_bases.h"

static const npk_model_loader loaders[NPK_INPUT_RYZEN_PACK + 1] = {
    [NPK_INPUT_GGUF] = npk_gguf_load,          [NPK_INPUT_SAFETENSORS_FILE] = npk_hf_load,
    [NPK_INPUT_HF_FOLDER] = npk_hf_load,       [NPK_INPUT_Q4NX_FILE] = npk_container_load,
    [NPK_INPUT_Q4NX_DIR] = npk_container_load, [NPK_INPUT_RYZEN_PACK] = npk_ryzen_load,
};

npk_status npk_model_set_config(npk_model *model, const npk_family *family, npk_json *config,
                                const char *origin, npk_error *err)
{
    NPK_TRY(npk_json_own(&model->arena, config, err));
    model->family = family;
    model->config = config;
    if (!npk_json_is_whole(config))
        return npk_no_memory(err);
    return npk_dims_read(&model->dims, config, origin, &model->arena, err);
}

npk_status npk_model_add(npk_model *model, const char *name, const npk_store *store,
                         npk_tensor **out, npk_error *err)
{
    npk_tensor *tensor = npk_arena_alloc(&model->arena, 1, sizeof *tensor);
    char *copy = npk_arena_copy(&model->arena, name, strlen(name));
    if (!tensor || !copy)
        return npk_no_memory(err);
    if (npk_model_find(model, name))
        return npk_refuse(err, "%s: two tensors both stand for %s", model->path, name);
    *tensor = npk_tensor_of(copy, store);
    if (out)
        *out = tensor;
    NPK_TRY(npk_list_push(&model->tensors, &model->arena, tensor, err));
    return npk_index_put(&model->by_name, &model->arena, copy, tensor, err);
}

const npk_tensor *npk_model_find(const npk_model *model, const char *name)
{
    return npk_index_get(&model->by_name, name);
}

const npk_tensor *npk_model_find_in_layer(const npk_model *model, uint32_t layer,
                                          const char *suffix)
{
    npk_name name;
    snprintf(name.text, sizeof name.text, "model.layers.%" PRIu32 ".%s", layer, suffix);
    return npk_model_find(model, name.text);
}

npk_status npk_model_tie_head(npk_model *model, npk_error *err)
{
    const npk_tensor *embedding = npk_model_find(model, NPK_EMBEDDING);
    for (size_t i = 0; i < npk_notes_count(&model->refusals); i++)
        if (npk_equal(npk_notes_at(&model->refusals, i)->subject, NPK_HEAD))
            return NPK_OK;
    if (!embedding || npk_model_find(model, NPK_HEAD) ||
        !npk_json_get_bool(model->config, "tie_word_embeddings", true))
        return NPK_OK;
    npk_tensor *head;
    NPK_TRY(npk_model_add(model, NPK_HEAD, embedding->store, &head, err));
    *head = *embedding;
    head->name = NPK_HEAD;
    model->tied = true;
    return NPK_OK;
}

/* Gives the tensor its rule if it has the shape that the config implies. */
static void check_shape(npk_model *model, npk_tensor *tensor, const npk_rule *rule, int layer)
{
    uint64_t rows = npk_extent_length(rule->rows, &model->dims, layer);
    uint64_t cols =
        rule->cols == NPK_ANY ? tensor->cols : npk_extent_length(rule->cols, &model->dims, layer);
    tensor->layer = layer;
    tensor->rule = rule;
    if (tensor->rows == rows && tensor->cols == cols && rows && cols && cols <= NPK_MAX_WIDTH)
        return;
    npk_notes_add(&model->refusals, tensor->store->name,
                  "has shape [%" PRIu32 ", %" PRIu32 "], but the model's config implies [%" PRIu64
                  ", %" PRIu64 "]",
                  tensor->rows, tensor->cols, rows, cols);
    tensor->rows = 0;
}

/* The name under which the source would hold a tensor. */
static npk_name source_name(const npk_model *model, const npk_rule *rule, int layer)
{
    return model->gguf ? npk_gguf_tensor_name(rule, layer)
                       : npk_rule_name(rule, &model->dims, layer);
}

static npk_status match_rules(npk_model *model, npk_error *err)
{
    npk_index refused = {0};
    for (size_t i = 0; i < npk_notes_count(&model->refusals); i++)
        NPK_TRY(npk_index_put(&refused, &model->arena, npk_notes_at(&model->refusals, i)->subject,
                              model, err));

    bool loader_names_gaps = model->container || model->safetensors;
    npk_rules rules = npk_family_rules(model->family);
    for (int layer = -1; layer <= (int)model->dims.layers; layer++) {
        for (const npk_rule **rule = rules.at; *rule; rule++) {
            if (!npk_rule_applies(*rule, &model->dims, layer))
                continue;
            npk_tensor *tensor =
                npk_index_get(&model->by_name, npk_rule_name(*rule, &model->dims, layer).text);
            if (tensor) {
                check_shape(model, tensor, *rule, layer);
            } else if (npk_rule_is_required(*rule, &model->dims, layer) && !loader_names_gaps) {
                npk_name name = source_name(model, *rule, layer);
                if (!npk_index_get(&refused, name.text))
                    npk_notes_add(&model->refusals, name.text, "is missing; a %s model needs it",
                                  model->family->name);
            }
        }
    }
    return NPK_OK;
}

/* Leaves only the tensors that have a rule and its shape. */
static npk_status drop_refused(npk_model *model, npk_error *err)
{
    size_t kept = 0;
    for (size_t i = 0; i < model->tensors.count; i++) {
        npk_tensor *tensor = model->tensors.items[i];
        if (!tensor->rule)
            npk_notes_add(&model->refusals, tensor->store->name, "a %s model has no such tensor",
                          model->family->name);
        if (!tensor->rule || !tensor->rows) {
            NPK_TRY(npk_index_put(&model->by_name, &model->arena, tensor->name, NULL, err));
            continue;
        }
        model->tensors.items[kept++] = tensor;
        model->ternary |= tensor->layer >= 0 && npk_tensor_is_ternary(tensor);
    }
    model->tensors.count = kept;
    return NPK_OK;
}

npk_status npk_model_begin(npk_model *model, const char *path, npk_error *err)
{
    npk_path name;
    npk_input *input = npk_arena_alloc(&model->arena, 1, sizeof *input);
    NPK_TRY(npk_path_name(&name, path, err));
    model->input = input;
    model->path = npk_arena_printf(&model->arena, "%s", path);
    model->name = npk_arena_printf(&model->arena, "%s", name.text);
    if (!input || !model->path || !model->name)
        return npk_no_memory(err);
    return npk_sniff(path, input, err);
}

npk_status npk_model_finish(npk_model *model, npk_error *err)
{
    NPK_TRY(npk_model_tie_head(model, err));
    NPK_TRY(match_rules(model, err));
    NPK_TRY(drop_refused(model, err));
    model->tied |= npk_json_get_bool(model->config, "tie_word_embeddings", false);
    if (!model->container)
        model->family = npk_flm_family_by_shape(model->family, &model->dims);
    model->arch = npk_arch_read(model->config, model->family, &model->dims, &model->refusals);
    bool whole = !model->refusals.failed && npk_json_is_whole(model->config);
    return whole ? NPK_OK : npk_no_memory(err);
}

static npk_status load(npk_model *model, npk_job *job, const char *path, npk_error *err)
{
    NPK_TRY(npk_model_begin(model, path, err));
    NPK_TRY(loaders[model->input->kind](model, job, err));
    return npk_model_finish(model, err);
}

npk_status npk_model_open_against(npk_job *job, const char *path, const npk_model *source,
                                  npk_model **out, npk_error *err)
{
    npk_model *model = calloc(1, sizeof *model);
    *out = NULL;
    if (!model)
        return npk_no_memory(err);
    model->source = source;
    npk_status status = load(model, job, path, err);
    if (status == NPK_OK)
        *out = model;
    else
        npk_model_close(model);
    return status;
}

npk_status npk_model_open(npk_job *job, const char *path, npk_model **model, npk_error *err)
{
    return npk_model_open_against(job, path, NULL, model, err);
}

npk_status npk_model_open_source(npk_job *job, const char *path, npk_model **model, npk_error *err)
{
    npk_options asked = job->options;
    job->options.target = job->options.encoding = NULL;
    npk_status status = npk_model_open(job, path, model, err);
    job->options = asked;
    return status;
}

npk_status npk_model_check_tail(const npk_model *model, npk_error *err)
{
    if (model->gguf)
        return npk_gguf_check_tail(model->gguf, err);
    return model->safetensors ? npk_safetensors_check_tail(model->safetensors, err) : NPK_OK;
}

void npk_model_close(npk_model *model)
{
    if (!model)
        return;
    npk_notes_free(&model->refusals);
    npk_arena_free(&model->arena);
    free(model);
}

npk_status npk_refuse_token_id(const npk_model *model, unsigned long long id, uint32_t vocab,
                               npk_error *err)
{
    return npk_refuse(err, "token id %llu is out of range: %s has ids 0 to %u", id, model->path,
                      vocab - 1);
}
