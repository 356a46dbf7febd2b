/* From a GGUF's metadata to a flat Hugging Face config. */
#include <math.h>
#include <stdio.h>
#include <strings.h>

#include "base/checked.h"
#include "source/gguf/source.h"

enum { F32_DIGITS = 7 };

typedef struct {
    const npk_gguf *gguf;
    const npk_family *family;
    npk_json *config;
    npk_notes *refusals;
} translation;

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
    {"rope.freq_base", "rope_theta"},
    {"rope.freq_base_swa", "rope_local_base_freq"},
    {"final_logit_softcapping", "final_logit_softcapping"},
    {"attn_logit_softcapping", "attn_logit_softcapping"},
};

static const npk_gguf_value *find(const translation *t, const char *key)
{
    char whole[128];
    snprintf(whole, sizeof whole, "%s.%s", t->family->gguf_architecture, key);
    return npk_gguf_find(t->gguf, whole);
}

/* A size may be given per layer, with 0 for a layer that lacks the part. */
static int64_t first_size(const npk_gguf_value *value)
{
    int64_t size = 0;
    for (size_t i = 0; !size && npk_gguf_int_at(value, i, &size); i++)
        continue;
    return size;
}

static double real_or(const translation *t, const char *key, double fallback)
{
    npk_gguf_real_at(find(t, key), 0, &fallback);
    return fallback;
}

static int64_t size_of(const translation *t, const char *config_key)
{
    return npk_json_get_int(t->config, config_key, 0);
}

static bool is_family(const translation *t, const char *prefix)
{
    return npk_starts_with(t->family->name, prefix);
}

static void copy_numbers(const translation *t)
{
    for (size_t i = 0; i < NPK_COUNT(sizes); i++) {
        int64_t size = first_size(find(t, sizes[i].gguf));
        if (size)
            npk_json_put_int(t->config, sizes[i].config, size);
    }
    for (size_t i = 0; i < NPK_COUNT(reals); i++) {
        double value = real_or(t, reals[i].gguf, 0);
        if (!isfinite(value) || value < 0)
            npk_notes_add(t->refusals, NULL, "%s is %g; expected a positive number", reals[i].gguf,
                          value);
        else if (value != 0)
            npk_json_put(t->config, reals[i].config, npk_json_real(value, F32_DIGITS));
    }
}

/* FastFlowLM takes 0 for a missing key, so what a GGUF leaves to a default is spelt out. */
static void derive_sizes(const translation *t)
{
    int64_t heads = size_of(t, "num_attention_heads"), layers = size_of(t, "num_hidden_layers");
    if (!size_of(t, "head_dim") && heads > 0)
        npk_json_put_int(t->config, "head_dim", size_of(t, "hidden_size") / heads);
    if (!size_of(t, "num_key_value_heads"))
        npk_json_put_int(t->config, "num_key_value_heads", heads);
    if (!npk_json_get(t->config, "rope_theta"))
        npk_json_put(t->config, "rope_theta", npk_json_real(10000, F32_DIGITS));

    int64_t drafts = first_size(find(t, "nextn_predict_layers"));
    if (drafts > 0 && drafts < layers)
        npk_json_put_int(t->config, "num_hidden_layers", layers - drafts);

    int64_t inner = first_size(find(t, "ssm.inner_size"));
    if (size_of(t, "linear_num_value_heads") > 0 && inner)
        npk_json_put_int(t->config, "linear_value_head_dim",
                         inner / size_of(t, "linear_num_value_heads"));
    else if (size_of(t, "linear_key_head_dim") > 0)
        npk_json_put_int(t->config, "linear_num_value_heads",
                         inner / size_of(t, "linear_key_head_dim"));
}

static const char *layer_type(const translation *t, size_t layer)
{
    const npk_gguf_value *windows = find(t, "attention.sliding_window_pattern");
    int64_t value = 1;
    if (is_family(t, "lfm2")) {
        npk_gguf_int_at(find(t, "attention.head_count_kv"), layer, &value);
        return value ? "full_attention" : "conv";
    }
    if (is_family(t, "qwen35")) {
        int64_t interval = npk_json_get_int(t->config, "full_attention_interval", 4);
        value = interval <= 0 || (int64_t)(layer + 1) % interval != 0;
        npk_gguf_int_at(find(t, "attention.recurrent_layers"), layer, &value);
        return value ? "linear_attention" : "full_attention";
    }
    if (is_family(t, "gpt-oss"))
        value = layer % 2 == 0;
    else if (windows && windows->is_array && layer < windows->count)
        value = windows->kind == NPK_GGUF_BOOL            ? windows->numbers[layer]
                : npk_gguf_int_at(windows, layer, &value) ? value
                                                          : 1;
    else
        return NULL;
    return value ? "sliding_attention" : "full_attention";
}

