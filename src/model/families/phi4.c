/* Phi-3 and Phi-4. Both kinds of source fuse q, k and v, and gate and up. A GGUF has q and k in
 * Hugging Face order, so they are not moved as Llama's are. */
#include "model/families/common.h"

/* clang-format off */
static const npk_rule rules[] = {
    MUST("self_attn.q_proj.weight", "attn_qkv.weight",
         IN_ATTENTION, QUERIES, HIDDEN, MATRIX, .hf = "self_attn.qkv_proj.weight"),
    MUST("self_attn.k_proj.weight", "attn_qkv.weight",
         IN_ATTENTION, KEYS, HIDDEN, MATRIX, .hf = "self_attn.qkv_proj.weight"),
    MUST("self_attn.v_proj.weight", "attn_qkv.weight",
         IN_ATTENTION, KEYS, HIDDEN, MATRIX, .hf = "self_attn.qkv_proj.weight"),
    MUST("mlp.gate_proj.weight", "ffn_up.weight",
         IN_EVERY_LAYER, FFN, HIDDEN, MATRIX, .hf = "mlp.gate_up_proj.weight"),
    MUST("mlp.up_proj.weight", "ffn_up.weight",
         IN_EVERY_LAYER, FFN, HIDDEN, MATRIX, .hf = "mlp.gate_up_proj.weight"),
    MAY("rope.short.weight", "rope_factors_short.weight", ONCE, ONE, ANY, VECTOR),
    MAY("rope.long.weight", "rope_factors_long.weight", ONCE, ONE, ANY, VECTOR),
    {0},
};

static const char defaults[] = JSON({
    "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192,
    "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 4096,
    "original_max_position_embeddings": 4096, "hidden_act": "silu", "rms_norm_eps": 1e-05,
    "rope_theta": 10000.0, "tie_word_embeddings": false});
/* clang-format on */

const npk_family npk_phi4 = {
    .name = "phi4",
    .types = {{"phi3", "Phi3ForCausalLM", .gguf = "phi3"}},
    .rules = {rules, npk_common_rules, npk_dense_rules},
    .recipe = npk_dense_recipe,
    .gguf = {.strips_after_turns = true},
    .hf = {.model_type = "phi3", .defaults = defaults},
};
