/* A model's geometry, as read from its flat, Hugging Face style config. */
#ifndef NPK_MODEL_DIMS_H
#define NPK_MODEL_DIMS_H

#include "base/json.h"
#include "base/notes.h"

enum { NPK_MAX_LAYERS = 16384, NPK_MAX_WIDTH = 1 << 18, NPK_MAX_ROWS = 1 << 26 };

typedef enum {
    NPK_LAYER_ATTENTION,
    NPK_LAYER_SLIDING, /* attention over a window */
    NPK_LAYER_DELTA_NET,
    NPK_LAYER_CONVOLUTION
} npk_layer_kind;

/* A size that the model does not have is 0. */
typedef struct {
    uint32_t hidden, ffn, layers, heads, kv_heads, head_dim, vocab;
    uint32_t experts, expert_ffn, shared_ffn;
    uint32_t key_heads, value_heads, key_dim, value_dim, conv_kernel; /* gated delta net */
    const npk_layer_kind *layer_kinds; /* [layers + 1]: the last is for a draft block */

    /* Gemma 4: layers without a window have larger heads, and the last layers share keys and
     * values and may have twice the feed-forward width. */
    uint32_t per_layer_input, global_head_dim, kv_shared_layers;
    bool shared_layers_are_wide;

    /* Its larger models: there the keys serve as values too, and have fewer heads. */
    bool keys_are_values;
    uint32_t global_kv_heads;
} npk_dims;

/* The sizes that a container may state larger than they are, to suit a kernel. */
typedef struct {
    uint32_t ffn, vocab;
} npk_sizes;

void npk_config_put_sizes(npk_json *config, npk_sizes sizes);

/* Lifts `text_config` and the scalars of `rope_parameters` to the top level, where the runtimes
 * look for them. */
void npk_config_flatten(npk_json *config);

/* Refuses a missing or impossible size, naming the key and `origin`. */
npk_status npk_dims_read(npk_dims *dims, const npk_json *config, const char *origin,
                         npk_arena *arena, npk_error *err);

/* Adds a note for each size that differs, calling the two sides `a_name` and `b_name`. */
void npk_dims_compare(const npk_dims *a, const char *a_name, const npk_dims *b, const char *b_name,
                      const char *subject, npk_notes *differences);

/* Whether a config's key is one that npk_dims_read reads. */
bool npk_dims_has_key(const char *key);

#endif
