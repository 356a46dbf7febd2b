/* Qwen3.5 and its successors: three layers of gated delta net to one of gated attention, and
 * perhaps a block for multi-token prediction. MiniCPM-V 4.7's language model is one too. */
#include "model/families/common.h"

/* clang-format off */
const npk_rule npk_qwen35_rules[] = {
    MUST("self_attn.q_proj.weight", "attn_q.weight",
         IN_ATTENTION, QUERIES_AND_GATES, HIDDEN, MATRIX, .reorder = NPK_GATE_BY_HEAD),
    MUST("linear_attn.qkv_proj.weight", "attn_qkv.weight",
         IN_DELTA_NET, DELTA_CHANNELS, HIDDEN, MATRIX, .reorder = NPK_TILED_VALUES,
         .hf = "linear_attn.in_proj_qkv.weight"),
    MUST("self_attn.gate_proj.weight", "attn_gate.weight",
         IN_DELTA_NET, DELTA_VALUES, HIDDEN, MATRIX, .reorder = NPK_TILED_VALUES,
         .hf = "linear_attn.in_proj_z.weight"),
    MUST("linear_attn.ssm_out_proj.weight", "ssm_out.weight",
         IN_DELTA_NET, HIDDEN, DELTA_VALUES, DELTA_OUT, .reorder = NPK_TILED_VALUES,
         .hf = "linear_attn.out_proj.weight"),
    MUST("linear_attn.ssm_alpha_proj.weight", "ssm_alpha.weight",
         IN_DELTA_NET, DELTA_HEADS, HIDDEN, DELTA_GATE, .reorder = NPK_TILED_VALUES,
         .hf = "linear_attn.in_proj_a.weight"),
    MUST("linear_attn.ssm_beta_proj.weight", "ssm_beta.weight",
         IN_DELTA_NET, DELTA_HEADS, HIDDEN, DELTA_GATE, .reorder = NPK_TILED_VALUES,
         .hf = "linear_attn.in_proj_b.weight"),
    MUST("linear_attn.ssm_conv1d.weight", "ssm_conv1d.weight",
         IN_DELTA_NET, DELTA_CHANNELS, KERNEL, TRANSPOSED, .reorder = NPK_TILED_VALUES,
         .hf = "linear_attn.conv1d.weight"),
    MUST("linear_attn.ssm_a", "ssm_a",
         IN_DELTA_NET, ONE, DELTA_HEADS, F32_VECTOR, .reorder = NPK_TILED_VALUES,
         .hf = "linear_attn.A_log"),
    MUST("linear_attn.ssm_dt.bias", "ssm_dt.bias",
         IN_DELTA_NET, ONE, DELTA_HEADS, F32_VECTOR, .reorder = NPK_TILED_VALUES,
         .hf = "linear_attn.dt_bias"),
    MUST("linear_attn.ssm_norm.weight", "ssm_norm.weight",
         IN_DELTA_NET, ONE, DELTA_HEAD_DIM, VECTOR, .hf = "linear_attn.norm.weight"),
    {0},
};

static const npk_rule draft[] = {
    MAY("model.mtp.fc.weight", "nextn.eh_proj.weight", WITH_DRAFT, HIDDEN, HIDDEN_2, MATRIX),
    MAY("model.mtp.norm.weight", "nextn.shared_head_norm.weight", WITH_DRAFT, ONE, HIDDEN, VECTOR),
    MAY("model.mtp.pre_fc_norm_embedding.weight", "nextn.enorm.weight",
        WITH_DRAFT, ONE, HIDDEN, VECTOR),
    MAY("model.mtp.pre_fc_norm_hidden.weight", "nextn.hnorm.weight",
        WITH_DRAFT, ONE, HIDDEN, VECTOR),
    {0},
};

static const char defaults[] = JSON({
    "vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288,
    "num_hidden_layers": 32, "num_attention_heads": 16, "num_key_value_heads": 4,
    "head_dim": 256, "max_position_embeddings": 32768, "hidden_act": "silu",
    "rms_norm_eps": 1e-06, "rope_theta": 10000.0, "partial_rotary_factor": 0.25,
    "tie_word_embeddings": false, "attn_output_gate": true, "full_attention_interval": 4,
    "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
    "linear_num_key_heads": 16, "linear_num_value_heads": 32});
/* clang-format on */

void npk_qwen35_configure(const npk_gguf_keys *keys)
{
    npk_json_put_bool(keys->config, "attn_output_gate", true);
    const char *name = npk_gguf_get_string(keys->gguf, "general.name", "");
    if (npk_matches_any(name, "*MiniCPM* *Minicpm* *minicpm*"))
        npk_json_put_string(keys->config, "model_type", NPK_MINICPM_TYPE);
}

/* MiniCPM-V has one model type for both. */
static const npk_family *variant(npk_json *config)
{
    return npk_json_get_int(config, "num_experts", 0) ? &npk_qwen35moe : &npk_qwen35;
}

const char *npk_qwen35_layer_type(const npk_gguf_keys *keys, size_t layer)
{
    int64_t interval = npk_json_get_int(keys->config, "full_attention_interval", 4);
    int64_t recurrent = interval <= 0 || (int64_t)(layer + 1) % interval != 0;
    npk_gguf_int_at(npk_gguf_key(keys, "attention.recurrent_layers"), layer, &recurrent);
    return recurrent ? "linear_attention" : "full_attention";
}

const npk_family npk_qwen35 = {
    .name = "qwen35",
    .types = {{"qwen3_5", "Qwen3_5ForCausalLM", .gguf = "qwen35"},
              {.name = "qwen3_5_text"},
              {.name = NPK_MINICPM_TYPE}},
    .rules = {npk_qwen35_rules, npk_post_attention_norm_rules, npk_qk_norm_rules, npk_common_rules,
              npk_dense_rules, draft},
    .recipe = npk_dense_recipe,
    .window_needs_switch = true,
    .variant = variant,
    .own_keys = NPK_MINICPM_KEYS,
    .gguf = {.configure = npk_qwen35_configure, .layer_type = npk_qwen35_layer_type},
    .hf = {.model_type = "qwen3_5_text", .defaults = defaults, .offsets_norms = true},
};
