/* The config of an export. */
#include "model/config.h"
#include "command/export/export.h"
#include "model/rope_tensors.h"

/* A model directory's config also holds its runtime's keys and those of its fold and images,
 * none of which is true of an export. */
static bool describes_the_model(const char *key)
{
    return npk_dims_has_key(key) || npk_arch_has_key(key) ||
           npk_matches_any(key, "num_* linear_* attention_* attn_* mlp_bias mtp_* bos_token_id "
                                "eos_token_id pad_token_id vocab_size_per_layer_input");
}

static void put_identity(npk_json *config, const npk_model *model)
{
    const npk_family *family = model->family;
    const npk_model_type *type =
        npk_family_type(family, npk_json_get_string(model->config, "model_type", NULL));
    if (!type || !type->architecture)
        type = &family->types[0];
    npk_json *architectures = npk_json_array();
    npk_json_push(architectures, npk_json_string(type->architecture));
    npk_json_put(config, "architectures", architectures);
    npk_json_put_string(config, "model_type",
                        type == &family->types[0] ? family->hf.model_type : type->name);
}

npk_status npk_export_config(const npk_model *model, npk_json **out, npk_error *err)
{
    npk_json *config = *out = npk_json_object();
    put_identity(config, model);
    for (npk_json_member m = {0}; npk_json_next(model->config, &m);)
        if (describes_the_model(m.key))
            npk_json_put_shared(config, m.key, m.value);
    npk_json_put_int(config, "intermediate_size", model->dims.ffn);
    npk_json_put_int(config, "num_key_value_heads", model->dims.kv_heads);
    npk_json_put_int(config, "head_dim", model->dims.head_dim);
    if (!npk_json_get(config, "pad_token_id")) /* or Phi's default may lie past the vocabulary */
        npk_json_put_null(config, "pad_token_id");
    npk_rope_flatten(config);
    NPK_TRY(npk_rope_state(model, config, NULL, err));
    return model->family->hf.adapt ? model->family->hf.adapt(config, err) : NPK_OK;
}
