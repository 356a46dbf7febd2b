#include "model/gguf_keys.h"

#include <stdio.h>

const npk_gguf_value *npk_gguf_key(const npk_gguf_keys *keys, const char *key)
{
    char whole[128];
    snprintf(whole, sizeof whole, "%s.%s", keys->architecture, key);
    return npk_gguf_find(keys->gguf, whole);
}

int64_t npk_gguf_size(const npk_gguf_keys *keys, const char *key)
{
    const npk_gguf_value *value = npk_gguf_key(keys, key);
    int64_t size = 0;
    for (size_t i = 0; !size && npk_gguf_int_at(value, i, &size); i++)
        continue;
    return size;
}

int64_t npk_config_size(const npk_gguf_keys *keys, const char *config_key)
{
    return npk_json_get_int(keys->config, config_key, 0);
}
