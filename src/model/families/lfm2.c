/* LFM2: short convolutions in most layers, and attention in the rest. */
#include "model/families/common.h"

/* clang-format off */
static const npk_rule rules[] = {
    MUST("model.norm.weight", "token_embd_norm.weight", ONCE, ONE, HIDDEN, VECTOR),
    MUST("shortconv.in_proj.weight", "shortconv.in_proj.weight",
         IN_CONVOLUTION, HIDDEN_3, HIDDEN, MATRIX),
    MUST("shortconv.out_proj.weight", "shortconv.out_proj.weight",
         IN_CONVOLUTION, HIDDEN, HIDDEN, MATRIX),
    MUST("shortconv.conv.weight", "shortconv.conv.weight", IN_CONVOLUTION, HIDDEN, KERNEL, PLAIN),
    {0},
};
/* clang-format on */

static const char *layer_type(const npk_gguf_keys *keys, size_t layer)
{
    int64_t key_heads = 1;
    npk_gguf_int_at(npk_gguf_key(keys, "attention.head_count_kv"), layer, &key_heads);
    return key_heads ? "full_attention" : "conv";
}

const npk_family npk_lfm2 = {
    .name = "lfm2",
    .types = {{"lfm2", "Lfm2ForCausalLM", .gguf = "lfm2"}},
    .rules = {rules, npk_qk_norm_rules, npk_common_rules, npk_dense_rules},
    .gguf = {.splitter = "lfm2", .layer_type = layer_type},
    .embedding_name = "model.token_embd.weight",
};
