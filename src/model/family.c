#include "model/family.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/checked.h"

const npk_family *npk_family_by_name(const char *name)
{
    const npk_family *const *family = npk_families;
    while (*family && !npk_equal((*family)->name, name))
        family++;
    return *family;
}

const npk_model_type *npk_family_type(const npk_family *family, const char *model_type)
{
    for (size_t i = 0; i < NPK_COUNT(family->types); i++)
        if (npk_equal(family->types[i].name, model_type))
            return &family->types[i];
    return NULL;
}

const npk_model_type *npk_family_gguf_type(const npk_family *family, const char *architecture)
{
    for (size_t i = 0; i < NPK_COUNT(family->types); i++)
        if (family->types[i].gguf && npk_matches_any(architecture, family->types[i].gguf))
            return &family->types[i];
    return NULL;
}

bool npk_families_are_alike(const npk_family *a, const npk_family *b)
{
    return npk_equal(a->types[0].name, b->types[0].name);
}

const npk_family *npk_family_variant(const npk_family *family, npk_json *config)
{
    return family->variant ? family->variant(config) : family;
}

const npk_family *npk_family_by_model_type(const char *model_type)
{
    const npk_family *const *family = npk_families;
    while (*family && !npk_family_type(*family, model_type))
        family++;
    return *family;
}

const npk_family *npk_family_by_gguf(const char *architecture, const char *basename)
{
    const npk_family *found = NULL;
    for (const npk_family *const *family = npk_families; *family; family++) {
        const char *start = (*family)->gguf.basename;
        if (npk_family_gguf_type(*family, architecture) &&
            (!start || strncasecmp(basename, start, strlen(start)) == 0))
            found = *family;
    }
    return found;
}

npk_family_names npk_family_list(void)
{
    npk_family_names names = {""};
    for (const npk_family *const *family = npk_families; *family; family++) {
        size_t used = strlen(names.text);
        snprintf(names.text + used, sizeof names.text - used, "%s%s", used ? ", " : "",
                 (*family)->name);
    }
    return names;
}

bool npk_family_has_draft(const npk_family *family)
{
    return npk_family_rule(family, "model.mtp.fc.weight") != NULL;
}

const npk_rule *npk_family_rule(const npk_family *family, const char *name)
{
    for (size_t set = 0; set < NPK_MAX_RULE_SETS && family->rules[set]; set++)
        for (const npk_rule *rule = family->rules[set]; rule->name; rule++)
            if (npk_equal(rule->name, name))
                return rule;
    return NULL;
}

npk_rules npk_family_rules(const npk_family *family)
{
    npk_rules rules = {{NULL}};
    for (size_t set = 0; set < NPK_MAX_RULE_SETS && family->rules[set]; set++) {
        for (const npk_rule *rule = family->rules[set]; rule->name; rule++) {
            size_t at = 0;
            while (rules.at[at] && !npk_equal(rules.at[at]->name, rule->name))
                at++;
            if (!rules.at[at])
                rules.at[at] = rule;
        }
    }
    return rules;
}

bool npk_rule_applies(const npk_rule *rule, const npk_dims *dims, int layer)
{
    if (layer < 0)
        return rule->scope == NPK_ONCE;
    npk_layer_kind kind = dims->layer_kinds[layer];
    switch (rule->scope) {
    case NPK_IN_EVERY_LAYER:
        return true;
    case NPK_IN_ATTENTION:
        return kind == NPK_LAYER_ATTENTION || kind == NPK_LAYER_SLIDING;
    case NPK_WITH_VALUES:
        return (kind == NPK_LAYER_ATTENTION && !dims->keys_are_values) || kind == NPK_LAYER_SLIDING;
    case NPK_IN_DELTA_NET:
        return kind == NPK_LAYER_DELTA_NET;
    case NPK_IN_CONVOLUTION:
        return kind == NPK_LAYER_CONVOLUTION;
    case NPK_WITH_DRAFT:
        return (uint32_t)layer == dims->layers;
    default:
        return false;
    }
}

static bool shares_keys(const npk_dims *dims, int layer)
{
    return layer >= 0 && dims->kv_shared_layers &&
           (uint32_t)layer + dims->kv_shared_layers >= dims->layers;
}

bool npk_rule_is_shared(const npk_rule *rule, const npk_dims *dims, int layer)
{
    return !rule->optional && shares_keys(dims, layer) && layer < (int)dims->layers &&
           (rule->rows == NPK_KEYS || npk_equal(rule->name, "self_attn.k_norm.weight"));
}

