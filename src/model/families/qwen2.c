/* Qwen2 and 2.5, and the language model of Qwen2.5-VL. */
#include "model/families/common.h"

/* clang-format off */
static const char defaults[] = JSON({
    "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
    "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 32768,
    "hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
    "tie_word_embeddings": false, "attention_bias": true, "use_sliding_window": false});
/* clang-format on */

static void configure(const npk_gguf_keys *keys)
{
    npk_json_put_bool(keys->config, "qk_norm", false);
}

const npk_family npk_qwen2 = {
    .name = "qwen2",
    .types = {{"qwen2", "Qwen2ForCausalLM"}, {.name = "qwen2_5_vl"}, {.name = "qwen2_5_vl_text"}},
    .rules = {npk_common_rules, npk_dense_rules},
    .recipe = npk_dense_recipe,
    .window_needs_switch = true,
    .gguf = {.architecture = "qwen2", .configure = configure},
    .hf = {.model_type = "qwen2", .defaults = defaults},
};
