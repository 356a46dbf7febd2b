/* Qwen3 with experts. */
#include "model/families/common.h"

/* clang-format off */
static const npk_rule experts[] = {
    MUST("mlp.gate.weight", "ffn_gate_inp.weight", IN_EVERY_LAYER, EXPERTS, HIDDEN, PLAIN),
    MUST("mlp.experts.gate_proj.weight", "ffn_gate_exps.weight",
         IN_EVERY_LAYER, EXPERTS_FFN, HIDDEN, EXPERTS),
    MUST("mlp.experts.up_proj.weight", "ffn_up_exps.weight",
         IN_EVERY_LAYER, EXPERTS_FFN, HIDDEN, EXPERTS),
    MUST("mlp.experts.down_proj.weight", "ffn_down_exps.weight",
         IN_EVERY_LAYER, EXPERTS_HIDDEN, FFN, EXPERTS),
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
/* clang-format on */

const npk_family npk_qwen3moe = {
    .name = "qwen3moe",
    .types = {{"qwen3moe", "Qwen3MoeForCausalLM", .gguf = "qwen3moe"}, {.name = "qwen3_moe"}},
    .rules = {npk_qk_norm_rules, npk_common_rules, experts},
    .window_needs_switch = true,
    .gguf = {.configure = npk_normalise_routing},
};