static void put_layer_types(const translation *t)
{
    int64_t layers = size_of(t, "num_hidden_layers");
    if (layers <= 0 || layers > NPK_MAX_LAYERS || !layer_type(t, (size_t)layers - 1))
        return;
    npk_json *types = npk_json_array();
    for (size_t layer = 0; layer < (size_t)layers; layer++)
        npk_json_push(types, npk_json_string(layer_type(t, layer)));
    npk_json_put(t->config, "layer_types", types);
}

static bool has_tensor(const translation *t, const char *name)
{
    return npk_gguf_find_tensor(t->gguf, name) != NULL;
}

static void put_family_keys(const translation *t)
{
    npk_json *config = t->config;
    npk_json_put_string(config, "hidden_act", is_family(t, "gemma") ? "gelu_pytorch_tanh" : "silu");
    npk_json_put_bool(config, "attention_bias", has_tensor(t, "blk.0.attn_q.bias"));
    if (has_tensor(t, "blk.0.ffn_up.bias"))
        npk_json_put_bool(config, "mlp_bias", true);
    if (is_family(t, "qwen2"))
        npk_json_put_bool(config, "qk_norm", false);
    if (is_family(t, "qwen35"))
        npk_json_put_bool(config, "attn_output_gate", true);
    if (is_family(t, "gpt-oss"))
        npk_json_put_int(config, "num_local_experts", size_of(t, "num_experts"));
    else if (size_of(t, "num_experts"))
        npk_json_put_bool(config, "norm_topk_prob", true);
    if (is_family(t, "gemma3")) {
        /* A GGUF has neither number; the 27B, of 62 layers, scales queries by hidden / heads. */
        int64_t pattern = first_size(find(t, "attention.sliding_window_pattern"));
        int64_t heads = size_of(t, "num_attention_heads");
        bool is_27b = size_of(t, "num_hidden_layers") == 62 && heads > 0;
        npk_json_put_int(config, "sliding_window_pattern", pattern > 1 ? pattern : 6);
        npk_json_put_int(config, "query_pre_attn_scalar",
                         is_27b ? size_of(t, "hidden_size") / heads : size_of(t, "head_dim"));
    }
    if (is_family(t, "gemma4")) {
        const npk_gguf_value *widths = find(t, "feed_forward_length");
        int64_t last = 0;
        npk_gguf_int_at(widths, widths ? widths->count - 1 : 0, &last);
        npk_json_put_bool(config, "use_double_wide_mlp", last > first_size(widths));
        if (find(t, "attention.key_length_swa"))
            npk_json_put_int(config, "global_head_dim",
                             first_size(find(t, "attention.key_length")));
    }
}

static void put_rope(const translation *t)
{
    static const key_pair scaling_reals[] = {
        {"rope.scaling.attn_factor", "attention_factor"},
        {"rope.scaling.yarn_attn_factor", "attention_factor"},
        {"rope.scaling.yarn_beta_fast", "beta_fast"},
        {"rope.scaling.yarn_beta_slow", "beta_slow"},
    };
    int64_t rotated = first_size(find(t, "rope.dimension_count")), head = size_of(t, "head_dim");
    if (rotated > 0 && rotated < head)
        npk_json_put(t->config, "partial_rotary_factor",
                     npk_json_real((double)rotated / (double)head, 15));

    const npk_gguf_string *stated = npk_gguf_string_at(find(t, "rope.scaling.type"), 0);
    double factor = real_or(t, "rope.scaling.factor", real_or(t, "rope.scale_linear", 0));
    const char *type = stated ? stated->text : "linear";
    if (npk_equal(type, "none") || npk_equal(type, "longrope") || factor == 0 || factor == 1)
        return; /* Phi's long RoPE travels as two tensors */
    if (!(npk_equal(type, "linear") || npk_equal(type, "yarn")) || !isfinite(factor) ||
        factor < 0 || real_or(t, "rope.scaling.yarn_log_multiplier", 0) != 0) {
        npk_notes_add(t->refusals, NULL, "RoPE scaling '%s' by %g cannot be stated in config.json",
                      type, factor);
        return;
    }
    npk_json *scaling = npk_json_object();
    npk_json_put_string(scaling, "rope_type", type);
    npk_json_put(scaling, "factor", npk_json_real(factor, F32_DIGITS));
    if (size_of(t, "original_max_position_embeddings"))
        npk_json_put_int(scaling, "original_max_position_embeddings",
                         size_of(t, "original_max_position_embeddings"));
    for (size_t i = 0; i < NPK_COUNT(scaling_reals); i++) {
        double value = real_or(t, scaling_reals[i].gguf, 0);
        if (value > 0 && isfinite(value))
            npk_json_put(scaling, scaling_reals[i].config, npk_json_real(value, F32_DIGITS));
    }
    npk_json_put(t->config, "rope_scaling", scaling);
}

