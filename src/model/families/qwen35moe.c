/* Qwen3.5 and 3.6 with experts, one of which every token uses. */
#include "model/families/common.h"

/* clang-format off */
static const npk_rule experts[] = {
    MUST("moe_router.weight", "ffn_gate_inp.weight", IN_EVERY_LAYER, EXPERTS, HIDDEN, TRANSPOSED),
    MUST("shared_expert_gate.weight", "ffn_gate_inp_shexp.weight",
         IN_EVERY_LAYER, ONE, HIDDEN, VECTOR),
    MUST("mlp.gate_exps_proj.weight", "ffn_gate_exps.weight",
         IN_EVERY_LAYER, EXPERTS_FFN, HIDDEN, EXPERTS),
    MUST("mlp.up_exps_proj.weight", "ffn_up_exps.weight",
         IN_EVERY_LAYER, EXPERTS_FFN, HIDDEN, EXPERTS),
    MUST("mlp.down_exps_proj.weight", "ffn_down_exps.weight",
         IN_EVERY_LAYER, EXPERTS_HIDDEN, FFN, EXPERTS),
    MUST("mlp.share_gate_exps_proj.weight", "ffn_gate_shexp.weight",
         IN_EVERY_LAYER, SHARED_FFN, HIDDEN, MATRIX),
    MUST("mlp.share_up_exps_proj.weight", "ffn_up_shexp.weight",
         IN_EVERY_LAYER, SHARED_FFN, HIDDEN, MATRIX),
    MUST("mlp.share_down_exps_proj.weight", "ffn_down_shexp.weight",
         IN_EVERY_LAYER, HIDDEN, SHARED_FFN, MATRIX),
    {0},
};
/* clang-format on */

static void configure(const npk_gguf_keys *keys)
{
    npk_qwen35_configure(keys);
    npk_normalise_routing(keys);
}

const npk_family npk_qwen35moe = {
    .name = "qwen35moe",
    .types = {{"qwen3_5_moe", "Qwen3_5MoeForCausalLM", .gguf = "qwen35moe"},
              {.name = "qwen3_5_moe_text"}},
    .rules = {npk_qwen35_rules, npk_post_attention_norm_rules, npk_qk_norm_rules, npk_common_rules,
              experts},
    .window_needs_switch = true,
    .gguf = {.configure = configure, .layer_type = npk_qwen35_layer_type},
    .layer_prefix = "model.layer.",
};
