/* Qwen3, and the language model of Qwen3-VL. */
#include "model/families/common.h"

/* clang-format off */
static const char defaults[] = JSON({
    "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
    "num_hidden_layers": 32, "num_attention_heads": 32, "head_dim": 128,
    "max_position_embeddings": 32768, "hidden_act": "silu", "rms_norm_eps": 1e-06,
    "rope_theta": 10000.0, "tie_word_embeddings": false, "use_sliding_window": false});
/* clang-format on */

const npk_family npk_qwen3 = {
    .name = "qwen3",
    .types = {{"qwen3", "Qwen3ForCausalLM"}, {.name = "qwen3_vl"}, {.name = "qwen3_vl_text"}},
    .rules = {npk_qk_norm_rules, npk_common_rules, npk_dense_rules},
    .recipe = npk_dense_recipe,
    .window_needs_switch = true,
    .gguf = {.architecture = "qwen3"},
    .hf = {.model_type = "qwen3", .defaults = defaults},
};