/* A runtime would ignore these, and answer with noise. */
static void refuse_scales(const translation *t)
{
    double head =
        (double)npk_json_get_int(t->config, "query_pre_attn_scalar", size_of(t, "head_dim"));
    double hidden = (double)size_of(t, "hidden_size");
    const struct {
        const char *key;
        double neutral;
    } scales[] = {
        {"attention.scale", is_family(t, "gemma4") ? 1 : 1 / sqrt(head)},
        {"embedding_scale", t->family->scales_embedding ? sqrt(hidden) : 1},
        {"residual_scale", 1},
        {"logit_scale", 1},
        {"expert_weights_scale", 1},
        {"attention.clamp_kqv", 0},
        {"attention.max_alibi_bias", 0},
    };
    for (size_t i = 0; i < NPK_COUNT(scales); i++) {
        double value = real_or(t, scales[i].key, 0);
        if (value != 0 && !(fabs(value - scales[i].neutral) <= 1e-6 * scales[i].neutral))
            npk_notes_add(t->refusals, NULL,
                          "%s.%s is %g, but the runtimes compute a %s model with %g",
                          t->family->gguf_architecture, scales[i].key, value, t->family->name,
                          scales[i].neutral);
    }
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
        return npk_refuse(err, "%s is a LoRA adapter; merge it into its base model first",
                          gguf->path);

    *family = npk_family_by_architecture(architecture);
    if (npk_equal(architecture, "llama") &&
        strncasecmp(npk_gguf_get_string(gguf, "general.basename", ""), "Nanbeige", 8) == 0)
        *family = npk_family_by_name("nanbeige");
    if (*family)
        return NPK_OK;
    npk_text known = {0};
    npk_family_list(&known);
    npk_status status = npk_refuse(err, "%s: the architecture '%s' is not supported; we know %s",
                                   gguf->path, architecture, npk_text_get(&known));
    npk_text_free(&known);
    return status;
}

npk_status npk_gguf_read_config(npk_model *model, npk_job *job, npk_error *err)
{
    translation t = {model->gguf, NULL, NULL, &model->refusals};
    NPK_TRY(find_family(t.gguf, &t.family, err));
    const npk_gguf_tensor *embedding = npk_gguf_find_tensor(t.gguf, "token_embd.weight");
    if (!embedding)
        return npk_refuse(err, "%s: token_embd.weight is missing", model->path);

    t.config = npk_json_object();
    npk_json *architectures = npk_json_array();
    npk_json_push(architectures, npk_json_string(t.family->architecture));
    npk_json_put(t.config, "architectures", architectures);
    npk_json_put_string(t.config, "model_type", t.family->model_types[0]);
    copy_numbers(&t);
    npk_json_put_int(t.config, "vocab_size", embedding->dims[1]);
    npk_json_put_bool(t.config, "tie_word_embeddings", !has_tensor(&t, "output.weight"));
    npk_json_put_string(t.config, "torch_dtype", "bfloat16");
    derive_sizes(&t);
    put_family_keys(&t);
    put_rope(&t);
    put_layer_types(&t);
    refuse_scales(&t);
    if (find(&t, "vision.block_count") || find(&t, "audio.block_count"))
        npk_notice(job, "%s has a vision or audio tower; only its language weights are converted",
                   model->name);
    return npk_model_set_config(model, t.family, t.config, model->path, err);
}
