/* Gemma 3: a norm on each side of a block, and a window in most layers. */
#include "model/families/common.h"

/* clang-format off */
const npk_rule npk_gemma_norm_rules[] = {
    NORM("pre_feedforward_layernorm.weight", "ffn_norm.weight"),
    NORM("post_feedforward_layernorm.weight", "post_ffw_norm.weight"),
    {0},
};

static const char defaults[] = JSON({
    "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
    "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
    "head_dim": 256, "max_position_embeddings": 131072, "hidden_act": "gelu_pytorch_tanh",
    "rms_norm_eps": 1e-06, "rope_theta": 1000000.0, "rope_local_base_freq": 10000.0,
    "tie_word_embeddings": true, "query_pre_attn_scalar": 256, "sliding_window": 4096,
    "sliding_window_pattern": 6});

const char npk_gemma_gguf_defaults[] = JSON({
    "rms_norm_eps": 1e-06, "rope_theta": 1000000.0, "rope_local_base_freq": 10000.0});
/* clang-format on */

/* A GGUF need not state the window's pattern, and never states the scale of the queries. The 27B,
 * which has 62 layers, takes that from hidden / heads. */
static void configure(const npk_gguf_keys *keys)
{
    int64_t pattern = npk_gguf_size(keys, "attention.sliding_window_pattern");
    int64_t heads = npk_config_size(keys, "num_attention_heads");
    bool is_27b = npk_config_size(keys, "num_hidden_layers") == 62 && heads > 0;
    npk_json_put_int(keys->config, "sliding_window_pattern", pattern > 1 ? pattern : 6);
    if (!npk_config_size(keys, "sliding_window")) { /* then llama.cpp gives no layer a window */
        npk_json_put_int(keys->config, "sliding_window",
                         npk_config_size(keys, "max_position_embeddings"));
        npk_json_put_int(keys->config, "sliding_window_pattern", 1);
    }
    npk_json_put_int(keys->config, "query_pre_attn_scalar",
                     is_27b ? npk_config_size(keys, "hidden_size") / heads
                            : npk_config_size(keys, "head_dim"));

    /* Ollama's older files, which lack rope.freq_base, also leave out the scaling that every size
     * with a long context has. */
    if (!npk_gguf_key(keys, "rope.freq_base") &&
        npk_config_size(keys, "max_position_embeddings") >= 131072) {
        npk_json *scaling = npk_json_object();
        npk_json_put_string(scaling, "rope_type", "linear");
        npk_json_put(scaling, "factor", npk_json_real(8, 1));
        npk_json_put(keys->config, "rope_scaling", scaling);
    }
}

const npk_block_recipe npk_gemma_recipe[] = {
    {NPK_BLOCK_MIXER, "input_layernorm.weight", "post_attention_layernorm.weight"},
    {NPK_BLOCK_FEED_FORWARD, "pre_feedforward_layernorm.weight",
     "post_feedforward_layernorm.weight"},
    {0},
};

const npk_family npk_gemma3 = {
    .name = "gemma3",
    .types = {{"gemma3", "Gemma3ForCausalLM", .gguf = "gemma3"}, {.name = "gemma3_text"}},
    .rules = {npk_gemma_norm_rules, npk_post_attention_norm_rules, npk_qk_norm_rules,
              npk_common_rules, npk_dense_rules},
    .recipe = npk_gemma_recipe,
    .activation = NPK_GELU_TANH,
    .local_theta = 10000,
    .scales_embedding = true,
    .gguf = {.defaults = npk_gemma_gguf_defaults, .configure = configure},
    .hf = {.model_type = "gemma3_text", .defaults = defaults, .offsets_norms = true},
};
