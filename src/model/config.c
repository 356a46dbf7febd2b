#include "model/config.h"

#include <string.h>

static const char *scaling_type(const npk_json *scaling)
{
    return npk_json_get_string(scaling, "rope_type",
                               npk_json_get_string(scaling, "type", "default"));
}

static void lift(npk_json *config, const char *key, const npk_json *from, const char *from_key)
{
    if (npk_json_get(from, from_key))
        npk_json_put_shared(config, key, npk_json_get(from, from_key));
}

void npk_rope_flatten(npk_json *config)
{
    const npk_json *parameters = npk_json_get(config, "rope_parameters");
    lift(config, "rope_local_base_freq", npk_json_get(parameters, "sliding_attention"),
         "rope_theta");
    if (npk_json_get(parameters, "full_attention"))
        parameters = npk_json_get(parameters, "full_attention");
    if (parameters && !npk_json_get(config, "rope_scaling"))
        npk_json_put_shared(config, "rope_scaling", parameters);

    const npk_json *scaling = npk_json_get(config, "rope_scaling");
    lift(config, "rope_theta", scaling, "rope_theta");
    lift(config, "partial_rotary_factor", scaling, "partial_rotary_factor");
    /* On text alone, multimodal RoPE is the plain one. */
    if (npk_equal(scaling_type(scaling), "default") || npk_equal(scaling_type(scaling), "mrope"))
        npk_json_remove(config, "rope_scaling");
}

npk_status npk_config_fill(npk_json *config, const char *defaults, npk_error *err)
{
    npk_json *tree = NULL;
    if (defaults)
        NPK_TRY(npk_json_parse(defaults, strlen(defaults), "the defaults", &tree, err));
    for (npk_json_member m = {0}; npk_json_next(tree, &m);) {
        /* To transformers, null means no window, and a key head for each query head. */
        bool null_counts = npk_matches_any(m.key, "sliding_window num_key_value_heads");
        if (!npk_json_get(config, m.key) && !(null_counts && npk_json_has(config, m.key)))
            npk_json_put_shared(config, m.key, m.value);
    }
    npk_json_free(tree);
    return NPK_OK;
}

void npk_config_spell_out(npk_model *model)
{
    const npk_rope *rope = &model->arch.rope;
    npk_json *scaling = npk_json_get(model->config, "rope_scaling");
    if (scaling && (rope->type == NPK_ROPE_YARN || rope->type == NPK_ROPE_LLAMA3)) {
        if (!npk_json_get(scaling, "factor"))
            npk_json_put(scaling, "factor", npk_json_real(rope->factor, 15));
        if (rope->original_context >= 1 && rope->original_context <= INT32_MAX)
            npk_json_put_int(scaling, "original_max_position_embeddings", rope->original_context);
    }
    /* transformers goes by the list of layers, and FastFlowLM by the pattern. */
    if (model->arch.lists_layers && npk_json_get(model->config, "sliding_window_pattern"))
        npk_json_put_int(model->config, "sliding_window_pattern", npk_listed_period(&model->dims));
}

void npk_notice_unknown_keys(npk_job *job, const char *origin, npk_text *keys)
{
    if (keys->length)
        npk_notice(job,
                   "%s has keys that neither we nor the runtimes know, so if they change what "
                   "the model computes, it will answer wrongly: %.600s",
                   origin, keys->data + strlen(", "));
    job->notices.failed |= keys->failed;
    npk_text_free(keys);
}
