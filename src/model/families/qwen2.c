/* Qwen2 and 2.5, and the language model of Qwen2.5-VL. */
#include "model/families/common.h"

/* clang-format off */
static const char defaults[] = JSON({
    "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
    "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 32768,
    "hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
    "tie_word_embeddings": false, "attention_bias": true, "use_sliding_window": false,
    "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28});

static const char with_vision[] = JSON({
    "vocab_size": 152064, "hidden_size": 8192, "intermediate_size": 29568,
    "num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8,
    "rms_norm_eps": 1e-05, "rope_theta": 1000000.0, "max_window_layers": 80});
/* clang-format on */

static void configure(const npk_gguf_keys *keys)
{
    npk_json_put_bool(keys->config, "qk_norm", false);
}

const npk_family npk_qwen2 = {
    .name = "qwen2",
    .types = {{"qwen2", "Qwen2ForCausalLM", .gguf = "qwen2"},
              {"qwen2_5_vl", .gguf = "qwen2vl qwen25vl", .defaults = with_vision},
              {"qwen2_5_vl_text", .defaults = with_vision}},
    .rules = {npk_common_rules, npk_dense_rules},
    .recipe = npk_dense_recipe,
    .window_needs_switch = true,
    .gguf = {.configure = configure},
    .hf = {.model_type = "qwen2", .defaults = defaults},
};
