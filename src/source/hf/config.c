#include "source/hf/config.h"

#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "format/foreign.h"
#include "model/config.h"

/* A multimodal wrapper that we do not know may still hold a language model that we do. */
static npk_status find_family(npk_json *config, const char *path, const npk_family **family,
                              npk_error *err)
{
    const char *type = npk_json_get_string(config, "model_type", NULL);
    const npk_json *inner_type = npk_json_get(npk_json_get(config, "text_config"), "model_type");
    *family = npk_family_by_model_type(type);
    if (!*family && (*family = npk_family_by_model_type(npk_json_as_string(inner_type, NULL)))) {
        npk_json_put_shared(config, "model_type", inner_type);
        type = npk_json_as_string(inner_type, NULL);
    }
    if (*family)
        return NPK_OK;
    if (!type)
        return npk_refuse(err, "%s: model_type is missing", path);

    return npk_refuse(err, "%s: the model type '%.60s' is not one that we read; we know %s", path,
                      type, npk_family_list().text);
}

static void put_if_absent(npk_json *config, const char *key, const npk_json *value)
{
    if (value && !npk_json_get(config, key))
        npk_json_put_shared(config, key, value);
}

static void flatten(npk_json *config)
{
    /* Releases of transformers disagree on which level holds this flag, and default the other. */
    bool tied = npk_json_get_bool(config, "tie_word_embeddings", false);
    npk_config_flatten(config);
    if (tied)
        npk_json_put_bool(config, "tie_word_embeddings", true);
    npk_rope_flatten(config);
    put_if_absent(config, "num_experts", npk_json_get(config, "num_local_experts"));
    put_if_absent(config, "hidden_act", npk_json_get(config, "hidden_activation"));
    put_if_absent(config, "sliding_window_pattern",
                  npk_json_get(config, "_sliding_window_pattern"));

    npk_json_remove(config, "quantization_config");
    npk_json_remove(config, "quantization");
    /* FastFlowLM would look for the towers that these describe. */
    npk_json_remove(config, "vision_config");
    npk_json_remove(config, "audio_config");
}

/* A runtime would ignore these, and answer with noise. */
static void refuse_arithmetic(npk_model *model)
{
    const npk_json *config = model->config;
    npk_notes *refusals = &model->refusals;
    npk_arch arch = npk_arch_read(config, model->family, &model->dims, NULL);
    if (arch.activation != model->family->activation)
        npk_notes_add(refusals, "config.json", "hidden_act is '%.40s', but the runtimes compute %s",
                      arch.activation_name, npk_activation_name(model->family->activation));
    for (npk_json_member m = {0}; npk_json_next(config, &m);)
        if (m.value && strstr(m.key, "hadamard"))
            npk_notes_add(refusals, m.key, "a Hadamard fold is read from a GGUF only; use that");
}

static npk_status apply_defaults(const npk_family *family, npk_json *config, npk_error *err)
{
    const npk_model_type *type =
        npk_family_type(family, npk_json_get_string(config, "model_type", NULL));
    NPK_TRY(npk_config_fill(config, type ? type->defaults : NULL, err));
    bool states_layers = npk_json_get(config, "max_window_layers") != NULL;
    NPK_TRY(npk_config_fill(config, family->hf.defaults, err));
    if (!npk_json_get_bool(config, "use_sliding_window", true)) {
        npk_json_remove(config, "sliding_window"); /* Qwen states one that it does not use */
        if (!states_layers)
            npk_json_remove(config, "max_window_layers");
    }
    return family->hf.adapt ? family->hf.adapt(config, err) : NPK_OK;
}

/* The keys of released configs that say nothing about the arithmetic of text, or that the tensors
 * show anyway. */
#define HARMLESS_KEYS                                                                              \
    "_* architectures model_type auto_map *dtype *_version *_id *_ids *_index *_name *_path "      \
    "*dropout* *_pdrop initializer_* use_cache cache_* pretraining_tp tie_* *_bias qk_norm "       \
    "attn_output_gate output_* return_dict id2label label2id torchscript gradient_* router_aux_* " \
    "mtp_* num_nextn_* unsloth* transformers* is_llama_config full_attn_mod vision_* image_* "     \
    "mm_* "                                                                                        \
    "audio_* *_lora task_* problem_type *length *_penalty temperature top_k top_p typical_p "      \
    "do_sample num_beam* num_return_* interpolate_factor vocab_size_* quantization* *hadamard* "   \
    "block_* conv_* norm_eps num_heads theta use_pos_enc decoder_sparse_step experts_per_token"

static void notice_unknown_keys(npk_job *job, const npk_json *config, const npk_family *family)
{
    const char *own = family->own_keys ? family->own_keys : "";
    npk_text keys = {0};
    for (npk_json_member m = {0}; npk_json_next(config, &m);)
        if (npk_json_is_set(m.value) && !npk_dims_has_key(m.key) && !npk_arch_has_key(m.key) &&
            !npk_matches_any(m.key, HARMLESS_KEYS) && !npk_matches_any(m.key, own))
            npk_text_printf(&keys, ", %.60s", m.key);
    for (npk_json_member m = {0}; npk_json_next(npk_json_get(config, "rope_scaling"), &m);)
        if (npk_json_is_set(m.value) && !npk_rope_has_key(m.key) && !npk_matches_any(m.key, own))
            npk_text_printf(&keys, ", rope_scaling.%.60s", m.key);
    npk_notice_unknown_keys(job, "config.json", &keys);
}

npk_status npk_hf_read_config(npk_model *model, npk_job *job, npk_quant_scheme *scheme,
                              npk_error *err)
{
    npk_path path;
    npk_json *config = NULL;
    const npk_family *family;
    if (!npk_dir_has(model->dir, "config.json"))
        return npk_refuse(err, "%s has no config.json, which says what model this is; download it",
                          model->dir);
    NPK_TRY(npk_path_join(&path, model->dir, "config.json", err));
    NPK_TRY(npk_read_model_json(model->dir, "config.json", &model->arena, &config, err));
    npk_status status = npk_quant_scheme_read(scheme, config, model->dir, &model->arena, err);
    if (status != NPK_OK) {
        npk_error_prefix(err, "%s", model->path);
        return status;
    }
    NPK_TRY(find_family(config, path.text, &family, err));
    flatten(config);
    family = npk_family_variant(family, config);
    NPK_TRY(apply_defaults(family, config, err));
    NPK_TRY(npk_model_set_config(model, family, npk_json_share(config), path.text, err));
    refuse_arithmetic(model);
    notice_unknown_keys(job, config, family);

    /* FastFlowLM takes 0 for a missing key. */
    npk_json_put_int(config, "num_key_value_heads", model->dims.kv_heads);
    npk_json_put_int(config, "head_dim", model->dims.head_dim);

    return NPK_OK;
}
