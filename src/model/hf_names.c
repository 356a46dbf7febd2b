#include "model/hf_names.h"

#include <string.h>

#include "base/checked.h"

/* clang-format off */

/* Neighbouring rows with one name on the right are its row ranges, in order. */
static const npk_hf_rename phi4[] = {
    {"self_attn.q_proj.weight", "self_attn.qkv_proj.weight"},
    {"self_attn.k_proj.weight", "self_attn.qkv_proj.weight"},
    {"self_attn.v_proj.weight", "self_attn.qkv_proj.weight"},
    {"mlp.gate_proj.weight",    "mlp.gate_up_proj.weight"},
    {"mlp.up_proj.weight",      "mlp.gate_up_proj.weight"},
    {0},
};

static const npk_hf_rename qwen35[] = {
    {"linear_attn.qkv_proj.weight",       "linear_attn.in_proj_qkv.weight"},
    {"self_attn.gate_proj.weight",        "linear_attn.in_proj_z.weight"},
    {"linear_attn.ssm_alpha_proj.weight", "linear_attn.in_proj_a.weight"},
    {"linear_attn.ssm_beta_proj.weight",  "linear_attn.in_proj_b.weight"},
    {"linear_attn.ssm_out_proj.weight",   "linear_attn.out_proj.weight"},
    {"linear_attn.ssm_conv1d.weight",     "linear_attn.conv1d.weight"},
    {"linear_attn.ssm_a",                 "linear_attn.A_log"},
    {"linear_attn.ssm_dt.bias",           "linear_attn.dt_bias"},
    {"linear_attn.ssm_norm.weight",       "linear_attn.norm.weight"},
    {0},
};

static const npk_hf_rename none[] = {{0}};

#define JSON(...) #__VA_ARGS__

static const npk_hf_family families[] = {
    {"llama", "llama", JSON({
        "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
        "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 2048,
        "hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "tie_word_embeddings": false}), none, false},
    {"qwen2", "qwen2", JSON({
        "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
        "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 32768,
        "hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "tie_word_embeddings": false, "attention_bias": true, "use_sliding_window": false}),
        none, false},
    {"qwen3", "qwen3", JSON({
        "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
        "num_hidden_layers": 32, "num_attention_heads": 32, "head_dim": 128,
        "max_position_embeddings": 32768, "hidden_act": "silu", "rms_norm_eps": 1e-06,
        "rope_theta": 10000.0, "tie_word_embeddings": false, "use_sliding_window": false}),
        none, false},
    {"qwen35", "qwen3_5_text", JSON({
        "vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288,
        "num_hidden_layers": 32, "num_attention_heads": 16, "num_key_value_heads": 4,
        "head_dim": 256, "max_position_embeddings": 32768, "hidden_act": "silu",
        "rms_norm_eps": 1e-06, "rope_theta": 10000.0, "partial_rotary_factor": 0.25,
        "tie_word_embeddings": false, "attn_output_gate": true, "full_attention_interval": 4,
        "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
        "linear_num_key_heads": 16, "linear_num_value_heads": 32}), qwen35, true},
    {"phi4", "phi3", JSON({
        "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192,
        "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096, "hidden_act": "silu", "rms_norm_eps": 1e-05,
        "rope_theta": 10000.0, "tie_word_embeddings": false}), phi4, false},
    {"gemma3", "gemma3_text", JSON({
        "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
        "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "max_position_embeddings": 131072, "hidden_act": "gelu_pytorch_tanh",
        "rms_norm_eps": 1e-06, "rope_theta": 1000000.0, "rope_local_base_freq": 10000.0,
        "tie_word_embeddings": true, "query_pre_attn_scalar": 256, "sliding_window": 4096,
        "sliding_window_pattern": 6}), none, true},
};

/* clang-format on */

const npk_hf_family *npk_hf_family_of(const npk_family *family)
{
    const char *name = npk_equal(family->name, "nanbeige") ? "llama" : family->name;
    for (size_t i = 0; i < NPK_COUNT(families); i++)
        if (npk_equal(families[i].family, name))
            return &families[i];
    return NULL;
}

void npk_hf_family_list(npk_text *text)
{
    for (size_t i = 0; i < NPK_COUNT(families); i++)
        npk_text_printf(text, "%s%s", i ? ", " : "", families[i].family);
}

static uint32_t rows_of(const npk_rule *rule, const npk_dims *dims, int layer)
{
    return (uint32_t)npk_extent_length(rule->rows, dims, layer);
}

/* Counts the rows of everything that shares `own`'s tensor, and of what comes before it. */
static void find_row_range(npk_hf_place *place, const npk_family *family, const npk_hf_rename *own,
                           const npk_dims *dims, int layer)
{
    npk_rules rules = npk_family_rules(family);
    place->all_rows = 0;
    for (const npk_hf_rename *part = npk_hf_family_of(family)->renames; part->ours; part++) {
        if (part == own)
            place->first_row = place->all_rows;
        for (const npk_rule **rule = rules.at; *rule; rule++)
            if (npk_equal(part->theirs, own->theirs) && npk_equal((*rule)->name, part->ours))
                place->all_rows += rows_of(*rule, dims, layer);
    }
}

npk_hf_place npk_hf_locate(const npk_family *family, const npk_rule *rule, const npk_dims *dims,
                           int layer)
{
    const npk_hf_family *hf = npk_hf_family_of(family);
    npk_hf_place place = {.all_rows = rows_of(rule, dims, layer)};
    if (npk_starts_with(rule->name, "rope"))
        return place;

    npk_rule renamed = *rule;
    for (const npk_hf_rename *rename = hf->renames; rename->ours; rename++) {
        if (npk_equal(rename->ours, rule->name)) {
            renamed.name = rename->theirs;
            find_row_range(&place, family, rename, dims, layer);
        }
    }
    place.name = npk_rule_name(&renamed, dims, layer);
    char *name = place.name.text;
    if (npk_name_is_draft(name)) /* the prediction block stands beside "model", not in it */
        memmove(name, name + strlen("model."), strlen(name) - strlen("model.") + 1);

    if (rule->reorder == NPK_GATE_BY_HEAD)
        place.row_order = (npk_order){.unit = dims->head_dim, .outer = 2, .inner = dims->heads};
    bool offset = hf->offsets_norms && strstr(name, "norm") && !strstr(name, "linear_attn");
    place.addend = offset ? 1 : 0;
    place.negate_exp = npk_ends_with(name, ".A_log");
    return place;
}