bool npk_rule_is_required(const npk_rule *rule, const npk_dims *dims, int layer)
{
    return !rule->optional && !npk_rule_is_shared(rule, dims, layer) && layer != (int)dims->layers;
}

uint64_t npk_extent_length(npk_extent extent, const npk_dims *dims, int layer)
{
    bool global = layer >= 0 && dims->layer_kinds[layer] == NPK_LAYER_ATTENTION;
    uint64_t head_dim = global && dims->global_head_dim ? dims->global_head_dim : dims->head_dim;
    uint64_t kv_heads = global && dims->global_kv_heads ? dims->global_kv_heads : dims->kv_heads;
    uint64_t hidden = dims->hidden, ffn = dims->ffn;
    uint64_t values = (uint64_t)dims->value_heads * dims->value_dim;
    const uint64_t lengths[] = {
        [NPK_ONE] = 1,
        [NPK_ANY] = 0,
        [NPK_HIDDEN] = hidden,
        [NPK_HIDDEN_2] = 2 * hidden,
        [NPK_HIDDEN_3] = 3 * hidden,
        [NPK_VOCAB] = dims->vocab,
        [NPK_FFN] = dims->shared_layers_are_wide && shares_keys(dims, layer) ? 2 * ffn : ffn,
        [NPK_HEADS] = dims->heads,
        [NPK_HEAD_DIM] = head_dim,
        [NPK_QUERIES] = dims->heads * head_dim,
        [NPK_QUERIES_AND_GATES] = 2 * head_dim * dims->heads,
        [NPK_KEYS] = kv_heads * head_dim,
        [NPK_EXPERTS] = dims->experts,
        [NPK_EXPERTS_FFN] = dims->experts * ffn,
        [NPK_EXPERTS_HIDDEN] = dims->experts * hidden,
        [NPK_SHARED_FFN] = dims->shared_ffn,
        [NPK_DELTA_CHANNELS] = 2 * (uint64_t)dims->key_heads * dims->key_dim + values,
        [NPK_DELTA_VALUES] = values,
        [NPK_DELTA_HEADS] = dims->value_heads,
        [NPK_DELTA_HEAD_DIM] = dims->value_dim,
        [NPK_KERNEL] = dims->conv_kernel,
        [NPK_PER_LAYER] = dims->per_layer_input,
        [NPK_PER_LAYER_ALL] = (uint64_t)dims->per_layer_input * dims->layers,
    };
    return lengths[extent];
}

npk_name npk_rule_name(const npk_rule *rule, const npk_dims *dims, int layer)
{
    npk_name name;
    if (rule->scope == NPK_ONCE || rule->scope == NPK_WITH_DRAFT)
        snprintf(name.text, sizeof name.text, "%s", rule->name);
    else if (layer == (int)dims->layers)
        snprintf(name.text, sizeof name.text, "model.mtp.layers.0.%s", rule->name);
    else
        snprintf(name.text, sizeof name.text, "model.layers.%d.%s", layer, rule->name);
    return name;
}

bool npk_name_is_draft(const char *name)
{
    return npk_starts_with(name, "model.mtp.");
}

npk_order npk_gguf_order(npk_reorder reorder, npk_extent extent, const npk_dims *dims)
{
    uint32_t per_key = dims->key_heads ? dims->value_heads / dims->key_heads : 1;
    if (reorder == NPK_ROPE_PAIRS && (extent == NPK_QUERIES || extent == NPK_KEYS))
        return (npk_order){0, 1, 2, dims->head_dim / 2};
    if (reorder == NPK_GATE_BY_HEAD && extent == NPK_QUERIES_AND_GATES)
        return (npk_order){0, dims->head_dim, 2, dims->heads};
    if (reorder != NPK_TILED_VALUES || per_key <= 1)
        return (npk_order){0};
    switch (extent) {
    case NPK_DELTA_CHANNELS: /* queries and keys come first, and stay */
        return (npk_order){2 * dims->key_heads * dims->key_dim, dims->value_dim, dims->key_heads,
                           per_key};
    case NPK_DELTA_VALUES:
        return (npk_order){0, dims->value_dim, dims->key_heads, per_key};
    case NPK_DELTA_HEADS:
        return (npk_order){0, 1, dims->key_heads, per_key};
    default:
        return (npk_order){0};
    }
}
