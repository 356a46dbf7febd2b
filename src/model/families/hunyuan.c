/* Hunyuan's dense models, Hy-MT2 among them: Qwen3's tensors, but queries and keys are normalised
 * after RoPE. */
#include <math.h>

#include "model/families/common.h"

#define USUAL_THETA 10000
#define USUAL_ALPHA 1000

/* clang-format off */
static const npk_rule rules[] = {
    MUST("self_attn.q_norm.weight", "attn_q_norm.weight", IN_ATTENTION, ONE, HEAD_DIM, VECTOR,
         .hf = "self_attn.query_layernorm.weight"),
    MUST("self_attn.k_norm.weight", "attn_k_norm.weight", IN_ATTENTION, ONE, HEAD_DIM, VECTOR,
         .hf = "self_attn.key_layernorm.weight"),
    {0},
};

static const char defaults[] = JSON({"vocab_size": 290943, "rms_norm_eps": 1e-05});
/* clang-format on */

static double stretched(double theta, double alpha, double head_dim)
{
    return theta * pow(alpha, head_dim / (head_dim - 2));
}

/* A GGUF has the stretched base as f32. OpenFlowLM finds kernels by the exact one. */
static void configure(const npk_gguf_keys *keys)
{
    double usual = stretched(USUAL_THETA, USUAL_ALPHA, (double)npk_config_size(keys, "head_dim"));
    if (fabs(npk_json_get_real(keys->config, "rope_theta", 0) / usual - 1) < 1e-6)
        npk_json_put(keys->config, "rope_theta", npk_json_exact(usual));
}

/* "Dynamic" scaling with an alpha only stretches the base, once. The config states the result
 * alone, so that no runtime can apply alpha twice. */
static void settle(npk_model *model)
{
    npk_json *config = model->config;
    const npk_json *scaling = npk_json_get(config, "rope_scaling");
    double alpha =
        npk_json_get_real(scaling ? scaling : npk_json_get(config, "rope_parameters"), "alpha", 0);
    if (alpha > 0 && npk_equal(model->arch.rope.type_name, "dynamic")) {
        double theta = stretched(model->arch.rope.theta, alpha, model->dims.head_dim);
        npk_json_put(config, "rope_theta", npk_json_exact(theta));
        npk_json_remove(config, "rope_scaling");
        npk_json_remove(config, "rope_parameters");
    }
    if (npk_json_get_bool(config, "use_cla", false))
        npk_notes_add(&model->refusals, "config.json",
                      "use_cla is set, but the runtimes give each layer its own keys and values");
    npk_json_put_bool(config, "use_qk_norm", true);
}

const npk_family npk_hunyuan = {
    .name = "hunyuan",
    .types = {{"hunyuan_v1_dense", "HunYuanDenseV1ForCausalLM", .gguf = "hunyuan-dense",
               .defaults = defaults}},
    .rules = {rules, npk_common_rules, npk_dense_rules},
    .recipe = npk_dense_recipe,
    .norms_after_rope = true,
    .settle = settle,
    .own_keys = "alpha use_* attention_head_dim cla* dense_list norm_type org_vocab_size pool_type "
                "add_classification_head",
    .gguf = {.configure = configure},
    .hf = {.model_type = "hunyuan_v1_dense", .defaults = npk_llama_defaults},
};
