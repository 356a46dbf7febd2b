/* Finding a tower's tensors in an mmproj or a checkpoint. */
#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "format/foreign.h"
#include "model/hf_names.h"
#include "source/open.h"
#include "tower/parts.h"

#define KNOWN_TOWERS "we convert those of Gemma 3, Gemma 4, Qwen2.5-VL, Qwen3-VL and Qwen3.5"

static npk_status add_found(npk_tower *tower, npk_tower_inventory *inventory, const char *key,
                            const npk_tower_found *found, npk_error *err)
{
    npk_tower_found *kept = key ? npk_arena_alloc(&tower->arena, 1, sizeof *kept) : NULL;
    if (!kept)
        return npk_no_memory(err);
    *kept = *found;
    NPK_TRY(npk_list_push(&inventory->all, &tower->arena, kept, err));
    return npk_index_put(&inventory->by_name, &tower->arena, key, kept, err);
}

/* A key that is absent leaves *size alone. */
static npk_status take_size(const npk_tower *tower, const npk_json *config, const char *key,
                            uint32_t limit, uint32_t *size, npk_error *err)
{
    if (tower->gguf ? !npk_gguf_find(tower->gguf, key) : !npk_json_get(config, key))
        return NPK_OK;
    int64_t value =
        tower->gguf ? npk_gguf_get_int(tower->gguf, key, 0) : npk_json_get_int(config, key, 0);
    if (value < 1 || value > limit)
        return npk_refuse(err, "%s: the tower's %s should be a whole number from 1 to %" PRIu32,
                          tower->path, key, limit);
    *size = (uint32_t)value;
    return NPK_OK;
}

static npk_status describe_gguf(npk_tower *tower, npk_error *err)
{
    const npk_gguf *gguf = tower->gguf;
    npk_tower_dims *dims = &tower->dims;
    for (int layer = 0; layer < NPK_TOWER_MAX_LAYERS; layer++) {
        char name[48];
        snprintf(name, sizeof name, "v.deepstack.%d.norm.weight", layer);
        dims->deepstack |= (uint64_t)(npk_gguf_find_tensor(gguf, name) != NULL) << layer;
    }
    const char *projector = npk_gguf_get_string(
        gguf, "clip.vision.projector_type", npk_gguf_get_string(gguf, "clip.projector_type", NULL));
    if (!projector)
        return npk_refuse(err, "%s has a vision tower, but no clip.projector_type; use an mmproj",
                          tower->path);
    for (const npk_tower_family *family = npk_tower_families; family->name; family++)
        if (npk_equal(projector, family->projector) && family->has_deepstack == !!dims->deepstack)
            tower->family = family;
    if (!tower->family)
        return npk_refuse(err, "%s has a vision tower of the type %s; " KNOWN_TOWERS, tower->path,
                          npk_quoted(projector).text);

    /* Older files misstate the other sizes. */
    NPK_TRY(take_size(tower, NULL, "clip.vision.embedding_length", NPK_TOWER_MAX_SIZE,
                      &dims->hidden, err));
    NPK_TRY(
        take_size(tower, NULL, "clip.vision.patch_size", NPK_TOWER_MAX_PATCH, &dims->patch, err));
    return take_size(tower, NULL, "clip.vision.block_count", NPK_TOWER_MAX_LAYERS, &dims->layers,
                     err);
}

bool npk_tower_has_name(const char *name)
{
    name = npk_hf_bare_name(name);
    return (npk_hf_is_tower(name) || npk_matches_any(name, "v.* mm.*")) &&
           !npk_matches_any(name, "audio_tower.* embed_audio.* mm.a.*");
}

static npk_status read_gguf(npk_job *job, npk_tower *tower, const npk_input *input,
                            npk_tower_inventory *inventory, npk_error *err)
{
    npk_gguf *gguf;
    int group = job->options.q2_0_group;
    NPK_TRY(npk_gguf_open(&tower->arena, input->file.text, group ? group : NPK_GGUF_ANY_GROUP,
                          &gguf, err));
    tower->gguf = gguf;
    for (size_t i = 0; i < gguf->tensor_count; i++) {
        const npk_gguf_tensor *tensor = &gguf->tensors[i];
        if (!npk_tower_has_name(tensor->name))
            continue;
        npk_tower_found found = {tensor->name, tensor->rank, .gguf = tensor};
        for (uint32_t axis = 0; axis < tensor->rank; axis++)
            found.shape[axis] = tensor->dims[tensor->rank - 1 - axis];
        NPK_TRY(add_found(tower, inventory, tensor->name, &found, err));
    }
    if (inventory->all.count && gguf->q2_0_undecided)
        return npk_refuse(err,
                          "%s has blocks of type 42, whose size it does not show; use an "
                          "mmproj in F16 or BF16",
                          tower->path);
    return inventory->all.count ? describe_gguf(tower, err) : NPK_OK;
}

