#include "command/import/config.h"

#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "format/had1.h"
#include "model/rope_tensors.h"
#include "q4nx/container.h"
#include "q4nx/image_config.h"
#include "target/onebit_images.h"
#include "tower/tower.h"

static const char *const tower_keys[] = {NPK_TOWER_KEY, "audio_model_weight"};

static bool is_one_of(const char *key, const char *const *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (npk_equal(key, list[i]))
            return true;
    return false;
}

/* Keys about files and encodings of the directory that a config came from. */
static bool describes_other_files(const char *key)
{
    static const char *const keys[] = {
        "quantization_config", "q4nx_weight_layout", "q4nx_weight_layout_version", "q4nx_t2s_dir",
        "q4nx_pb16i_dir",      "q4nx_hadamard",      "q4nx_hadamard_block",        NPK_FOLDED_SIGNS,
    };
    return is_one_of(key, keys, NPK_COUNT(keys));
}

static bool belongs_to_kernels(const char *key)
{
    return npk_starts_with(key, "addr_") || npk_equal(key, "flm_version") ||
           npk_equal(key, "vision_config") || npk_equal(key, "audio_config") ||
           is_one_of(key, tower_keys, NPK_COUNT(tower_keys)) ||
           (npk_starts_with(key, "q4nx_") && strstr(key, "sealed"));
}

/* The runtime may read any key, so all that we lack are taken, except those that
 * would change what the model computes or where it came from. */
static void take_from_like(npk_json *config, const npk_json *like)
{
    for (npk_json_member m = {0}; npk_json_next(like, &m);) {
        bool lacking = !npk_json_get(config, m.key) && !describes_other_files(m.key) &&
                       !npk_arch_has_key(m.key) &&
                       !npk_matches_any(m.key, "q4nx_source " NPK_FOLDED_MULTIPLIERS);
        if (m.value && (lacking || belongs_to_kernels(m.key)))
            npk_json_put_shared(config, m.key, m.value);
    }
}

/* This layout names the engine's kernels alone, and has no images. */
static bool uses_b8(const npk_model *model)
{
    return model && npk_equal(npk_json_get_string(model->config, "q4nx_weight_layout", NULL), "b8");
}

/* The 1bit engine takes RoPE scaling from the config alone, and a GGUF has some as tensors. */
static npk_status state_rope(npk_job *job, const npk_model *model, npk_json *config, npk_error *err)
{
    bool stated;
    npk_error why;
    npk_status status = npk_rope_state(model, config, &stated, &why);
    if (status != NPK_OK && status != NPK_ERR_INPUT)
        return npk_fail(err, status, "%s", why.message);
    if (status != NPK_OK || !stated)
        npk_notice(job,
                   "%s scales RoPE by a tensor that no config key describes. The runtimes "
                   "ignore that tensor, so they will rotate otherwise than the source",
                   model->name);
    return NPK_OK;
}

npk_status npk_import_config(npk_job *job, const npk_plan *plan, const npk_model *like,
                             npk_json **out, npk_error *err)
{
    const npk_model *model = plan->model;
    bool same_kernels = model->encoding == plan->encoding;
    npk_json *config = *out = npk_json_object();
    for (npk_json_member m = {0}; npk_json_next(model->config, &m);)
        if (!describes_other_files(m.key) && !is_one_of(m.key, tower_keys, NPK_COUNT(tower_keys)) &&
            (same_kernels || !belongs_to_kernels(m.key)))
            npk_json_put_shared(config, m.key, m.value);
    npk_config_put_sizes(config, plan->sizes);
    if (npk_json_get(model->config, NPK_FOLDED_SIGNS) && plan->encoding->target->adapt)
        npk_json_put_shared(config, NPK_FOLDED_SIGNS,
                            npk_json_get(model->config, NPK_FOLDED_SIGNS));
    npk_json_put_int(config, "num_key_value_heads", model->dims.kv_heads);
    npk_json_put_int(config, "head_dim", model->dims.head_dim);
    npk_json_put_bool(config, "tie_word_embeddings", model->tied);
    if (model->fold) {
        npk_json_put_string(config, "q4nx_hadamard", NPK_HAD1_FILE);
        npk_json_put_int(config, "q4nx_hadamard_block", model->fold_block);
    }
    plan->encoding->target->configure(job, model, plan->encoding, config);
    if (plan->encoding->caveat)
        npk_notice(job, "%s", plan->encoding->caveat);
    if (like)
        take_from_like(config, like->config);

    if (job->options.weight_layout ||
        (!job->options.layout && (uses_b8(like) || uses_b8(same_kernels ? model : NULL))))
        npk_json_put_string(config, "q4nx_weight_layout", "b8");
    return state_rope(job, model, config, err);
}

