/* Llama, and Mistral, which is the same arithmetic under another name. */
#include "model/families/common.h"

/* clang-format off */
const npk_rule npk_llama_rules[] = {
    MUST("self_attn.q_proj.weight", "attn_q.weight",
         IN_ATTENTION, QUERIES, HIDDEN, MATRIX, .reorder = NPK_ROPE_PAIRS),
    MUST("self_attn.k_proj.weight", "attn_k.weight",
         IN_ATTENTION, KEYS, HIDDEN, MATRIX, .reorder = NPK_ROPE_PAIRS),
    MAY("self_attn.q_proj.bias", "attn_q.bias",
        IN_ATTENTION, ONE, QUERIES, VECTOR, .reorder = NPK_ROPE_PAIRS),
    MAY("self_attn.k_proj.bias", "attn_k.bias",
        IN_ATTENTION, ONE, KEYS, VECTOR, .reorder = NPK_ROPE_PAIRS),
    {0},
};

const char npk_llama_defaults[] = JSON({
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
    "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 2048,
    "hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
    "tie_word_embeddings": false});

static const char mistral[] = JSON({
    "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
    "sliding_window": 4096});
/* clang-format on */

const npk_family npk_llama = {
    .name = "llama",
    .types = {{"llama", "LlamaForCausalLM", .gguf = "llama"},
              {"mistral", "MistralForCausalLM", .defaults = mistral}},
    .rules = {npk_llama_rules, npk_common_rules, npk_dense_rules},
    .recipe = npk_dense_recipe,
    .hf = {.model_type = "llama", .defaults = npk_llama_defaults},
};
