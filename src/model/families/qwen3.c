/* Qwen3, and the language model of Qwen3-VL. */
#include "model/families/common.h"

/* clang-format off */
static const char defaults[] = JSON({
    "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
    "num_hidden_layers": 32, "num_attention_heads": 32, "head_dim": 128,
    "max_position_embeddings": 32768, "hidden_act": "silu", "rms_norm_eps": 1e-06,
    "rope_theta": 10000.0, "tie_word_embeddings": false, "use_sliding_window": false,
    "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28});

static const char with_vision[] = JSON({
    "max_position_embeddings": 128000, "rope_theta": 500000.0});
/* clang-format on */

const npk_family npk_qwen3 = {
    .name = "qwen3",
    .types = {{"qwen3", "Qwen3ForCausalLM", .gguf = "qwen3"},
              {"qwen3_vl", .gguf = "qwen3vl", .defaults = with_vision},
              {"qwen3_vl_text", .defaults = with_vision}},
    .rules = {npk_qk_norm_rules, npk_common_rules, npk_dense_rules},
    .recipe = npk_dense_recipe,
    .window_needs_switch = true,
    .hf = {.model_type = "qwen3", .defaults = defaults},
};
