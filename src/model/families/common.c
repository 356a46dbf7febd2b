#include "model/families/common.h"

/* Of two families with one model type or GGUF architecture, the first is the usual one. */
const npk_family *const npk_families[] = {
    &npk_llama,     &npk_nanbeige, &npk_qwen2,   &npk_qwen3,  &npk_qwen3moe,   &npk_qwen35,
    &npk_qwen35moe, &npk_phi4,     &npk_gemma3,  &npk_gemma4, &npk_gemma4_12b, &npk_lfm2,
    &npk_gpt_oss,   &npk_granite,  &npk_hunyuan, NULL,
};

const npk_family *const npk_plainest_family = &npk_llama;

/* clang-format off */
const npk_rule npk_common_rules[] = {
    MUST("model.embed_tokens.weight", "token_embd.weight", ONCE, VOCAB, HIDDEN, EMBEDDING),
    MUST("lm_head.weight", "output.weight", ONCE, VOCAB, HIDDEN, HEAD),
    MUST("model.norm.weight", "output_norm.weight", ONCE, ONE, HIDDEN, VECTOR),
    MAY("rope_freqs.weight", "rope_freqs.weight", ONCE, ONE, ANY, VECTOR),
    NORM("input_layernorm.weight", "attn_norm.weight"),
    NORM("post_attention_layernorm.weight", "ffn_norm.weight"),
    MUST("self_attn.q_proj.weight", "attn_q.weight", IN_ATTENTION, QUERIES, HIDDEN, MATRIX),
    MUST("self_attn.k_proj.weight", "attn_k.weight", IN_ATTENTION, KEYS, HIDDEN, MATRIX),
    MUST("self_attn.v_proj.weight", "attn_v.weight", WITH_VALUES, KEYS, HIDDEN, MATRIX),
    MUST("self_attn.o_proj.weight", "attn_output.weight", IN_ATTENTION, HIDDEN, QUERIES, MATRIX),
    MAY("self_attn.q_proj.bias", "attn_q.bias", IN_ATTENTION, ONE, QUERIES, VECTOR),
    MAY("self_attn.k_proj.bias", "attn_k.bias", IN_ATTENTION, ONE, KEYS, VECTOR),
    MAY("self_attn.v_proj.bias", "attn_v.bias", IN_ATTENTION, ONE, KEYS, VECTOR),
    MAY("self_attn.o_proj.bias", "attn_output.bias", IN_ATTENTION, ONE, HIDDEN, VECTOR),
    MAY("self_attn.q_norm.weight", "attn_q_norm.weight", IN_ATTENTION, ONE, HEAD_DIM, VECTOR),
    MAY("self_attn.k_norm.weight", "attn_k_norm.weight", IN_ATTENTION, ONE, HEAD_DIM, VECTOR),
    {0},
};

const npk_rule npk_dense_rules[] = {
    MUST("mlp.gate_proj.weight", "ffn_gate.weight", IN_EVERY_LAYER, FFN,    HIDDEN, MATRIX),
    MUST("mlp.up_proj.weight",   "ffn_up.weight",   IN_EVERY_LAYER, FFN,    HIDDEN, MATRIX),
    MUST("mlp.down_proj.weight", "ffn_down.weight", IN_EVERY_LAYER, HIDDEN, FFN,    MATRIX),
    MAY("mlp.gate_proj.bias",    "ffn_gate.bias",   IN_EVERY_LAYER, ONE,    FFN,    VECTOR),
    MAY("mlp.up_proj.bias",      "ffn_up.bias",     IN_EVERY_LAYER, ONE,    FFN,    VECTOR),
    MAY("mlp.down_proj.bias",    "ffn_down.bias",   IN_EVERY_LAYER, ONE,    HIDDEN, VECTOR),
    {0},
};

const npk_rule npk_qk_norm_rules[] = {
    MUST("self_attn.q_norm.weight", "attn_q_norm.weight", IN_ATTENTION, ONE, HEAD_DIM, VECTOR),
    MUST("self_attn.k_norm.weight", "attn_k_norm.weight", IN_ATTENTION, ONE, HEAD_DIM, VECTOR),
    {0},
};

/* For families whose GGUF does not call this norm ffn_norm. */
const npk_rule npk_post_attention_norm_rules[] = {
    NORM("post_attention_layernorm.weight", "post_attention_norm.weight"),
    {0},
};
/* clang-format on */

const npk_block_recipe npk_dense_recipe[] = {
    {NPK_BLOCK_MIXER, "input_layernorm.weight", NULL},
    {NPK_BLOCK_FEED_FORWARD, "post_attention_layernorm.weight", NULL},
    {0},
};

const npk_block_recipe npk_experts_recipe[] = {
    {NPK_BLOCK_MIXER, "input_layernorm.weight", NULL},
    {NPK_BLOCK_EXPERTS, "post_attention_layernorm.weight", NULL},
    {0},
};

/* The weights of a token's experts sum to 1, which a GGUF leaves unsaid. */
void npk_normalise_routing(const npk_gguf_keys *keys)
{
    npk_json_put_bool(keys->config, "norm_topk_prob", true);
}

void npk_list_layers(npk_json *config, int64_t period, bool ends_without_window)
{
    int64_t layers = npk_json_get_int(config, "num_hidden_layers", 0);
    if (npk_json_get(config, "layer_types") || layers > NPK_MAX_LAYERS)
        return;
    npk_json *types = npk_json_array();
    for (int64_t number = 1; number <= layers; number++) {
        bool full = number % period == 0 || (ends_without_window && number == layers);
        npk_json_push(types, npk_json_string(full ? "full_attention" : "sliding_attention"));
    }
    npk_json_put(config, "layer_types", types);
}
