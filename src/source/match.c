/* Holds a source's tensors against its family's rules. */
#include <inttypes.h>
#include <string.h>

#include "model/config.h"
#include "q4nx/container.h"
#include "source/source.h"
#include "target/flm_bases.h"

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

static npk_status read_zeros(const npk_store *store, npk_reader *reader, uint32_t first,
                             uint32_t count, float *out, npk_error *err)
{
    (void)reader, (void)first, (void)err;
    memset(out, 0, sizeof *out * count * store->cols);
    return NPK_OK;
}

/* Some files leave out what a layer shares with an earlier one. FastFlowLM never uses those
 * tensors, but its containers have them. */
static npk_status add_zeros(npk_model *model, const npk_rule *rule, int layer, npk_tensor **tensor,
                            npk_error *err)
{
    static const npk_store_ops ops = {.floats = read_zeros};
    uint64_t rows = npk_extent_length(rule->rows, &model->dims, layer);
    uint64_t cols = npk_extent_length(rule->cols, &model->dims, layer);
    npk_store *store = npk_arena_alloc(&model->arena, 1, sizeof *store);
    if (!store)
        return npk_no_memory(err);
    *store = (npk_store){&ops,           model->path,    "(shared)",    "zeros",
                         (uint32_t)rows, (uint32_t)cols, NPK_CODES_NONE};
    return npk_model_add(model, npk_rule_name(rule, &model->dims, layer).text, store, tensor, err);
}

static npk_status match_rules(npk_model *model, npk_error *err)
{
    npk_index refused = {0};
    for (size_t i = 0; i < npk_notes_count(&model->refusals); i++)
        NPK_TRY(npk_index_put(&refused, &model->arena, npk_notes_at(&model->refusals, i)->subject,
                              model, err));

    const npk_source *source = model->input.source;
    npk_rules rules = npk_family_rules(model->family);
    for (int layer = -1; layer <= (int)model->dims.layers; layer++) {
        for (const npk_rule **rule = rules.at; *rule; rule++) {
            if (!npk_rule_applies(*rule, &model->dims, layer))
                continue;
            npk_tensor *tensor =
                npk_index_get(&model->by_name, npk_rule_name(*rule, &model->dims, layer).text);
            if (!tensor && !model->container && npk_rule_is_shared(*rule, &model->dims, layer))
                NPK_TRY(add_zeros(model, *rule, layer, &tensor, err));
            if (tensor) {
                check_shape(model, tensor, *rule, layer);
            } else if (npk_rule_is_required(*rule, &model->dims, layer) && source->tensor_name) {
                npk_name name = source->tensor_name(model, *rule, layer);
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

/* A head that was rescaled is no longer the embedding, whatever the config says. */
static void note_balancing(npk_model *model)
{
    const npk_manifest *manifest = model->container->manifest;
    for (size_t i = 0; manifest && i < manifest->tensors.count; i++) {
        const npk_manifest_tensor *record = manifest->tensors.items[i];
        model->balanced |= record->balanced_by != NULL;
        if (npk_equal(record->balanced_by, NPK_FINAL_NORM))
            npk_json_put_bool(model->config, "tie_word_embeddings", model->tied = false);
    }
}

npk_status npk_model_finish(npk_model *model, npk_error *err)
{
    NPK_TRY(npk_model_tie_head(model, err));
    NPK_TRY(match_rules(model, err));
    NPK_TRY(drop_refused(model, err));
    model->tied |= npk_json_get_bool(model->config, "tie_word_embeddings", false);
    if (model->container)
        note_balancing(model);
    else
        model->family = npk_flm_family_by_shape(model);
    model->arch = npk_arch_read(model->config, model->family, &model->dims, &model->refusals);
    if (!model->container) {
        npk_config_spell_out(model);
        model->arch = npk_arch_read(model->config, model->family, &model->dims, NULL);
    }
    bool whole = !model->refusals.failed && npk_json_is_whole(model->config);
    return whole ? NPK_OK : npk_no_memory(err);
}
