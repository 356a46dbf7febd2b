/* Gemma 4: Gemma 3 with an embedding for each layer, and last layers that share keys and values. */
#include "model/families/common.h"

/* clang-format off */
static const npk_rule rules[] = {
    MUST("model.per_layer_token_embd.weight", "per_layer_token_embd.weight",
         ONCE, VOCAB, PER_LAYER_ALL, EMBEDDING),
    MUST("model.per_layer_proj_norm.weight", "per_layer_proj_norm.weight",
         ONCE, ONE, PER_LAYER, VECTOR),
    MUST("model.per_layer_model_proj.weight", "per_layer_model_proj.weight",
         ONCE, PER_LAYER_ALL, HIDDEN, PER_LAYER_PROJECTION),
    MUST("inp_gate.weight", "inp_gate.weight", IN_EVERY_LAYER, PER_LAYER, HIDDEN, MV_AND_MM),
    MUST("per_layer_projection.weight", "proj.weight",
         IN_EVERY_LAYER, HIDDEN, PER_LAYER, MV_AND_MM),
    MUST("layer_output_scale.weight", "layer_output_scale.weight",
         IN_EVERY_LAYER, ONE, ONE, VECTOR),
    NORM("post_layernorm.weight", "post_norm.weight"),
    {0},
};
/* clang-format on */

static void configure(const npk_gguf_keys *keys)
{
    const npk_gguf_value *widths = npk_gguf_key(keys, "feed_forward_length");
    int64_t last = 0;
    npk_gguf_int_at(widths, widths ? widths->count - 1 : 0, &last);
    npk_json_put_bool(keys->config, "use_double_wide_mlp",
                      last > npk_gguf_size(keys, "feed_forward_length"));
    npk_json_put_shared(keys->config, "vocab_size_per_layer_input",
                        npk_json_get(keys->config, "vocab_size"));
    if (npk_gguf_key(keys, "attention.key_length_swa"))
        npk_json_put_int(keys->config, "global_head_dim",
                         npk_gguf_size(keys, "attention.key_length"));
}

const npk_family npk_gemma4 = {
    .name = "gemma4",
    .types = {{"gemma4", "Gemma4ForCausalLM", .gguf = "gemma4"}, {.name = "gemma4_text"}},
    .rules = {rules, npk_gemma_norm_rules, npk_post_attention_norm_rules, npk_qk_norm_rules,
              npk_common_rules, npk_dense_rules},
    .activation = NPK_GELU_TANH,
    .local_theta = 10000,
    .scales_embedding = true,
    .unscaled_scores = true,
    .gguf = {.defaults = npk_gemma_gguf_defaults, .configure = configure},
};
