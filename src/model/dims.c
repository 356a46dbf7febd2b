#include "model/dims.h"

#include <inttypes.h>
#include <string.h>

#include "base/bytes.h"
#include "base/checked.h"

typedef struct {
    const char *key, *other_key;
    size_t field;
    uint32_t max;
    bool required;
} size_key;

#define FIELD(name) offsetof(npk_dims, name)

static const size_key size_keys[] = {
    {"hidden_size", NULL, FIELD(hidden), NPK_MAX_WIDTH, true},
    {"num_hidden_layers", NULL, FIELD(layers), NPK_MAX_LAYERS, true},
    {"num_attention_heads", NULL, FIELD(heads), 4096, true},
    {"vocab_size", NULL, FIELD(vocab), NPK_MAX_ROWS, true},
    {"intermediate_size", "block_ff_dim", FIELD(ffn), NPK_MAX_WIDTH, false},
    {"num_key_value_heads", NULL, FIELD(kv_heads), 4096, false},
    {"head_dim", NULL, FIELD(head_dim), 4096, false},
    {"num_experts", "num_local_experts", FIELD(experts), 4096, false},
    {"moe_intermediate_size", NULL, FIELD(expert_ffn), NPK_MAX_WIDTH, false},
    {"shared_expert_intermediate_size", NULL, FIELD(shared_ffn), NPK_MAX_WIDTH, false},
    {"linear_num_key_heads", NULL, FIELD(key_heads), 4096, false},
    {"linear_num_value_heads", NULL, FIELD(value_heads), 4096, false},
    {"linear_key_head_dim", NULL, FIELD(key_dim), 4096, false},
    {"linear_value_head_dim", NULL, FIELD(value_dim), 4096, false},
    {"linear_conv_kernel_dim", "conv_L_cache", FIELD(conv_kernel), 64, false},
    {"hidden_size_per_layer_input", NULL, FIELD(per_layer_input), 4096, false},
    {"global_head_dim", NULL, FIELD(global_head_dim), 4096, false},
    {"num_global_key_value_heads", NULL, FIELD(global_kv_heads), 4096, false},
    {"num_kv_shared_layers", NULL, FIELD(kv_shared_layers), NPK_MAX_LAYERS, false},
};

void npk_config_put_sizes(npk_json *config, npk_sizes sizes)
{
    npk_json_put_int(config, "intermediate_size", sizes.ffn);
    if (npk_json_get(config, "block_ff_dim"))
        npk_json_put_int(config, "block_ff_dim", sizes.ffn);
    if (npk_json_get_int(config, "vocab_size_per_layer_input", 0) ==
        npk_json_get_int(config, "vocab_size", -1))
        npk_json_put_int(config, "vocab_size_per_layer_input", sizes.vocab);
    npk_json_put_int(config, "vocab_size", sizes.vocab);
}

void npk_config_flatten(npk_json *config)
{
    npk_json *text = npk_json_share(npk_json_get(config, "text_config"));
    npk_json_remove(config, "text_config");
    for (npk_json_member m = {0}; npk_json_next(text, &m);) {
        bool outer_wins = npk_equal(m.key, "model_type") || npk_equal(m.key, "architectures");
        if (!((outer_wins || !m.value) && npk_json_get(config, m.key)))
            npk_json_put_shared(config, m.key, m.value);
    }
    npk_json_free(text);

    static const char *const rope_keys[] = {"rope_theta", "partial_rotary_factor"};
    for (size_t i = 0; i < NPK_COUNT(rope_keys); i++) {
        npk_json *value = npk_json_get(npk_json_get(config, "rope_parameters"), rope_keys[i]);
        if (value && !npk_json_get(config, rope_keys[i]))
            npk_json_put_shared(config, rope_keys[i], value);
    }
}

static npk_status read_size(npk_dims *dims, const size_key *size, const npk_json *config,
                            const char *origin, npk_error *err)
{
    const char *key =
        npk_json_get(config, size->key) || !size->other_key ? size->key : size->other_key;
    const npk_json *value = npk_json_get(config, key);
    if (!value)
        return size->required ? npk_refuse(err, "%s: %s is missing", origin, key) : NPK_OK;
    int64_t number = npk_json_as_int(value, -1);
    if (number < size->required || number > size->max) {
        npk_text found = {0};
        npk_json_print(&found, value, NPK_JSON_COMPACT);
        npk_status status =
            npk_refuse(err, "%s: %s is %.60s; expected a whole number from %d to %" PRIu32, origin,
                       key, npk_text_get(&found), size->required, size->max);
        npk_text_free(&found);
        return status;
    }
    npk_store_u32((char *)dims + size->field, (uint32_t)number);
    return NPK_OK;
}

static npk_status read_layer_types(npk_layer_kind *kinds, uint32_t layers, const npk_json *types,
                                   const char *origin, npk_error *err)
{
    static const char *const names[] = {"full_attention", "sliding_attention", "linear_attention",
                                        "conv"};
    if (npk_json_length(types) != layers)
        return npk_refuse(err, "%s: layer_types has %zu entries, but num_hidden_layers is %" PRIu32,
                          origin, npk_json_length(types), layers);
    for (uint32_t layer = 0; layer < layers; layer++) {
        const char *name = npk_json_as_string(npk_json_at(types, layer), "");
        size_t kind = 0;
        while (kind < NPK_COUNT(names) && !npk_equal(name, names[kind]))
            kind++;
        if (kind == NPK_COUNT(names))
            return npk_refuse(err, "%s: layer_types has '%s', which we do not know", origin, name);
        kinds[layer] = (npk_layer_kind)kind;
    }
    return NPK_OK;
}

