#include "command/info/parts.h"

#include "base/checked.h"

static const char *const sizes[] = {
    "hidden_size",         "intermediate_size",   "num_hidden_layers",
    "num_attention_heads", "num_key_value_heads", "head_dim",
    "vocab_size",          "rope_theta",          "model_type",
};

static const npk_json *look_up(const npk_json *stated, const npk_json *config, const char *key)
{
    const npk_json *text = npk_json_get(config, "text_config");
    const npk_json *places[] = {stated, config, text, npk_json_get(config, "rope_parameters"),
                                npk_json_get(text, "rope_parameters")};
    for (size_t i = 0; i < NPK_COUNT(places); i++)
        if (npk_json_get(places[i], key))
            return npk_json_get(places[i], key);
    return NULL;
}

void npk_put_dims(npk_json *report, const npk_json *stated, const npk_json *config)
{
    npk_json *dims = npk_json_object(), *inferred = npk_json_array(), *missing = npk_json_array();
    for (size_t i = 0; i < NPK_COUNT(sizes); i++) {
        const char *key = sizes[i];
        const npk_json *value = look_up(stated, config, key);
        int64_t hidden = npk_json_get_int(dims, "hidden_size", 0);
        int64_t heads = npk_json_get_int(dims, "num_attention_heads", 0);
        bool infer = !value && npk_equal(key, "head_dim") && hidden > 0 && heads > 0;
        if (infer)
            npk_json_put_int(dims, key, hidden / heads);
        else
            npk_json_put_shared(dims, key, value);
        if (!value)
            npk_json_push(infer ? inferred : missing, npk_json_string(key));
    }
    npk_json_put(report, "dims", dims);
    npk_json_put(report, "dims_inferred", inferred);
    npk_json_put(report, "dims_missing", missing);
}
