#include "command/install/compare.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "target/flm_bases.h"
#include "tower/tower.h"

/* What may differ, once the two models' sizes are known to suit the same kernels. */
typedef struct {
    bool vocabulary;
    unsigned long shared_layers;
} leeway;

static void note_shapes(npk_notes *differences, const npk_safetensors_entry *ours,
                        const npk_safetensors_entry *theirs)
{
    npk_text found = {0}, expected = {0};
    npk_safetensors_shape_text(&found, ours);
    npk_safetensors_shape_text(&expected, theirs);
    if (!npk_equal(found.data, expected.data))
        npk_notes_add(differences, ours->name, "is %s; the base has %s", npk_text_get(&found),
                      npk_text_get(&expected));
    differences->failed |= found.failed || expected.failed;
    npk_text_free(&found);
    npk_text_free(&expected);
}

/* No engine reads RoPE's tensors, and Qwen3.5's takes the head where there is no embedding. */
static bool is_optional(const npk_safetensors *container, const char *name)
{
    return npk_starts_with(name, "rope") ||
           (npk_equal(name, NPK_EMBEDDING) &&
            npk_safetensors_find(container, "model.layers.0.linear_attn.ssm_a"));
}

static bool is_past(const char *name, unsigned long layers)
{
    return npk_matches_any(name, "model.layers.* model.layer.*") &&
           strtoul(strchr(name + strlen("model."), '.') + 1, NULL, 10) >= layers;
}

/* Their first side follows the vocabulary. */
static bool differ_in_rows_alone(const npk_safetensors_entry *a, const npk_safetensors_entry *b)
{
    return npk_matches_any(a->name, "lm_head.* *embed_tokens.* *token_embd.*") &&
           npk_equal(a->dtype, b->dtype) && a->rank > 1 && b->rank > 1 &&
           a->shape[a->rank - 1] == b->shape[b->rank - 1];
}

static void compare_tensors(const npk_safetensors *ours, const npk_safetensors *theirs,
                            leeway allowed, npk_notes *differences)
{
    for (size_t i = 0; i < ours->entries.count; i++) {
        const npk_safetensors_entry *entry = ours->entries.items[i];
        const npk_safetensors_entry *same_name = npk_safetensors_find(theirs, entry->name);
        if (same_name && !(allowed.vocabulary && differ_in_rows_alone(entry, same_name)))
            note_shapes(differences, entry, same_name);
        if (!same_name && !is_optional(theirs, entry->name) &&
            !is_past(entry->name, allowed.shared_layers))
            npk_notes_add(differences, entry->name, "the base has no such tensor");
    }
    for (size_t i = 0; i < theirs->entries.count; i++) {
        const npk_safetensors_entry *entry = theirs->entries.items[i];
        if (!npk_safetensors_find(ours, entry->name) && !is_optional(ours, entry->name) &&
            !is_past(entry->name, allowed.shared_layers))
            npk_notes_add(differences, entry->name, "is missing; the base has it");
    }
}

/* What a count of chunks does not show: how a width is shared among heads, and signed codes. */
static void compare_settings(const npk_flm_model *model, const npk_install_base *base,
                             npk_notes *differences)
{
    static const char *const keys[] = {"hidden_size", "num_attention_heads", "num_key_value_heads",
                                       "head_dim"};
    for (size_t i = 0; i < NPK_COUNT(keys); i++) {
        int64_t found = npk_json_get_int(model->config, keys[i], 0);
        int64_t expected = npk_json_get_int(base->model.config, keys[i], 0);
        if (found && expected && found != expected)
            npk_notes_add(differences, keys[i], "is %" PRId64 "; the base has %" PRId64, found,
                          expected);
    }
    const char *encoding = model->manifest ? model->manifest->encoding : NULL;
    const char *level =
        npk_json_get_string(npk_json_get(base->entry->json, "details"), "quantization_level", "");
    if ((npk_equal(encoding, "q4_1") && npk_equal(level, "Q4_0")) ||
        (npk_equal(encoding, "q4_0s") && npk_equal(level, "Q4_1")))
        npk_notes_add(differences, "encoding", "is %s; the base's kernels read %s", encoding,
                      level);
}

