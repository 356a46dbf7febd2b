/* Gemma 4 12B: no embeddings for each layer, and where a layer has no window its keys serve as
 * values. Its GGUFs say gemma4, so that family reads their keys and hands them over. */
#include "model/families/common.h"

static const char unified[] = JSON({"max_position_embeddings" : 262144, "sliding_window" : 1024});

static npk_status adapt(npk_json *config, npk_error *err)
{
    npk_json_put_int(config, "hidden_size_per_layer_input", 0);
    return npk_gemma4_adapt(config, err);
}

/* FastFlowLM goes by the period, and not by the list of layers. */
static void settle(npk_model *model)
{
    if (!model->container && model->arch.lists_layers)
        npk_json_put_int(model->config, "sliding_window_pattern", npk_listed_period(&model->dims));
}

const npk_family npk_gemma4_12b = {
    .name = "gemma4-12b",
    .types = {{"gemma4_unified", "Gemma4UnifiedForCausalLM", .defaults = unified},
              {"gemma4_unified_text", .defaults = unified}},
    .rules = {npk_layer_scale_rules, npk_gemma_norm_rules, npk_post_attention_norm_rules,
              npk_qk_norm_rules, npk_common_rules, npk_dense_rules},
    .recipe = npk_gemma_recipe,
    .activation = NPK_GELU_TANH,
    .local_theta = 10000,
    .scales_embedding = true,
    .unscaled_scores = true,
    .normalises_values = true,
    .settle = settle,
    .hf = {.model_type = "gemma4_unified_text", .defaults = npk_gemma4_defaults, .adapt = adapt},
};
