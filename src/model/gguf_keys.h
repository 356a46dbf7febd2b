/* A GGUF's metadata on its way to a config, as the source and a family's hooks see it. */
#ifndef NPK_MODEL_GGUF_KEYS_H
#define NPK_MODEL_GGUF_KEYS_H

#include "base/json.h"
#include "format/gguf.h"

enum { NPK_F32_DIGITS = 7 }; /* give back the decimal that a converter was given */

typedef struct npk_gguf_keys {
    const npk_gguf *gguf;
    const char *architecture;
    npk_json *config; /* so far */
} npk_gguf_keys;

/* `key` follows "<architecture>.". NULL if the file lacks it. */
const npk_gguf_value *npk_gguf_key(const npk_gguf_keys *keys, const char *key);

/* A size, or of a size for each layer the first that is not 0. Both give 0 for a missing key. */
int64_t npk_gguf_size(const npk_gguf_keys *keys, const char *key);
int64_t npk_config_size(const npk_gguf_keys *keys, const char *config_key);

#endif
