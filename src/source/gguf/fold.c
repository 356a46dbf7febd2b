/* The Hadamard fold of a GGUF. The engine rotates the input of every ternary matrix and of nothing
 * else, so that is the form into which a model is brought here, or else it is refused. */
#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "format/had1.h"
#include "kernel/hadamard.h"
#include "source/gguf/source.h"

#define KEY(name) "prism.hadamard." name

static npk_status expect_string(const npk_gguf *gguf, const char *key, const char *expected,
                                npk_error *err)
{
    const char *found = npk_gguf_get_string(gguf, key, "missing");
    if (npk_equal(found, expected))
        return NPK_OK;
    return npk_refuse(err, "%s is '%s'; we know only '%s'", key, found, expected);
}

static npk_status read_explicit_signs(npk_model *model, npk_error *err)
{
    const npk_gguf_value *widths = npk_gguf_find(model->gguf, KEY("sign_widths"));
    const npk_gguf_value *signs = npk_gguf_find(model->gguf, KEY("sign_values"));
    if (!widths || !signs || widths->count > NPK_HAD1_MAX_VECTORS ||
        signs->count > (size_t)NPK_HAD1_MAX_VECTORS * NPK_HAD1_MAX_WIDTH)
        return npk_refuse(err, "expected 1 to %d vectors in %s and %s", NPK_HAD1_MAX_VECTORS,
                          KEY("sign_widths"), KEY("sign_values"));
    uint32_t lengths[NPK_HAD1_MAX_VECTORS] = {0};
    for (size_t i = 0; i < widths->count; i++) {
        int64_t width = 0;
        npk_gguf_int_at(widths, i, &width);
        lengths[i] = width > 0 && width <= UINT32_MAX ? (uint32_t)width : 0;
    }
    float *values = npk_arena_alloc(&model->arena, signs->count, sizeof *values);
    if (!values)
        return npk_no_memory(err);
    for (size_t i = 0; i < signs->count; i++) {
        double sign = 0;
        npk_gguf_real_at(signs, i, &sign);
        values[i] = (float)sign;
    }
    return npk_had1_build(&model->arena, lengths, widths->count, values, signs->count, &model->fold,
                          err);
}

/* The engine has no way to say "no signs", so each width that is folded gets a vector of +1. */
static npk_status make_identity_signs(npk_model *model, const npk_index *folded, npk_error *err)
{
    uint32_t widths[NPK_HAD1_MAX_VECTORS];
    size_t count = 0;
    for (size_t i = 0; i < model->tensors.count && count < NPK_COUNT(widths); i++) {
        const npk_tensor *tensor = model->tensors.items[i];
        size_t at = 0;
        while (at < count && widths[at] != tensor->cols)
            at++;
        if (at == count && npk_index_get(folded, tensor->store->name))
            widths[count++] = tensor->cols;
    }
    return npk_had1_build(&model->arena, widths, count, NULL, 0, &model->fold, err);
}

static npk_status index_names(npk_model *model, const char *key, npk_index *names, npk_error *err)
{
    const npk_gguf_value *list = npk_gguf_find(model->gguf, key);
    for (size_t i = 0; list && i < list->count; i++) {
        const npk_gguf_string *name = npk_gguf_string_at(list, i);
        if (!name || !npk_gguf_find_tensor(model->gguf, name->text))
            return npk_refuse(err, "%s lists '%s', which the file does not have", key,
                              name ? name->text : "a number");
        NPK_TRY(npk_index_put(names, &model->arena, name->text, model, err));
    }
    return NPK_OK;
}

/* Why the tensor cannot be had, or NULL once it has been brought into form. */
static const char *settle(const npk_model *model, npk_tensor *tensor, bool rotated)
{
    bool is_head = npk_equal(tensor->name, NPK_HEAD);
    bool is_matrix = tensor->layer >= 0 && npk_rule_is_matrix(tensor->rule);
    tensor->outside_fold = !rotated && is_head;
    if (!rotated)
        return is_matrix && !npk_name_is_draft(tensor->name)
                   ? "is not folded, but others are; the engine rotates every matrix's input or "
                     "none"
                   : NULL;

    const float *signs = npk_had1_find(model->fold, tensor->cols);
    if (!signs || !npk_is_hadamard_block(model->fold_block, tensor->cols))
        return "is folded, but its width has no sign vector or is not whole blocks";
    if (tensor->col_order.unit) {
        if (!npk_gguf_get_bool(model->gguf, KEY("gdn_v_grouped"), false))
            return "is folded without gdn_v_grouped, so its value heads cannot be regrouped";
        tensor->col_order = (npk_order){0};
    }
    if (is_matrix)
        return npk_tensor_is_ternary(tensor) ? NULL : "is folded, but not ternary";
    if (!is_head || !npk_tensor_is_ternary(tensor) || model->fold_block != NPK_HEAD_FOLD_BLOCK) {
        tensor->unrotate_signs = signs;
        tensor->unrotate_block = model->fold_block;
    }
    return NULL;
}

static npk_status read_fold(npk_model *model, npk_error *err)
{
    const npk_gguf *gguf = model->gguf;
    int64_t version = npk_gguf_get_int(gguf, KEY("version"), 0);
    if (version != (npk_gguf_get_bool(gguf, KEY("tied_output"), false) ? 2 : 1))
        return npk_refuse(err, "%s is %" PRId64 "; we know 1, and 2 with tied_output",
                          KEY("version"), version);
    int64_t block = npk_gguf_get_int(gguf, KEY("block_size"), 0);
    if (block <= 0 || !npk_is_hadamard_block((size_t)block, NPK_MAX_WIDTH))
        return npk_refuse(err, "%s is %" PRId64 "; expected a power of two", KEY("block_size"),
                          block);
    model->fold_block = (uint32_t)block;
    NPK_TRY(expect_string(gguf, KEY("transform"), "normalized-sylvester-walsh-hadamard", err));
    NPK_TRY(expect_string(gguf, KEY("axis"), "input-last-dimension", err));

    /* A table stored rotated and a folded matrix are the same thing: rows of H(s w). */
    npk_index rotated = {0};
    NPK_TRY(index_names(model, KEY("weight_names"), &rotated, err));
    if (!rotated.count)
        return npk_refuse(err, "%s is missing or empty", KEY("weight_names"));
    NPK_TRY(index_names(model, KEY("inverse_weight_names"), &rotated, err));
    if (npk_equal(npk_gguf_get_string(gguf, KEY("sign_mode"), ""), "identity")) {
        NPK_TRY(make_identity_signs(model, &rotated, err));
    } else {
        NPK_TRY(expect_string(gguf, KEY("sign_mode"), "explicit", err));
        NPK_TRY(read_explicit_signs(model, err));
    }

    for (size_t i = 0; i < model->tensors.count; i++) {
        npk_tensor *tensor = model->tensors.items[i];
        const char *reason = settle(model, tensor, npk_index_get(&rotated, tensor->store->name));
        if (reason)
            return npk_refuse(err, "%s %s", tensor->store->name, reason);
    }
    return NPK_OK;
}

npk_status npk_gguf_read_fold(npk_model *model, npk_error *err)
{
    bool has_keys = false;
    for (size_t i = 0; i < model->gguf->values.count; i++) {
        const npk_gguf_value *value = model->gguf->values.items[i];
        has_keys |= npk_starts_with(value->key, KEY(""));
    }
    npk_status status = has_keys ? read_fold(model, err) : NPK_OK;
    if (status == NPK_ERR_INPUT)
        npk_error_prefix(err, "%s: the Hadamard fold cannot be carried", model->path);
    return status;
}
