/* Gemma 4: Gemma 3 with an embedding for each layer, and last layers that share keys and values. */
#include <inttypes.h>
#include <stdio.h>

#include "model/families/common.h"

/* clang-format off */
static const npk_rule rules[] = {
    MUST("model.per_layer_token_embd.weight", "per_layer_token_embd.weight",
         ONCE, VOCAB, PER_LAYER_ALL, EMBEDDING,
         .hf = "model.embed_tokens_per_layer.weight"),
    MUST("model.per_layer_proj_norm.weight", "per_layer_proj_norm.weight",
         ONCE, ONE, PER_LAYER, VECTOR,
         .hf = "model.per_layer_projection_norm.weight"),
    MUST("model.per_layer_model_proj.weight", "per_layer_model_proj.weight",
         ONCE, PER_LAYER_ALL, HIDDEN, PER_LAYER_PROJECTION,
         .hf = "model.per_layer_model_projection.weight"),
    MUST("inp_gate.weight", "inp_gate.weight", IN_EVERY_LAYER, PER_LAYER, HIDDEN, MV_AND_MM,
         .hf = "per_layer_input_gate.weight"),
    MUST("per_layer_projection.weight", "proj.weight",
         IN_EVERY_LAYER, HIDDEN, PER_LAYER, MV_AND_MM),
    MUST("post_layernorm.weight", "post_norm.weight", IN_EVERY_LAYER, ONE, HIDDEN, VECTOR,
         .hf = "post_per_layer_input_norm.weight"),
    {0},
};

const npk_rule npk_layer_scale_rules[] = {
    MUST("layer_output_scale.weight", "layer_output_scale.weight",
         IN_EVERY_LAYER, ONE, ONE, VECTOR,
         .hf = "layer_scalar"),
    {0},
};

const char npk_gemma4_defaults[] = JSON({
    "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512,
    "max_position_embeddings": 131072, "hidden_act": "gelu_pytorch_tanh", "rms_norm_eps": 1e-06,
    "tie_word_embeddings": true, "sliding_window": 512, "hidden_size_per_layer_input": 256,
    "rope_theta": 1000000.0, "rope_local_base_freq": 10000.0, "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 10000.0},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25,
                           "rope_theta": 1000000.0}}});
/* clang-format on */

static void configure(const npk_gguf_keys *keys)
{
    const npk_gguf_value *widths = npk_gguf_key(keys, "feed_forward_length");
    int64_t last = 0;
    npk_gguf_int_at(widths, widths ? widths->count - 1 : 0, &last);
    npk_json_put_bool(keys->config, "use_double_wide_mlp",
                      last > npk_gguf_size(keys, "feed_forward_length"));
    npk_json_put_shared(keys->config, "vocab_size_per_layer_input",
                        npk_json_get(keys->config, "vocab_size"));
    if (npk_gguf_key(keys, "attention.key_length_swa"))
        npk_json_put_int(keys->config, "global_head_dim",
                         npk_gguf_size(keys, "attention.key_length"));
    npk_json_put_int(keys->config, "hidden_size_per_layer_input",
                     npk_gguf_size(keys, "embedding_length_per_layer_input"));

    /* The last layer has no window. */
    int64_t layer = npk_config_size(keys, "num_hidden_layers") - 1, heads = 0;
    npk_name values;
    snprintf(values.text, sizeof values.text, "blk.%" PRId64 ".attn_v.weight", layer);
    if (npk_gguf_size(keys, "attention.shared_kv_layers") ||
        npk_gguf_find_tensor(keys->gguf, values.text))
        return;
    npk_json_put_bool(keys->config, "attention_k_eq_v", true);
    if (npk_gguf_int_at(npk_gguf_key(keys, "attention.head_count_kv"), (size_t)layer, &heads))
        npk_json_put_int(keys->config, "num_global_key_value_heads", heads);
}

static const npk_family *variant(npk_json *config)
{
    if (npk_json_get_int(config, "hidden_size_per_layer_input", 1) != 0)
        return &npk_gemma4;
    npk_json_put_string(config, "model_type", npk_gemma4_12b.types[0].name);
    return &npk_gemma4_12b;
}

/* Newer configs give the larger heads layer by layer. RoPE stays in rope_parameters, since a key at
 * the top would count for both kinds of layer. */
npk_status npk_gemma4_adapt(npk_json *config, npk_error *err)
{
    (void)err;
    if (npk_json_get(config, "per_layer_config"))
        npk_json_put_shared(config, "global_head_dim", npk_json_get(config, "head_dim"));
    for (npk_json_member m = {0}; npk_json_next(npk_json_get(config, "per_layer_config"), &m);) {
        const npk_json *size = npk_json_get(m.value, "head_dim");
        const npk_json *heads = npk_json_get(m.value, "num_key_value_heads");
        if (size)
            npk_json_put_shared(config, "global_head_dim", size);
        if (heads)
            npk_json_put_shared(config, "num_global_key_value_heads", heads);
    }
    npk_json_remove(config, "per_layer_config");
    npk_json_remove(config, "partial_rotary_factor");
    if (npk_json_get(config, "rope_parameters"))
        npk_json_remove(config, "rope_scaling");
    npk_list_layers(config, 6, true);
    return NPK_OK;
}

static const npk_block_recipe recipe[] = {
    {NPK_BLOCK_MIXER, "input_layernorm.weight", "post_attention_layernorm.weight"},
    {NPK_BLOCK_FEED_FORWARD, "pre_feedforward_layernorm.weight",
     "post_feedforward_layernorm.weight"},
    {NPK_BLOCK_LAYER_INPUT, NULL, "post_layernorm.weight"},
    {0},
};

const npk_family npk_gemma4 = {
    .name = "gemma4",
    .types = {{"gemma4", "Gemma4ForCausalLM", .gguf = "gemma4"}, {.name = "gemma4_text"}},
    .rules = {rules, npk_layer_scale_rules, npk_gemma_norm_rules, npk_post_attention_norm_rules,
              npk_qk_norm_rules, npk_common_rules, npk_dense_rules},
    .recipe = recipe,
    .activation = NPK_GELU_TANH,
    .local_theta = 10000,
    .scales_embedding = true,
    .unscaled_scores = true,
    .normalises_values = true,
    .variant = variant,
    .gguf = {.defaults = npk_gemma_gguf_defaults, .configure = configure},
    .hf = {.model_type = "gemma4_text", .defaults = npk_gemma4_defaults, .adapt = npk_gemma4_adapt},
};
