#include "model/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "format/had1.h"
#include "model/family.h"

npk_status npk_model_set_config(npk_model *model, const npk_family *family, npk_json *config,
                                const char *origin, npk_error *err)
{
    NPK_TRY(npk_json_own(&model->arena, config, err));
    model->family = npk_family_variant(family, config);
    model->config = config;
    if (!npk_json_is_whole(config))
        return npk_no_memory(err);
    return npk_dims_read(&model->dims, config, origin, &model->arena, err);
}

npk_status npk_model_add(npk_model *model, const char *name, const npk_store *store,
                         npk_tensor **out, npk_error *err)
{
    npk_tensor *tensor = npk_arena_alloc(&model->arena, 1, sizeof *tensor);
    char *copy = npk_arena_copy(&model->arena, name, strlen(name));
    if (!tensor || !copy)
        return npk_no_memory(err);
    if (npk_model_find(model, name))
        return npk_refuse(err, "%s: two tensors both stand for %s", model->path, name);
    *tensor = npk_tensor_of(copy, store);
    if (out)
        *out = tensor;
    NPK_TRY(npk_list_push(&model->tensors, &model->arena, tensor, err));
    return npk_index_put(&model->by_name, &model->arena, copy, tensor, err);
}

const npk_tensor *npk_model_find(const npk_model *model, const char *name)
{
    return npk_index_get(&model->by_name, name);
}

const npk_tensor *npk_model_find_in_layer(const npk_model *model, uint32_t layer,
                                          const char *suffix)
{
    npk_name name;
    snprintf(name.text, sizeof name.text, "model.layers.%" PRIu32 ".%s", layer, suffix);
    return npk_model_find(model, name.text);
}

npk_tensor npk_model_unfolded(const npk_model *model, const npk_tensor *tensor)
{
    npk_tensor view = *tensor;
    if (model->fold && npk_tensor_is_ternary(tensor)) {
        view.unrotate_signs = npk_had1_find(model->fold, tensor->cols);
        view.unrotate_block = model->fold_block;
    }
    return view;
}

npk_status npk_model_tie_head(npk_model *model, npk_error *err)
{
    const npk_tensor *embedding = npk_model_find(model, NPK_EMBEDDING);
    for (size_t i = 0; i < npk_notes_count(&model->refusals); i++)
        if (npk_equal(npk_notes_at(&model->refusals, i)->subject, NPK_HEAD))
            return NPK_OK;
    if (!embedding || npk_model_find(model, NPK_HEAD) ||
        !npk_json_get_bool(model->config, "tie_word_embeddings", true))
        return NPK_OK;
    npk_tensor *head;
    NPK_TRY(npk_model_add(model, NPK_HEAD, embedding->store, &head, err));
    *head = *embedding;
    head->name = NPK_HEAD;
    model->tied = true;
    return NPK_OK;
}

void npk_model_free(npk_model *model)
{
    if (!model)
        return;
    npk_notes_free(&model->refusals);
    npk_arena_free(&model->arena);
    free(model);
}

npk_status npk_refuse_token_id(const npk_model *model, unsigned long long id, uint32_t vocab,
                               npk_error *err)
{
    return npk_refuse(err, "token id %llu is out of range: %s has ids 0 to %u", id, model->path,
                      vocab - 1);
}