/* A base whose config says too little gets no leeway. */
static npk_status compare_sizes(npk_arena *arena, const npk_model *model,
                                const npk_install_base *base, leeway *allowed,
                                npk_notes *differences, npk_error *err)
{
    npk_dims theirs, ours = model->dims;
    npk_status status = npk_dims_read(&theirs, base->model.config, base->model.path, arena, err);
    if (status != NPK_OK)
        return status == NPK_ERR_INPUT ? NPK_OK : status;
    const char *type = npk_json_get_string(base->model.config, "model_type", "");
    const npk_family *family = npk_family_by_model_type(type);
    if (family &&
        !npk_families_are_alike(npk_family_variant(family, base->model.config), model->family))
        npk_notes_add(differences, "model_type", "the base is a %s model", family->name);

    ours.ffn = model->stated.ffn;
    ours.vocab = model->stated.vocab;
    npk_flm_base kernels = npk_flm_base_of(base->entry->tag, model->family->name, &theirs);
    npk_flm_match match = npk_flm_fit(&kernels, &ours);
    npk_flm_window window = npk_flm_window_of(&kernels);
    allowed->vocabulary = ours.vocab >= window.least && ours.vocab <= window.most;
    if (!allowed->vocabulary)
        npk_notes_add(differences, "vocab_size",
                      "is %" PRIu32 "; the base's kernels take %" PRIu32 " to %" PRIu32, ours.vocab,
                      window.least, window.most);
    if (npk_flm_depth_is_free(&kernels) && match.odd_layer < 0)
        allowed->shared_layers = NPK_MIN(ours.layers, theirs.layers);
    return NPK_OK;
}

npk_status npk_install_compare(npk_flm_list *list, const npk_flm_model *model,
                               const npk_install_base *base, npk_error *err)
{
    npk_notes differences = {0};
    leeway allowed = {false, ULONG_MAX};
    compare_settings(model, base, &differences);
    npk_status status = model->opened ? compare_sizes(&list->arena, model->opened, base, &allowed,
                                                      &differences, err)
                                      : NPK_OK;
    compare_tensors(model->container, base->model.container, allowed, &differences);
    if (status == NPK_OK)
        status = npk_notes_refuse(&differences, model->path, err);
    npk_notes_free(&differences);
    if (status != NPK_ERR_INPUT || !err)
        return status;
    return npk_refuse(err,
                      "%s\nThe kernels of %s cannot run it. If it is only smaller, or only chunk "
                      "widths or the encoding differ, import it again with --like %s",
                      err->message, base->entry->tag, base->model.path);
}

static npk_status open_tower(npk_arena *arena, const npk_flm_model *model, const char *name,
                             npk_safetensors **tower, npk_error *err)
{
    npk_path path;
    NPK_TRY(npk_path_join(&path, model->path, name, err));
    return npk_safetensors_open(arena, path.text, tower, err);
}

npk_status npk_install_compare_towers(npk_job *job, npk_arena *arena, const npk_flm_model *model,
                                      const npk_install_base *base, npk_error *err)
{
    const char *name = npk_json_get_string(base->model.config, NPK_TOWER_KEY, NULL);
    if (!name && npk_json_get(model->config, NPK_TOWER_KEY))
        npk_notice(job, "the vision tower is not installed, since it needs a base model that has "
                        "one; pull such a model, and name it with --base");
    if (!npk_flm_is_plain_name(name) || !npk_dir_has(base->model.path, name))
        return NPK_OK;
    if (!npk_dir_has(model->path, name)) {
        npk_notice(job,
                   "the vision tower is that of %s; if the fine-tune changed its own, import it "
                   "with --tower",
                   base->entry->tag);
        return NPK_OK;
    }
    npk_safetensors *ours, *theirs;
    npk_status status = open_tower(arena, &base->model, name, &theirs, err);
    if (status != NPK_OK) /* a damaged file of the base's says nothing of ours */
        return status == NPK_ERR_INPUT ? NPK_OK : status;
    NPK_TRY(open_tower(arena, model, name, &ours, err));
    npk_notes differences = {0};
    for (size_t i = 0; i < theirs->entries.count; i++) {
        const npk_safetensors_entry *wanted = theirs->entries.items[i];
        const npk_safetensors_entry *found = npk_safetensors_find(ours, wanted->name);
        if (found)
            note_shapes(&differences, found, wanted);
        else if (!npk_starts_with(wanted->name, "model.audio."))
            npk_notes_add(&differences, wanted->name, "is in the base's vision tower alone");
    }
    status = npk_notes_refuse(&differences, name, err);
    npk_notes_free(&differences);
    return status;
}