void npk_like_check(const npk_model *like, const npk_plan *plan, npk_notes *refusals)
{
    const npk_model *model = plan->model;
    if (!npk_families_are_alike(like->family, model->family)) {
        npk_notes_add(refusals, "--like", "%s is a %s model, but the source is %s", like->path,
                      like->family->name, model->family->name);
        return;
    }
    npk_dims ours = model->dims, theirs = like->dims;
    if (like->stated.ffn == plan->sizes.ffn)
        theirs.ffn = ours.ffn;
    if (plan->encoding->target->stretches && plan->encoding->target->stretches(model, like)) {
        theirs.vocab = ours.vocab;
        theirs.layers = ours.layers;
        theirs.layer_kinds = ours.layer_kinds;
    }
    npk_dims_compare(&ours, "the source", &theirs, like->path, "--like", refusals);
}

void npk_sealed_keys_check(npk_job *job, const npk_model *donor, npk_notes *refusals)
{
    npk_images_place place;
    if (!donor || !donor->container ||
        npk_images_locate(donor->dir, donor->config, &place, NULL) != NPK_OK || !place.layout)
        return;
    const npk_layout *theirs = place.layout;
    const npk_layout *ours = job->options.layout ? npk_layout_named(job->options.layout) : NULL;
    for (size_t i = 0; i < NPK_COUNT(npk_engine(theirs)->sealed_keys); i++) {
        const char *key = npk_engine(theirs)->sealed_keys[i];
        if (!*npk_json_get_string(donor->config, key, ""))
            continue;
        if (!ours)
            npk_notice(job, "%s, taken from %s, is a kernel for %s images; stream with --layout %s",
                       key, donor->path, theirs->name, theirs->name);
        else if (ours != theirs &&
                 npk_equal(npk_engine(ours)->config_name, npk_engine(theirs)->config_name))
            npk_notes_add(refusals, "--stream",
                          "%s of %s is a kernel for %s images, which would misread %s ones; give "
                          "--stream %s",
                          key, donor->path, theirs->name, ours->name, theirs->name);
    }
}

static npk_status link_if_present(const char *from_dir, const char *name, const npk_output *out,
                                  npk_error *err)
{
    npk_path target, link;
    if (!npk_path_is_entry_name(name) || !npk_dir_has(from_dir, name) ||
        npk_dir_has(out->work.text, name))
        return NPK_OK;
    NPK_TRY(npk_path_join(&target, from_dir, name, err));
    NPK_TRY(npk_os_resolve(&target, target.text, err));
    if (npk_path_contains(out->final.text, target.text))
        return npk_fail(
            err, NPK_ERR_USAGE,
            "%s/%s leads to %s, inside the output; leave out --like, and that stays as it is",
            from_dir, name, target.text);
    NPK_TRY(npk_path_join(&link, out->work.text, name, err));
    return npk_make_link(target.text, link.text, err);
}

npk_status npk_like_link(const npk_model *like, const npk_output *out, npk_error *err)
{
    static const char *const kernels[] = {"kernels", "kernels-m16", "plan.json", "npu"};
    for (size_t i = 0; i < NPK_COUNT(kernels); i++)
        NPK_TRY(link_if_present(like->dir, kernels[i], out, err));
    /* The towers and sealed kernels, where a key names a file beside the config. */
    for (npk_json_member m = {0}; npk_json_next(like->config, &m);)
        if (belongs_to_kernels(m.key))
            NPK_TRY(link_if_present(like->dir, npk_json_as_string(m.value, ""), out, err));
    return NPK_OK;
}