static npk_status read_layer_kinds(npk_dims *dims, const npk_json *config, const char *origin,
                                   npk_arena *arena, npk_error *err)
{
    npk_layer_kind *kinds = npk_arena_alloc(arena, dims->layers + 1, sizeof *kinds);
    if (!kinds)
        return npk_no_memory(err);
    dims->layer_kinds = kinds;
    const npk_json *types = npk_json_get(config, "layer_types");
    if (types)
        return read_layer_types(kinds, dims->layers, types, origin, err);

    /* Without that list, Qwen3.5 gives an interval and LFM2 the layers that attend. */
    int64_t interval = npk_json_get_int(config, "full_attention_interval", 4);
    const npk_json *attending = npk_json_get(config, "full_attn_idxs");
    for (uint32_t layer = 0; layer < dims->layers; layer++) {
        if (dims->value_heads && interval > 0 && (layer + 1) % interval != 0)
            kinds[layer] = NPK_LAYER_DELTA_NET;
        if (attending)
            kinds[layer] = NPK_LAYER_CONVOLUTION;
    }
    for (size_t i = 0; i < npk_json_length(attending); i++) {
        int64_t layer = npk_json_as_int(npk_json_at(attending, i), -1);
        if (layer >= 0 && layer < dims->layers)
            kinds[layer] = NPK_LAYER_ATTENTION;
    }
    return NPK_OK;
}

static npk_status check_multiple(uint32_t many, uint32_t few, const char *kind, const char *origin,
                                 npk_error *err)
{
    if (!many || (few && many % few == 0))
        return NPK_OK;
    return npk_refuse(err, "%s: %" PRIu32 " %s heads cannot share %" PRIu32 " key heads evenly",
                      origin, many, kind, few);
}

npk_status npk_dims_read(npk_dims *dims, const npk_json *config, const char *origin,
                         npk_arena *arena, npk_error *err)
{
    *dims = (npk_dims){0};
    for (size_t i = 0; i < NPK_COUNT(size_keys); i++)
        NPK_TRY(read_size(dims, &size_keys[i], config, origin, err));
    if (!dims->kv_heads)
        dims->kv_heads = dims->heads;
    if (!dims->head_dim && dims->heads)
        dims->head_dim = dims->hidden / dims->heads;
    if (dims->experts && !dims->expert_ffn)
        dims->expert_ffn = dims->ffn;
    if (dims->experts)
        dims->ffn = dims->expert_ffn;
    dims->shared_layers_are_wide = npk_json_get_bool(config, "use_double_wide_mlp", false);
    dims->keys_are_values = npk_json_get_bool(config, "attention_k_eq_v", false);
    if (!dims->keys_are_values)
        dims->global_kv_heads = 0;

    if (!dims->ffn)
        return npk_refuse(err, "%s: intermediate_size is missing", origin);
    if (!dims->head_dim)
        return npk_refuse(err, "%s: there are more heads than hidden_size, and no head_dim",
                          origin);
    NPK_TRY(check_multiple(dims->heads, dims->kv_heads, "query", origin, err));
    if (dims->global_kv_heads)
        NPK_TRY(check_multiple(dims->heads, dims->global_kv_heads, "query", origin, err));
    NPK_TRY(check_multiple(dims->value_heads, dims->key_heads, "value", origin, err));
    return read_layer_kinds(dims, config, origin, arena, err);
}

void npk_dims_compare(const npk_dims *a, const char *a_name, const npk_dims *b, const char *b_name,
                      const char *subject, npk_notes *differences)
{
    for (size_t i = 0; i < NPK_COUNT(size_keys); i++) {
        uint32_t in_a = npk_load_u32((const char *)a + size_keys[i].field);
        uint32_t in_b = npk_load_u32((const char *)b + size_keys[i].field);
        if (in_a != in_b)
            npk_notes_add(differences, subject, "%s is %" PRIu32 " in %s, but %" PRIu32 " in %s",
                          size_keys[i].key, in_a, a_name, in_b, b_name);
    }
    uint32_t layer = 0, layers = NPK_MIN(a->layers, b->layers);
    while (layer < layers && (a->layer_kinds[layer] == b->layer_kinds[layer] || !a->value_heads))
        layer++;
    if (layer < layers)
        npk_notes_add(
            differences, subject,
            "layer %" PRIu32
            " is of one kind in %s and of another in %s, by layer_types or full_attention_interval",
            layer, a_name, b_name);
}

bool npk_dims_has_key(const char *key)
{
    bool found = npk_matches_any(
        key, "full_attention_interval full_attn_idxs use_double_wide_mlp attention_k_eq_v");
    for (size_t i = 0; i < NPK_COUNT(size_keys); i++)
        found |= npk_equal(size_keys[i].key, key) || npk_equal(size_keys[i].other_key, key);
    return found;
}
