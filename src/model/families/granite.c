/* Granite: a Llama with four multipliers. The runtimes have none, so each goes into the weights
 * that it follows, and the config then describes that model. */
#include <math.h>

#include "base/checked.h"
#include "model/families/common.h"

enum { ATTENTION, EMBEDDING, RESIDUAL, LOGITS, MULTIPLIERS };

static const struct {
    const char *key, *gguf, *rules;
} multipliers[MULTIPLIERS] = {
    {"attention_multiplier", "attention.scale", "self_attn.q_proj.*"},
    {"embedding_multiplier", "embedding_scale", NPK_EMBEDDING},
    {"residual_multiplier", "residual_scale", "self_attn.o_proj.* mlp.down_proj.*"},
    {"logits_scaling", "logit_scale", NPK_HEAD},
};

static const char defaults[] = JSON({"attention_multiplier" : 1.0});

/* What the runtimes compute with. */
static double neutral(size_t which, double head_dim)
{
    return which == ATTENTION ? 1 / sqrt(head_dim) : 1;
}

static void configure(const npk_gguf_keys *keys)
{
    for (size_t i = 0; i < MULTIPLIERS; i++) {
        double value = 0;
        npk_gguf_real_at(npk_gguf_key(keys, multipliers[i].gguf), 0, &value);
        if (value == 0)
            value = neutral(i, (double)npk_config_size(keys, "head_dim"));
        npk_json_put(keys->config, multipliers[i].key, npk_json_real(value, NPK_F32_DIGITS));
    }
}

static void multiply(npk_model *model, const char *rules, double gain)
{
    for (size_t i = 0; i < model->tensors.count; i++) {
        npk_tensor *tensor = model->tensors.items[i];
        if (npk_matches_any(tensor->rule->name, rules))
            tensor->gain = (float)gain;
    }
}

static void settle(npk_model *model)
{
    npk_json *config = model->config, *originals = npk_json_object();
    for (size_t i = 0; i < MULTIPLIERS; i++) {
        const char *key = multipliers[i].key;
        const npk_json *stated = npk_json_get(config, key);
        double wanted = neutral(i, model->dims.head_dim);
        double gain = (stated ? npk_json_as_real(stated, NAN) : 1) / wanted;
        if (!(gain > 1e-9 && gain < 1e9)) {
            npk_notes_add(&model->refusals, "config.json", "%s is not a positive number", key);
        } else if (fabs(gain - 1) > 1e-6 && model->container) {
            npk_notes_add(&model->refusals, "config.json",
                          "%s is %g, but the runtimes compute with %g; import the source again",
                          key, gain * wanted, wanted);
        } else if (fabs(gain - 1) > 1e-6) {
            multiply(model, multipliers[i].rules, i == LOGITS ? 1 / gain : gain);
            npk_json_put(originals, key, npk_json_real(gain * wanted, NPK_F32_DIGITS));
            model->tied &= i != EMBEDDING && i != LOGITS;
        }
        npk_json_put(config, key, npk_json_exact(wanted));
    }
    npk_json_put_bool(config, "tie_word_embeddings", model->tied);
    if (npk_json_next(originals, &(npk_json_member){0}) || !npk_json_is_whole(originals))
        npk_json_put_shared(config, NPK_FOLDED_MULTIPLIERS, originals);
    npk_json_free(originals);
}

const npk_family npk_granite = {
    .name = "granite",
    .types = {{"granite", "GraniteForCausalLM", .gguf = "granite", .defaults = defaults}},
    .rules = {npk_llama_rules, npk_common_rules, npk_dense_rules},
    .recipe = npk_dense_recipe,
    .settle = settle,
    .own_keys = "*_multiplier logits_scaling",
    .gguf = {.has_scales = true, .configure = configure},
    .hf = {.model_type = "granite", .defaults = npk_llama_defaults},
};
