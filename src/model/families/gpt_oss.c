/* gpt-oss: experts with biases, attention sinks, and a window in every other layer. */
#include "model/families/common.h"

/* clang-format off */
static const npk_rule rules[] = {
    MUST("self_attn.sinks.weight", "attn_sinks.weight", IN_EVERY_LAYER, ONE, HEADS, VECTOR),
    MUST("mlp.router.weight", "ffn_gate_inp.weight", IN_EVERY_LAYER, EXPERTS, HIDDEN, ROUTER),
    MUST("mlp.router.bias", "ffn_gate_inp.bias", IN_EVERY_LAYER, ONE, EXPERTS, VECTOR),
    MUST("mlp.experts.gate_proj_bias", "ffn_gate_exps.bias", IN_EVERY_LAYER, EXPERTS, FFN, PLAIN),
    MUST("mlp.experts.up_proj_bias", "ffn_up_exps.bias", IN_EVERY_LAYER, EXPERTS, FFN, PLAIN),
    MUST("mlp.experts.down_proj_bias", "ffn_down_exps.bias",
         IN_EVERY_LAYER, EXPERTS, HIDDEN, PLAIN),
    MUST("mlp.experts.gate_proj.weight", "ffn_gate_exps.weight",
         IN_EVERY_LAYER, EXPERTS_FFN, HIDDEN, FUSED_EXPERTS),
    MUST("mlp.experts.up_proj.weight", "ffn_up_exps.weight",
         IN_EVERY_LAYER, EXPERTS_FFN, HIDDEN, FUSED_EXPERTS),
    MUST("mlp.experts.down_proj.weight", "ffn_down_exps.weight",
         IN_EVERY_LAYER, EXPERTS_HIDDEN, FFN, FUSED_EXPERTS),
    {0},
};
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

const npk_family npk_gpt_oss = {
    .name = "gpt-oss",
    .types = {{"gpt_oss", "GptOssForCausalLM", .gguf = "gpt-oss gptoss"}},
    .rules = {rules, npk_post_attention_norm_rules, npk_common_rules},
    .gguf = {.defaults = JSON({"rms_norm_eps" : 1e-05, "rope_theta" : 150000.0}),
             .scaling_type = "yarn",
             .splitter = "gpt-4o",
             .configure = configure,
             .layer_type = layer_type},
};
