#include "command/info/dims.h"

#include <math.h>
#include <stdio.h>

#include "base/checked.h"
#include "format/limits.h"

static const struct {
    const char *key, *gguf; /* the second follows the architecture's name */
} sizes[] = {
    {"hidden_size", "embedding_length"},
    {"intermediate_size", "feed_forward_length"},
    {"num_hidden_layers", "block_count"},
    {"num_attention_heads", "attention.head_count"},
    {"num_key_value_heads", "attention.head_count_kv"},
    {"head_dim", "attention.key_length"},
    {"vocab_size", "vocab_size"},
    {"rope_theta", "rope.freq_base"},
    {"model_type", NULL},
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
        const char *key = sizes[i].key;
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

npk_json *npk_gguf_stated_dims(const npk_gguf *gguf)
{
    npk_json *dims = npk_json_object();
    const char *architecture = npk_gguf_get_string(gguf, "general.architecture", NULL);
    for (size_t i = 0; architecture && sizes[i].gguf; i++) {
        char key[NPK_MAX_NAME_BYTES + 1];
        snprintf(key, sizeof key, "%s.%s", architecture, sizes[i].gguf);
        double value = npk_gguf_get_real(gguf, key, NAN);
        if (fabs(value) < 1e15)
            npk_json_put(dims, sizes[i].key,
                         value == floor(value) ? npk_json_int((int64_t)value)
                                               : npk_json_real(value, 7));
    }
    const npk_gguf_tensor *embedding = npk_gguf_find_tensor(gguf, "token_embd.weight");
    if (embedding)
        npk_json_put_int(dims, "vocab_size", embedding->dims[1]);
    if (architecture)
        npk_json_put_string(dims, "model_type", architecture);
    return dims;
}
