/* Qwen3 with experts. */
#include "model/families/common.h"

/* clang-format off */
static const npk_rule experts[] = {
    MUST("mlp.gate.weight", "ffn_gate_inp.weight", IN_EVERY_LAYER, EXPERTS, HIDDEN, PLAIN),
    MUST("mlp.experts.gate_proj.weight", "ffn_gate_exps.weight",
         IN_EVERY_LAYER, EXPERTS_FFN, HIDDEN, EXPERTS,
         .hf = "mlp.experts.gate_up_proj"),
    MUST("mlp.experts.up_proj.weight", "ffn_up_exps.weight",
         IN_EVERY_LAYER, EXPERTS_FFN, HIDDEN, EXPERTS,
         .hf = "mlp.experts.gate_up_proj"),
    MUST("mlp.experts.down_proj.weight", "ffn_down_exps.weight",
         IN_EVERY_LAYER, EXPERTS_HIDDEN, FFN, EXPERTS,
         .hf = "mlp.experts.down_proj"),
    MAY("mlp.shared_expert.gate_proj.weight", "ffn_gate_shexp.weight",
        IN_EVERY_LAYER, SHARED_FFN, HIDDEN, MATRIX),
    MAY("mlp.shared_expert.up_proj.weight", "ffn_up_shexp.weight",
        IN_EVERY_LAYER, SHARED_FFN, HIDDEN, MATRIX),
    MAY("mlp.shared_expert.down_proj.weight", "ffn_down_shexp.weight",
        IN_EVERY_LAYER, HIDDEN, SHARED_FFN, MATRIX),
    MAY("mlp.shared_expert_gate.weight", "ffn_gate_inp_shexp.weight",
        IN_EVERY_LAYER, ONE, HIDDEN, VECTOR),
    {0},
};

static const char defaults[] = JSON({
    "vocab_size": 151936, "hidden_size": 2048, "num_hidden_layers": 24, "num_attention_heads": 32,
    "num_key_value_heads": 4, "max_position_embeddings": 32768, "hidden_act": "silu",
    "rms_norm_eps": 1e-06, "rope_theta": 10000.0, "tie_word_embeddings": false, "num_experts": 128,
    "moe_intermediate_size": 768, "num_experts_per_tok": 8, "norm_topk_prob": false});
/* clang-format on */

const npk_family npk_qwen3moe = {
    .name = "qwen3moe",
    .types = {{"qwen3moe", "Qwen3MoeForCausalLM", .gguf = "qwen3moe"}, {.name = "qwen3_moe"}},
    .rules = {npk_qk_norm_rules, npk_common_rules, experts},
    .recipe = npk_experts_recipe,
    .window_needs_switch = true,
    .gguf = {.configure = npk_normalise_routing},
    .hf = {.model_type = "qwen3_moe", .defaults = defaults},
};
