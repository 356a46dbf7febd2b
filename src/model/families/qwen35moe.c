/* Qwen3.5 and 3.6 with experts, one of which every token uses. */
#include "model/families/common.h"

/* clang-format off */
static const npk_rule experts[] = {
    MUST("moe_router.weight", "ffn_gate_inp.weight", IN_EVERY_LAYER, EXPERTS, HIDDEN, TRANSPOSED,
         .hf = "mlp.gate.weight"),
    MUST("shared_expert_gate.weight", "ffn_gate_inp_shexp.weight",
         IN_EVERY_LAYER, ONE, HIDDEN, VECTOR,
         .hf = "mlp.shared_expert_gate.weight"),
    MUST("mlp.gate_exps_proj.weight", "ffn_gate_exps.weight",
         IN_EVERY_LAYER, EXPERTS_FFN, HIDDEN, EXPERTS,
         .hf = "mlp.experts.gate_up_proj"),
    MUST("mlp.up_exps_proj.weight", "ffn_up_exps.weight",
         IN_EVERY_LAYER, EXPERTS_FFN, HIDDEN, EXPERTS,
         .hf = "mlp.experts.gate_up_proj"),
    MUST("mlp.down_exps_proj.weight", "ffn_down_exps.weight",
         IN_EVERY_LAYER, EXPERTS_HIDDEN, FFN, EXPERTS,
         .hf = "mlp.experts.down_proj"),
    MUST("mlp.share_gate_exps_proj.weight", "ffn_gate_shexp.weight",
         IN_EVERY_LAYER, SHARED_FFN, HIDDEN, MATRIX,
         .hf = "mlp.shared_expert.gate_proj.weight"),
    MUST("mlp.share_up_exps_proj.weight", "ffn_up_shexp.weight",
         IN_EVERY_LAYER, SHARED_FFN, HIDDEN, MATRIX,
         .hf = "mlp.shared_expert.up_proj.weight"),
    MUST("mlp.share_down_exps_proj.weight", "ffn_down_shexp.weight",
         IN_EVERY_LAYER, HIDDEN, SHARED_FFN, MATRIX,
         .hf = "mlp.shared_expert.down_proj.weight"),
    {0},
};

static const char defaults[] = JSON({
    "vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40, "num_attention_heads": 16,
    "num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768,
    "hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
    "partial_rotary_factor": 0.25, "tie_word_embeddings": false, "attn_output_gate": true,
    "full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
    "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
    "num_experts": 256, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
    "num_experts_per_tok": 8, "norm_topk_prob": true});
/* clang-format on */

static void configure(const npk_gguf_keys *keys)
{
    npk_qwen35_configure(keys);
    npk_normalise_routing(keys);
}

/* FastFlowLM reads the experts' width under this key. */
static npk_status adapt(npk_json *config, npk_error *err)
{
    (void)err;
    npk_json_put_shared(config, "intermediate_size", npk_json_get(config, "moe_intermediate_size"));
    return NPK_OK;
}

const npk_family npk_qwen35moe = {
    .name = "qwen35moe",
    .types = {{"qwen3_5_moe", "Qwen3_5MoeForCausalLM", .gguf = "qwen35moe"},
              {.name = "qwen3_5_moe_text"},
              {.name = NPK_MINICPM_TYPE}},
    .rules = {npk_qwen35_rules, npk_post_attention_norm_rules, npk_qk_norm_rules, npk_common_rules,
              experts},
    .recipe = npk_experts_recipe,
    .window_needs_switch = true,
    .own_keys = NPK_MINICPM_KEYS,
    .gguf = {.configure = configure, .layer_type = npk_qwen35_layer_type},
    .layer_prefix = "model.layer.",
    .hf = {.model_type = "qwen3_5_moe_text",
           .defaults = defaults,
           .offsets_norms = true,
           .adapt = adapt},
};
