/* gpt-oss: experts with biases, attention sinks, and a window in every other layer. */
#include "model/config.h"
#include "model/families/common.h"

/* clang-format off */
static const npk_rule rules[] = {
    MUST("self_attn.sinks.weight", "attn_sinks.weight", IN_EVERY_LAYER, ONE, HEADS, VECTOR,
         .hf = "self_attn.sinks"),
    MUST("mlp.router.weight", "ffn_gate_inp.weight", IN_EVERY_LAYER, EXPERTS, HIDDEN, ROUTER),
    MUST("mlp.router.bias", "ffn_gate_inp.bias", IN_EVERY_LAYER, ONE, EXPERTS, VECTOR),
    MUST("mlp.experts.gate_proj_bias", "ffn_gate_exps.bias", IN_EVERY_LAYER, EXPERTS, FFN, PLAIN,
         .hf = "mlp.experts.gate_up_proj_bias"),
    MUST("mlp.experts.up_proj_bias", "ffn_up_exps.bias", IN_EVERY_LAYER, EXPERTS, FFN, PLAIN,
         .hf = "mlp.experts.gate_up_proj_bias"),
    MUST("mlp.experts.down_proj_bias", "ffn_down_exps.bias",
         IN_EVERY_LAYER, EXPERTS, HIDDEN, PLAIN),
    MUST("mlp.experts.gate_proj.weight", "ffn_gate_exps.weight",
         IN_EVERY_LAYER, EXPERTS_FFN, HIDDEN, FUSED_EXPERTS,
         .hf = "mlp.experts.gate_up_proj"),
    MUST("mlp.experts.up_proj.weight", "ffn_up_exps.weight",
         IN_EVERY_LAYER, EXPERTS_FFN, HIDDEN, FUSED_EXPERTS,
         .hf = "mlp.experts.gate_up_proj"),
    MUST("mlp.experts.down_proj.weight", "ffn_down_exps.weight",
         IN_EVERY_LAYER, EXPERTS_HIDDEN, FFN, FUSED_EXPERTS,
         .hf = "mlp.experts.down_proj"),
    {0},
};

static const char defaults[] = JSON({
    "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
    "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "sliding_window": 128,
    "max_position_embeddings": 131072, "hidden_act": "silu", "rms_norm_eps": 1e-05,
    "rope_theta": 150000.0, "tie_word_embeddings": false, "num_experts": 128,
    "num_experts_per_tok": 4});

static const char default_rope[] = JSON({"rope_scaling": {
    "rope_type": "yarn", "factor": 32.0, "beta_fast": 32.0, "beta_slow": 1.0, "truncate": false,
    "original_max_position_embeddings": 4096}});
/* clang-format on */

static void configure(const npk_gguf_keys *keys)
{
    npk_json_put_int(keys->config, "num_local_experts", npk_config_size(keys, "num_experts"));
}

static const char *layer_type(const npk_gguf_keys *keys, size_t layer)
{
    (void)keys;
    return layer % 2 ? "full_attention" : "sliding_attention";
}

static npk_status adapt(npk_json *config, npk_error *err)
{
    npk_json_put_shared(config, "num_local_experts", npk_json_get(config, "num_experts"));
    npk_list_layers(config, 2, false);
    return npk_json_get(config, "rope_parameters") ? NPK_OK
                                                   : npk_config_fill(config, default_rope, err);
}

const npk_family npk_gpt_oss = {
    .name = "gpt-oss",
    .types = {{"gpt_oss", "GptOssForCausalLM", .gguf = "gpt-oss gptoss"}},
    .rules = {rules, npk_post_attention_norm_rules, npk_common_rules},
    .recipe = npk_experts_recipe,
    .clamps_gates = true,
    .gguf = {.defaults = JSON({"rms_norm_eps" : 1e-05, "rope_theta" : 150000.0}),
             .scaling_type = "yarn",
             .splitter = "gpt-4o",
             .configure = configure,
             .layer_type = layer_type},
    .hf = {.model_type = "gpt_oss",
           .defaults = defaults,
           .transposes_experts = true,
           .adapt = adapt},
};
