/* The pass over config.json. */
#include "base/checked.h"
#include "command/verify/passes.h"
#include "model/rope_tensors.h"

/* A GGUF has Llama 3's or Phi's RoPE scaling as tensors alone. A config may state the same. */
static npk_status restate_rope(const npk_model *model, const npk_rope *other, npk_rope *rope,
                               npk_error *err)
{
    bool same_divisors = false;
    if (rope->type == NPK_ROPE_PLAIN && other->type != NPK_ROPE_PLAIN)
        NPK_TRY(npk_rope_matches_tensors(other, model, &same_divisors, err));
    if (same_divisors) {
        *rope = *other;
        rope->theta = model->arch.rope.theta;
    }
    return NPK_OK;
}

static npk_status compare_arithmetic(npk_verifier *v, npk_error *err)
{
    npk_arch stated = v->model->arch, wanted = v->source->arch;
    NPK_TRY(restate_rope(v->source, &stated.rope, &wanted.rope, err));
    if (!v->model->container) /* a runtime goes by the config alone */
        NPK_TRY(restate_rope(v->model, &wanted.rope, &stated.rope, err));
    npk_arch_compare(&stated, &v->model->dims, &wanted, &v->source->dims, &v->problems);
    return NPK_OK;
}

npk_status npk_compare_configs(npk_verifier *v, npk_error *err)
{
    const npk_dims *wanted = &v->source->dims;
    npk_dims stated = v->model->dims;
    if (stated.vocab == NPK_ROUND_UP(wanted->vocab, NPK_BAND_ROWS))
        stated.vocab = wanted->vocab;
    npk_dims_compare(&stated, NPK_CONFIG_FILE, wanted, "the source", NPK_CONFIG_FILE, &v->problems);
    return compare_arithmetic(v, err);
}

/* The manifest gives the family, but a runtime goes by the config. */
static void check_claims(npk_verifier *v)
{
    const npk_model *model = v->model;
    const char *type = npk_json_get_string(model->config, "model_type", "");
    const npk_family *named = npk_family_by_model_type(type);
    const char *wanted =
        v->source ? npk_json_get_string(v->source->config, "model_type", "") : NULL;
    if (named ? !npk_families_are_alike(named, model->family)
              : !*type || (wanted && !npk_equal(type, wanted)))
        npk_notes_add(&v->problems, NPK_CONFIG_FILE,
                      "model_type is '%.60s', but the tensors are those of a %s model", type,
                      model->family->name);

    if (model->dims.value_heads && !npk_json_get_bool(model->config, "attn_output_gate", true))
        npk_notes_add(&v->problems, NPK_CONFIG_FILE,
                      "attn_output_gate is false, but the queries have gates");

    bool has_bias = false;
    for (uint32_t layer = 0; layer < model->dims.layers; layer++)
        has_bias |= npk_model_find_in_layer(model, layer, "self_attn.q_proj.bias") != NULL;
    bool claimed = npk_json_get_bool(model->config, "attention_bias", has_bias);

    if (claimed != has_bias && v->source &&
        claimed != npk_json_get_bool(v->source->config, "attention_bias", has_bias))
        npk_notes_add(&v->problems, NPK_CONFIG_FILE,
                      "attention_bias is %s, but the container has %s", claimed ? "true" : "false",
                      has_bias ? "biases" : "none");
}

npk_status npk_verify_config(npk_verifier *v, npk_error *err)
{
    const npk_model *model = v->model;
    if (model->encoding->target->check)
        model->encoding->target->check(v->job, model, v->faults);
    check_claims(v);
    if (model->arch.activation != model->family->activation && !v->source)
        npk_notes_add(&v->problems, NPK_CONFIG_FILE,
                      "hidden_act is '%.40s', but the runtimes compute %s",
                      model->arch.activation_name, npk_activation_name(model->family->activation));
    if (!v->source)
        return NPK_OK;
    if (model->tied != v->source->tied &&
        (model->tied || (v->manifest && npk_equal(v->manifest->source_format, v->source->format))))
        npk_notes_add(&v->problems, NPK_CONFIG_FILE,
                      "tie_word_embeddings is %s, unlike the source's",
                      model->tied ? "true" : "false");
    return npk_compare_configs(v, err);
}