static npk_status take_deepstack(npk_tower *tower, const npk_json *indexes, npk_error *err)
{
    for (size_t i = 0; i < npk_json_length(indexes); i++) {
        int64_t layer = npk_json_as_int(npk_json_at(indexes, i), -1);
        if (layer < 0 || layer >= NPK_TOWER_MAX_LAYERS || tower->dims.deepstack >> layer)
            return npk_refuse(err, "%s: deepstack_visual_indexes should be layers in rising order",
                              tower->path);
        tower->dims.deepstack |= (uint64_t)1 << layer;
    }
    return NPK_OK;
}

static npk_status describe_checkpoint(npk_tower *tower, const char *dir, npk_error *err)
{
    npk_json *whole;
    NPK_TRY(npk_read_model_json(dir, "config.json", &tower->arena, &whole, err));
    const char *type = npk_json_get_string(whole, "model_type", NULL);
    if (!type)
        return npk_refuse(err, "%s has a vision tower, but no config.json with a model_type",
                          tower->path);
    for (const npk_tower_family *family = npk_tower_families; family->name; family++)
        if (npk_matches_any(type, family->model_types))
            tower->family = family;
    if (!tower->family)
        return npk_refuse(err, "%s has the vision tower of a %s model; " KNOWN_TOWERS, tower->path,
                          npk_quoted(type).text);

    npk_tower_dims *dims = &tower->dims;
    const npk_json *config = npk_json_get(whole, "vision_config");
    const struct {
        const char *key;
        uint32_t limit, *size;
    } sizes[] = {
        {"hidden_size", NPK_TOWER_MAX_SIZE, &dims->hidden},
        {"intermediate_size", NPK_TOWER_MAX_SIZE, &dims->ffn},
        {"patch_size", NPK_TOWER_MAX_PATCH, &dims->patch},
        {"num_hidden_layers", NPK_TOWER_MAX_LAYERS, &dims->layers},
        {"depth", NPK_TOWER_MAX_LAYERS, &dims->layers},
    };
    for (size_t i = 0; i < NPK_COUNT(sizes); i++)
        NPK_TRY(take_size(tower, config, sizes[i].key, sizes[i].limit, sizes[i].size, err));
    return take_deepstack(tower, npk_json_get(config, "deepstack_visual_indexes"), err);
}

/* Older releases of transformers have "vision_model." in the names of Gemma 3. */
static const char *key_of(npk_arena *arena, const char *bare_name)
{
    static const char older[] = "vision_tower.vision_model.";
    return npk_starts_with(bare_name, older)
               ? npk_arena_printf(arena, "vision_tower.%s", bare_name + strlen(older))
               : bare_name;
}

static npk_status read_checkpoint(npk_tower *tower, const npk_input *input,
                                  npk_tower_inventory *inventory, npk_error *err)
{
    npk_safetensors *set;
    NPK_TRY(input->is_folder || strstr(npk_path_file_name(input->file.text), "-of-")
                ? npk_safetensors_open_folder(&tower->arena, input->dir.text, &set, err)
                : npk_safetensors_open(&tower->arena, input->file.text, &set, err));
    tower->checkpoint = set;
    for (size_t i = 0; i < set->entries.count; i++) {
        const npk_safetensors_entry *entry = set->entries.items[i];
        const char *name = npk_hf_bare_name(entry->name);
        /* SigLIP's unused pooling head, and caches that old releases saved. */
        if (!npk_tower_has_name(entry->name) ||
            npk_matches_any(name, "vision_tower.head.* vision_tower.vision_model.head.* "
                                  "*.position_ids *.inv_freq"))
            continue;
        npk_tower_found found = {entry->name, entry->rank, .entry = entry};
        memcpy(found.shape, entry->shape, sizeof found.shape);
        NPK_TRY(add_found(tower, inventory, key_of(&tower->arena, name), &found, err));
    }
    return inventory->all.count ? describe_checkpoint(tower, input->dir.text, err) : NPK_OK;
}

npk_status npk_tower_read_source(npk_job *job, npk_tower *tower, npk_tower_inventory *inventory,
                                 npk_error *err)
{
    npk_input input;
    NPK_TRY(npk_sniff(job, tower->path, &input, err));
    tower->format = input.source->name;
    if (input.source == &npk_gguf_source)
        return read_gguf(job, tower, &input, inventory, err);
    return input.source == &npk_hf_source ? read_checkpoint(tower, &input, inventory, err) : NPK_OK;
}
