#include "source/roles.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/text.h"

/* A name has the role if it contains one of the parts, or passes the test. */
typedef struct {
    const char *role;
    const char *parts[7];
    bool (*test)(const char *name);
} role_pattern;

static bool starts_a_vision_tower(const char *name)
{
    return npk_starts_with(name, "vision") || npk_starts_with(name, "vpm");
}

static bool is_scale(const char *name)
{
    return npk_ends_with(name, ".scale") && !npk_equal(name, ".scale");
}

/* As a whole word, since attn_output.weight is no head. */
static bool is_output(const char *name)
{
    return npk_starts_with(name, "output.weight") || strstr(name, ".output.weight");
}

static bool is_norm_outside_the_layers(const char *name)
{
    return strstr(name, "norm.weight") && !strstr(name, "layers.") && !strstr(name, "layer.");
}

/* The first hit decides. */
static const role_pattern container_patterns[] = {
    {"vision", {"visual."}, starts_a_vision_tower},
    {"audio", {"audio."}, NULL},
    {"weight_scale", {NULL}, is_scale},
    {"dtype_variant", {".bf16."}, NULL},
    {"embed", {"embed_tokens", "tok_embeddings", "word_embeddings"}, NULL},
    {"lm_head", {"lm_head"}, is_output},
    {"shortconv_in_proj", {"shortconv.in_proj"}, NULL},
    {"qkv_proj", {"qkv_proj", "attn_qkv", "attn.in_proj"}, NULL},
    {"gate_up_proj", {"gate_up_proj", "ffn_gate_up"}, NULL},
    {"q_norm", {"q_norm"}, NULL},
    {"k_norm", {"k_norm"}, NULL},
    {"q_proj", {"q_proj", "attn_q", "wq."}, NULL},
    {"k_proj", {"k_proj", "attn_k", "wk."}, NULL},
    {"v_proj", {"v_proj", "attn_v", "wv."}, NULL},
    {"o_proj", {"o_proj", "attn_output", "wo."}, NULL},
    {"self_attn_gate_proj", {"self_attn.gate_proj"}, NULL},
    {"gate_proj", {"gate_proj", "ffn_gate"}, NULL},
    {"up_proj", {"up_proj", "ffn_up"}, NULL},
    {"down_proj", {"down_proj", "ffn_down"}, NULL},
    {"share_gate_exps", {"share_gate_exps_proj"}, NULL},
    {"share_up_exps", {"share_up_exps_proj"}, NULL},
    {"share_down_exps", {"share_down_exps_proj"}, NULL},
    {"gate_exps", {"gate_exps_proj"}, NULL},
    {"up_exps", {"up_exps_proj"}, NULL},
    {"down_exps", {"down_exps_proj"}, NULL},
    {"moe_router", {"moe_router"}, NULL},
    {"shared_expert_gate", {"shared_expert_gate"}, NULL},
    {"input_norm", {"input_layernorm", "attn_norm", "attention_norm"}, NULL},
    {"post_norm", {"post_attention_layernorm", "ffn_norm"}, NULL},
    {"final_norm", {"final_layernorm"}, NULL},
    {"per_layer_proj_norm", {"per_layer_proj_norm"}, NULL},
    {"final_norm", {NULL}, is_norm_outside_the_layers},
    {"container_extra", {"rope_freqs", "per_layer_token_embd"}, NULL},
    {"gemma_local",
     {"pre_feedforward_layernorm", "post_feedforward_layernorm", "inp_gate", "layer_output_scale",
      "per_layer_projection", "post_layernorm", "per_layer_model_proj"},
     NULL},
    {"ssm",
     {"linear_attn.", "ssm_alpha_proj", "ssm_beta_proj", "ssm_conv1d", "ssm_dt", "ssm_norm",
      "ssm_out_proj"},
     NULL},
    {"mtp", {"model.mtp."}, NULL},
};

static bool is_in_a_vision_tower(const char *name)
{
    return starts_a_vision_tower(name) || npk_starts_with(name, "v.") ||
           npk_starts_with(name, "mm.");
}

static bool is_gguf_embedding(const char *name)
{
    return npk_starts_with(name, "token_embd.");
}

/* Tried before the container's. */
static const role_pattern source_patterns[] = {
    {"vision", {"visual.", "vision_tower.", "multi_modal_projector."}, is_in_a_vision_tower},
    {"audio", {"audio_tower."}, NULL},
    {"mtp", {"mtp.", ".nextn."}, NULL},
    {"embed", {NULL}, is_gguf_embedding},
    {"shared_expert_gate", {"ffn_gate_inp_shexp"}, NULL},
    {"moe_router", {"ffn_gate_inp", "mlp.gate.", "mlp.router."}, NULL},
    {"gate_exps", {"ffn_gate_exps"}, NULL},
    {"up_exps", {"ffn_up_exps"}, NULL},
    {"down_exps", {"ffn_down_exps"}, NULL},
    {"share_gate_exps", {"ffn_gate_shexp", "shared_expert.gate_proj"}, NULL},
    {"share_up_exps", {"ffn_up_shexp", "shared_expert.up_proj"}, NULL},
    {"share_down_exps", {"ffn_down_shexp", "shared_expert.down_proj"}, NULL},
    {"self_attn_gate_proj", {".attn_gate."}, NULL},
    {"post_norm", {"post_attention_norm"}, NULL},
    {"gemma_local", {"post_ffw_norm", ".post_norm."}, NULL},
    {"ssm", {".ssm_"}, NULL},
};

static const char *first_hit(const role_pattern *patterns, size_t count, const char *name)
{
    for (const role_pattern *pattern = patterns; pattern < patterns + count; pattern++) {
        if (pattern->test && pattern->test(name))
            return pattern->role;
        for (size_t i = 0; i < NPK_COUNT(pattern->parts) && pattern->parts[i]; i++)
            if (strstr(name, pattern->parts[i]))
                return pattern->role;
    }
    return NULL;
}

const char *npk_role_of(const char *name)
{
    return first_hit(container_patterns, NPK_COUNT(container_patterns), name);
}

const char *npk_source_role_of(const char *name)
{
    const char *role = first_hit(source_patterns, NPK_COUNT(source_patterns), name);
    return role ? role : npk_role_of(name);
}

bool npk_find_layer_number(const char *name, npk_layer_number *layer)
{
    static const char *const markers[] = {".layers.", ".layer."};
    for (size_t i = 0; i < NPK_COUNT(markers); i++) {
        const char *marker = strstr(name, markers[i]);
        const char *digits = marker ? marker + strlen(markers[i]) : "";
        size_t length = strspn(digits, "0123456789");
        if (length) {
            *layer =
                (npk_layer_number){(size_t)(digits - name), length, strtoull(digits, NULL, 10)};
            return true;
        }
    }
    return false;
}
