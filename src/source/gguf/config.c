/* From a GGUF's metadata to a flat Hugging Face config. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "model/config.h"
#include "model/gguf_keys.h"
#include "source/adapter.h"
#include "source/gguf/source.h"

typedef struct {
    const char *gguf, *config; /* the first follows "<architecture>." */
} key_pair;

/* Of two rows with one config key, the later that is present wins. */
static const key_pair sizes[] = {
    {"embedding_length", "hidden_size"},
    {"feed_forward_length", "intermediate_size"},
    {"block_count", "num_hidden_layers"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.key_length", "head_dim"},
    {"attention.key_length_swa", "head_dim"},
    {"context_length", "max_position_embeddings"},
    {"attention.sliding_window", "sliding_window"},
    {"attention.shared_kv_layers", "num_kv_shared_layers"},
    {"embedding_length_per_layer_input", "hidden_size_per_layer_input"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings"},
    {"expert_count", "num_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_feed_forward_length", "intermediate_size"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"},
    {"full_attention_interval", "full_attention_interval"},
    {"ssm.group_count", "linear_num_key_heads"},
    {"ssm.time_step_rank", "linear_num_value_heads"},
    {"ssm.state_size", "linear_key_head_dim"},
    {"ssm.state_size", "linear_value_head_dim"},
    {"ssm.conv_kernel", "linear_conv_kernel_dim"},
    {"shortconv.l_cache", "conv_L_cache"},
};

static const key_pair reals[] = {
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    {"rope.global.freq_base", "rope_theta"},
    {"rope.local.freq_base", "rope_local_base_freq"},
    {"rope.freq_base", "rope_theta"},
    {"rope.freq_base_swa", "rope_local_base_freq"},
    {"final_logit_softcapping", "final_logit_softcapping"},
    {"attn_logit_softcapping", "attn_logit_softcapping"},
};

static double real_or(const npk_gguf_keys *keys, const char *key, double fallback)
{
    npk_gguf_real_at(npk_gguf_key(keys, key), 0, &fallback);
    return fallback;
}

static bool flag_or(const npk_gguf_keys *keys, const char *key, bool fallback)
{
    const npk_gguf_value *value = npk_gguf_key(keys, key);
    return value ? npk_gguf_get_bool(keys->gguf, value->key, fallback) : fallback;
}

static void copy_numbers(const npk_gguf_keys *keys, npk_notes *refusals)
{
    for (size_t i = 0; i < NPK_COUNT(sizes); i++) {
        int64_t size = npk_gguf_size(keys, sizes[i].gguf);
        if (size)
            npk_json_put_int(keys->config, sizes[i].config, size);
    }
    for (size_t i = 0; i < NPK_COUNT(reals); i++) {
        double value = real_or(keys, reals[i].gguf, 0);
        if (!isfinite(value) || value < 0)
            npk_notes_add(refusals, NULL, "%s is %g; expected a positive number", reals[i].gguf,
                          value);
        else if (value != 0)
            npk_json_put(keys->config, reals[i].config, npk_json_real(value, NPK_F32_DIGITS));
    }
}

/* FastFlowLM takes 0 for a missing key, so what a GGUF leaves to a default is spelt out. */
static void derive_sizes(const npk_gguf_keys *keys)
{
    int64_t heads = npk_config_size(keys, "num_attention_heads"),
            layers = npk_config_size(keys, "num_hidden_layers");
    if (!npk_config_size(keys, "head_dim") && heads > 0)
        npk_json_put_int(keys->config, "head_dim", npk_config_size(keys, "hidden_size") / heads);
    if (!npk_config_size(keys, "num_key_value_heads"))
        npk_json_put_int(keys->config, "num_key_value_heads", heads);
    if (!npk_json_get(keys->config, "rope_theta"))
        npk_json_put(keys->config, "rope_theta", npk_json_real(10000, NPK_F32_DIGITS));

    int64_t drafts = npk_gguf_size(keys, "nextn_predict_layers");
    if (drafts > 0 && drafts < layers)
        npk_json_put_int(keys->config, "num_hidden_layers", layers - drafts);

    int64_t inner = npk_gguf_size(keys, "ssm.inner_size");
    if (npk_config_size(keys, "linear_num_value_heads") > 0 && inner)
        npk_json_put_int(keys->config, "linear_value_head_dim",
                         inner / npk_config_size(keys, "linear_num_value_heads"));
    else if (npk_config_size(keys, "linear_key_head_dim") > 0)
        npk_json_put_int(keys->config, "linear_num_value_heads",
                         inner / npk_config_size(keys, "linear_key_head_dim"));
}

/* By the list of the layers that have a window; NULL without one. */
static const char *listed_layer_type(const npk_gguf_keys *keys, size_t layer)
{
    const npk_gguf_value *windows = npk_gguf_key(keys, "attention.sliding_window_pattern");
    int64_t slides = 1;
    if (!windows || !windows->is_array || layer >= windows->count)
        return NULL;
    if (windows->kind == NPK_GGUF_BOOL)
        slides = windows->numbers[layer];
    else
        npk_gguf_int_at(windows, layer, &slides);
    return slides ? "sliding_attention" : "full_attention";
}

static void put_layer_types(const npk_gguf_keys *keys, const npk_family *family)
{
    const char *(*layer_type)(const npk_gguf_keys *, size_t) =
        family->gguf.layer_type ? family->gguf.layer_type : listed_layer_type;
    int64_t layers = npk_config_size(keys, "num_hidden_layers");
    if (layers <= 0 || layers > NPK_MAX_LAYERS || !layer_type(keys, (size_t)layers - 1))
        return;
    npk_json *types = npk_json_array();
    for (size_t layer = 0; layer < (size_t)layers; layer++)
        npk_json_push(types, npk_json_string(layer_type(keys, layer)));
    npk_json_put(keys->config, "layer_types", types);
}

static bool has_tensor(const npk_gguf_keys *keys, const char *name)
{
    return npk_gguf_find_tensor(keys->gguf, name) != NULL;
}

static void put_family_keys(const npk_gguf_keys *keys, const npk_family *family)
{
    npk_json_put_string(keys->config, "hidden_act", npk_activation_name(family->activation));
    npk_json_put_bool(keys->config, "attention_bias", has_tensor(keys, "blk.0.attn_q.bias"));
    if (has_tensor(keys, "blk.0.ffn_up.bias"))
        npk_json_put_bool(keys->config, "mlp_bias", true);
    if (family->gguf.configure)
        family->gguf.configure(keys);
}

/* llama.cpp's attn_factor multiplies YaRN's own gain, where a config's key replaces it. */
static void put_yarn_settings(const npk_gguf_keys *keys, npk_json *scaling, double factor)
{
    double times = real_or(keys, "rope.scaling.attn_factor", 1);
    double gain = npk_json_get_real(scaling, "attention_factor", 1 + 0.1 * log(fmax(factor, 1)));
    if (!npk_equal(npk_json_get_string(scaling, "rope_type", NULL), "yarn"))
        return;
    if (times != 1)
        npk_json_put(scaling, "attention_factor", npk_json_real(times * gain, NPK_F32_DIGITS));
    if (!flag_or(keys, "rope.scaling.yarn_truncate", true))
        npk_json_put_bool(scaling, "truncate", false);
}

static void put_rope(const npk_gguf_keys *keys, const npk_family *family, npk_notes *refusals)
{
    static const key_pair scaling_reals[] = {
        {"rope.scaling.yarn_attn_factor", "attention_factor"},
        {"rope.scaling.yarn_beta_fast", "beta_fast"},
        {"rope.scaling.yarn_beta_slow", "beta_slow"},
    };
    int64_t rotated = npk_gguf_size(keys, "rope.dimension_count"),
            head = npk_config_size(keys, "head_dim");
    if (rotated > 0 && rotated < head)
        npk_json_put(keys->config, "partial_rotary_factor",
                     npk_json_real((double)rotated / (double)head, 15));

    const npk_gguf_string *stated = npk_gguf_string_at(npk_gguf_key(keys, "rope.scaling.type"), 0);
    double factor = real_or(keys, "rope.scaling.factor", real_or(keys, "rope.scale_linear", 0));
    const char *type = stated ? stated->text : family->gguf.scaling_type;
    type = type ? type : "linear";
    if (npk_equal(type, "none") || npk_equal(type, "longrope") || factor == 0 || factor == 1)
        return; /* Phi's long RoPE travels as two tensors */
    if (!(npk_equal(type, "linear") || npk_equal(type, "yarn")) || !isfinite(factor) ||
        factor < 0 || real_or(keys, "rope.scaling.yarn_log_multiplier", 0) != 0) {
        npk_notes_add(refusals, NULL, "RoPE scaling '%s' by %g cannot be stated in config.json",
                      type, factor);
        return;
    }
    npk_json *scaling = npk_json_object();
    npk_json_put_string(scaling, "rope_type", type);
    npk_json_put(scaling, "factor", npk_json_real(factor, NPK_F32_DIGITS));
    if (npk_config_size(keys, "original_max_position_embeddings"))
        npk_json_put_int(scaling, "original_max_position_embeddings",
                         npk_config_size(keys, "original_max_position_embeddings"));
    for (size_t i = 0; i < NPK_COUNT(scaling_reals); i++) {
        double value = real_or(keys, scaling_reals[i].gguf, 0);
        if (value > 0 && isfinite(value))
            npk_json_put(scaling, scaling_reals[i].config, npk_json_real(value, NPK_F32_DIGITS));
    }
    put_yarn_settings(keys, scaling, factor);
    npk_json_put(keys->config, "rope_scaling", scaling);
}

/* A runtime would ignore these, and answer with noise. */
static void refuse_scales(const npk_gguf_keys *keys, const npk_family *family, npk_notes *refusals)
{
    double head = (double)npk_json_get_int(keys->config, "query_pre_attn_scalar",
                                           npk_config_size(keys, "head_dim"));
    double hidden = (double)npk_config_size(keys, "hidden_size");
    const struct {
        const char *key;
        double neutral;
    } scales[] = {
        {"attention.scale", family->unscaled_scores ? 1 : 1 / sqrt(head)},
        {"embedding_scale", family->scales_embedding ? sqrt(hidden) : 1},
        {"residual_scale", 1},
        {"logit_scale", 1},
        {"expert_weights_scale", 1},
        {"attention.clamp_kqv", 0},
        {"attention.max_alibi_bias", 0},
    };
    for (size_t i = 0; i < NPK_COUNT(scales); i++) {
        double value = real_or(keys, scales[i].key, 0);
        if (value != 0 && !(fabs(value - scales[i].neutral) <= 1e-6 * scales[i].neutral))
            npk_notes_add(
                refusals, NULL, "%s.%s is %g, but the runtimes compute a %s model with %g",
                keys->architecture, scales[i].key, value, family->name, scales[i].neutral);
    }
}

/* Keys that are read outside the tables above, or that say nothing about the arithmetic of text. */
#define OTHER_KEYS                                                                                 \
    "vocab_size vision.* audio.* mm.* *_token_id n_deepstack_layers nextn_predict_layers ssm.* "   \
    "attention.value_length* attention.sliding_window_pattern attention.recurrent_layers "         \
    "attention.causal attention.scale attention.clamp_kqv attention.max_alibi_bias "               \
    "embedding_scale residual_scale logit_scale expert_weights_scale rope.dimension_* *mrope_* "   \
    "rope.scale_linear rope.scaling.type rope.scaling.factor rope.scaling.attn_factor "            \
    "rope.scaling.finetuned rope.scaling.yarn_* rope.section_order"

static void notice_unknown_keys(npk_job *job, const npk_gguf_keys *keys, const char *origin)
{
    npk_text unknown = {0};
    size_t length = strlen(keys->architecture);
    for (size_t i = 0; i < keys->gguf->values.count; i++) {
        const char *whole = ((const npk_gguf_value *)keys->gguf->values.items[i])->key;
        if (!npk_starts_with(whole, keys->architecture) || whole[length] != '.')
            continue;
        const char *key = whole + length + 1;
        bool known = npk_matches_any(key, OTHER_KEYS);
        for (size_t j = 0; j < NPK_COUNT(sizes); j++)
            known |= npk_equal(sizes[j].gguf, key);
        for (size_t j = 0; j < NPK_COUNT(reals); j++)
            known |= npk_equal(reals[j].gguf, key);
        if (!known)
            npk_text_printf(&unknown, ", %.80s", whole);
    }
    npk_notice_unknown_keys(job, origin, &unknown);
}

static npk_status find_family(const npk_gguf *gguf, const npk_family **family, npk_error *err)
{
    const char *architecture = npk_gguf_get_string(gguf, "general.architecture", NULL);
    if (!architecture)
        return npk_refuse(err, "%s: general.architecture is missing", gguf->path);
    if (npk_equal(architecture, "clip") ||
        npk_equal(npk_gguf_get_string(gguf, "general.type", ""), "mmproj"))
        return npk_refuse(err,
                          "%s is a vision or audio projector (mmproj), not a language model; "
                          "give the model's own GGUF",
                          gguf->path);
    if (npk_equal(npk_gguf_get_string(gguf, "general.type", ""), "adapter"))
        return npk_refuse_adapter_alone(gguf->path, NULL, err);

    *family = npk_family_by_gguf(architecture, npk_gguf_get_string(gguf, "general.basename", ""));
    if (*family)
        return NPK_OK;
    return npk_refuse(err, "%s: the architecture '%s' is not supported; we know %s", gguf->path,
                      architecture, npk_family_list().text);
}

npk_status npk_gguf_read_config(npk_model *model, npk_job *job, npk_error *err)
{
    const npk_family *family;
    NPK_TRY(find_family(model->gguf, &family, err));
    npk_gguf_keys keys = {model->gguf, npk_gguf_get_string(model->gguf, "general.architecture", ""),
                          NULL};
    const npk_model_type *type = npk_family_gguf_type(family, keys.architecture);
    const npk_gguf_tensor *embedding = npk_gguf_find_tensor(keys.gguf, "token_embd.weight");
    if (!embedding)
        return npk_refuse(err, "%s: token_embd.weight is missing", model->path);

    keys.config = npk_json_object();
    NPK_TRY(npk_json_own(&model->arena, keys.config, err));
    npk_json *architectures = npk_json_array();
    npk_json_push(architectures, npk_json_string(family->types[0].architecture));
    npk_json_put(keys.config, "architectures", architectures);
    npk_json_put_string(keys.config, "model_type", type->name);
    copy_numbers(&keys, &model->refusals);
    npk_json_put_int(keys.config, "vocab_size", embedding->dims[1]);
    npk_json_put_bool(keys.config, "tie_word_embeddings", !has_tensor(&keys, "output.weight"));
    npk_json_put_string(keys.config, "torch_dtype", "bfloat16");
    NPK_TRY(npk_config_fill(keys.config, family->gguf.defaults, err));
    derive_sizes(&keys);
    put_family_keys(&keys, family);
    put_rope(&keys, family, &model->refusals);
    put_layer_types(&keys, family);
    if (!family->gguf.has_scales)
        refuse_scales(&keys, family, &model->refusals);
    if (!flag_or(&keys, "attention.causal", true))
        npk_notes_add(&model->refusals, NULL,
                      "%s.attention.causal is false, but the runtimes attend causally",
                      keys.architecture);
    notice_unknown_keys(job, &keys, model->name);
    if (npk_gguf_key(&keys, "vision.block_count") || npk_gguf_key(&keys, "audio.block_count"))
        npk_notice(job, "%s has a vision or audio tower; only its language weights are converted",
                   model->name);
    return npk_model_set_config(model, family, npk_json_share(keys.config), model->path, err);
}
