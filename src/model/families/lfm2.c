/* LFM2: short convolutions in most layers, and attention in the rest. */
#include "model/families/common.h"

/* clang-format off */
static const npk_rule rules[] = {
    MUST("model.norm.weight", "token_embd_norm.weight", ONCE, ONE, HIDDEN, VECTOR,
         .hf = "model.embedding_norm.weight"),
    MUST("shortconv.in_proj.weight", "shortconv.in_proj.weight",
         IN_CONVOLUTION, HIDDEN_3, HIDDEN, MATRIX,
         .hf = "conv.in_proj.weight"),
    MUST("shortconv.out_proj.weight", "shortconv.out_proj.weight",
         IN_CONVOLUTION, HIDDEN, HIDDEN, MATRIX,
         .hf = "conv.out_proj.weight"),
    MUST("shortconv.conv.weight", "shortconv.conv.weight", IN_CONVOLUTION, HIDDEN, KERNEL, PLAIN,
         .hf = "conv.conv.weight"),
    MUST("input_layernorm.weight", "attn_norm.weight", IN_EVERY_LAYER, ONE, HIDDEN, VECTOR,
         .hf = "operator_norm.weight"),
    MUST("post_attention_layernorm.weight", "ffn_norm.weight", IN_EVERY_LAYER, ONE, HIDDEN, VECTOR,
         .hf = "ffn_norm.weight"),
    MUST("self_attn.q_norm.weight", "attn_q_norm.weight", IN_ATTENTION, ONE, HEAD_DIM, VECTOR,
         .hf = "self_attn.q_layernorm.weight"),
    MUST("self_attn.k_norm.weight", "attn_k_norm.weight", IN_ATTENTION, ONE, HEAD_DIM, VECTOR,
         .hf = "self_attn.k_layernorm.weight"),
    MUST("self_attn.o_proj.weight", "attn_output.weight", IN_ATTENTION, HIDDEN, QUERIES, MATRIX,
         .hf = "self_attn.out_proj.weight"),
    MUST("mlp.gate_proj.weight", "ffn_gate.weight", IN_EVERY_LAYER, FFN, HIDDEN, MATRIX,
         .hf = "feed_forward.w1.weight"),
    MUST("mlp.up_proj.weight", "ffn_up.weight", IN_EVERY_LAYER, FFN, HIDDEN, MATRIX,
         .hf = "feed_forward.w3.weight"),
    MUST("mlp.down_proj.weight", "ffn_down.weight", IN_EVERY_LAYER, HIDDEN, FFN, MATRIX,
         .hf = "feed_forward.w2.weight"),
    {0},
};

static const char defaults[] = JSON({
    "vocab_size": 65536, "hidden_size": 2560, "intermediate_size": 12288, "num_hidden_layers": 32,
    "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 128000,
    "hidden_act": "silu", "norm_eps": 1e-05, "rope_theta": 1000000.0, "tie_word_embeddings": true,
    "conv_L_cache": 3, "block_auto_adjust_ff_dim": true});
/* clang-format on */

static const char *layer_type(const npk_gguf_keys *keys, size_t layer)
{
    int64_t key_heads = 1;
    npk_gguf_int_at(npk_gguf_key(keys, "attention.head_count_kv"), layer, &key_heads);
    return key_heads ? "full_attention" : "conv";
}

/* A config may state half as much again as the feed-forward width, before it is rounded up. */
static int64_t true_width(const npk_json *config)
{
    int64_t width =
        npk_json_get_int(config, "block_ff_dim", npk_json_get_int(config, "intermediate_size", 0));
    int64_t unit = npk_json_get_int(config, "block_multiple_of", 256);
    double times = npk_json_get_real(config, "block_ffn_dim_multiplier", 1);
    if (!npk_json_get_bool(config, "block_auto_adjust_ff_dim", false) || width < 1 ||
        width > INT32_MAX)
        return width;
    width = 2 * width / 3;
    if (npk_json_has(config, "block_ffn_dim_multiplier") &&
        !npk_json_get(config, "block_ffn_dim_multiplier"))
        return width;
    return unit > 0 && unit <= INT32_MAX && times > 0 && times < 1e3
               ? ((int64_t)(times * (double)width) + unit - 1) / unit * unit
               : -1;
}

static void share_value(npk_json *config, const char *first, const char *second)
{
    const char *from = npk_json_get(config, first) ? first : second;
    if (npk_json_get(config, from))
        npk_json_put_shared(config, from == first ? second : first, npk_json_get(config, from));
}

static npk_status adapt(npk_json *config, npk_error *err)
{
    (void)err;
    npk_json_put_int(config, "intermediate_size", true_width(config));
    npk_json_put_bool(config, "block_auto_adjust_ff_dim", false);
    share_value(config, "intermediate_size", "block_ff_dim");
    share_value(config, "norm_eps", "rms_norm_eps");
    if (npk_json_get(config, "tie_embedding"))
        share_value(config, "tie_embedding", "tie_word_embeddings");
    return NPK_OK;
}

const npk_family npk_lfm2 = {
    .name = "lfm2",
    .types = {{"lfm2", "Lfm2ForCausalLM", .gguf = "lfm2"}},
    .rules = {rules, npk_common_rules, npk_dense_rules},
    .recipe = npk_dense_recipe,
    .gguf = {.splitter = "lfm2", .layer_type = layer_type},
    .embedding_name = "model.token_embd.weight",
    .hf = {.model_type = "lfm2", .defaults = defaults, .adapt = adapt},
};
