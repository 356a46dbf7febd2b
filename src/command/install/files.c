#include "command/install/files.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/files.h"
#include "command/install/entry.h"
#include "command/install/receipt.h"
#include "q4nx/container.h"
#include "text/files.h"
#include "tower/tower.h"

typedef struct {
    npk_job *job;
    const npk_flm_model *model;
    const npk_install_base *base;
    const char *work;
    npk_json *files;
} writer;

static bool lists(const npk_json *files, const char *name)
{
    for (size_t i = 0; i < npk_json_length(files); i++)
        if (npk_equal(npk_json_as_string(npk_json_at(files, i), NULL), name))
            return true;
    return false;
}

/* Does nothing if `dir` lacks the file, or it has been added. */
static npk_status add_file(const writer *w, const char *dir, const char *name, npk_error *err)
{
    if (!npk_json_is_whole(w->files))
        return npk_no_memory(err);
    if (!npk_dir_has(dir, name) || lists(w->files, name))
        return NPK_OK;
    npk_path from, to;
    NPK_TRY(npk_path_join(&from, dir, name, err));
    NPK_TRY(npk_os_resolve(&from, from.text, err));
    NPK_TRY(npk_path_join(&to, w->work, name, err));
    npk_json_push(w->files, npk_json_string(name));
    return dir == w->model->path ? npk_link_or_copy(w->job, from.text, to.text, err)
                                 : npk_make_link(from.text, to.text, err);
}

/* The base's other files are its vision and audio towers. Its chat template must stay behind,
 * since FastFlowLM would prefer that to the one in our tokenizer_config.json. */
static npk_status add_base_files(const writer *w, npk_error *err)
{
    const npk_json *names =
        w->base->model.path ? npk_json_get(w->base->entry->json, "files") : NULL;
    for (size_t i = 0; i < npk_json_length(names); i++) {
        const char *name = npk_json_as_string(npk_json_at(names, i), NULL);
        if (!npk_flm_is_plain_name(name) || npk_equal(name, "chat_template.jinja"))
            continue;
        NPK_TRY(add_file(w, w->model->path, name, err));
        NPK_TRY(add_file(w, w->base->model.path, name, err));
        if (npk_json_is_whole(w->files) && !lists(w->files, name))
            return npk_refuse(err, "%s lacks %s; run: %s pull %s", w->base->model.path, name,
                              w->base->open ? "oflm" : "flm",
                              npk_shell_word(w->base->entry->tag).text);
    }
    return NPK_OK;
}

static bool belongs_to_the_kernels(const char *key)
{
    return npk_starts_with(key, "addr_") || npk_starts_with(key, "vision_") ||
           npk_starts_with(key, "audio_") || npk_equal(key, "model_type");
}

static npk_status save(const writer *w, const char *name, npk_json *tree, npk_error *err)
{
    npk_path path;
    npk_status status = tree ? npk_path_join(&path, w->work, name, err) : npk_no_memory(err);
    if (status == NPK_OK)
        status = npk_json_save(path.text, tree, err);
    npk_json_free(tree);
    return status;
}

/* FastFlowLM's engine sees the whole config, so every key of the base's is kept, but for its
 * arithmetic. Open kernels are built from the config, so there it gives only those of its towers
 * and kernels. */
static bool is_taken_from_base(const writer *w, const char *key)
{
    if (w->base->open)
        return npk_matches_any(key, "addr_* vision_* audio_* image_* video_*");
    return !npk_arch_has_key(key) && !npk_equal(key, "text_config");
}

static npk_status write_config(const writer *w, npk_error *err)
{
    npk_json *config = npk_json_object();
    for (npk_json_member m = {0}; npk_json_next(w->base->model.config, &m);)
        if (is_taken_from_base(w, m.key))
            npk_json_put_shared(config, m.key, m.value);
    for (npk_json_member m = {0}; npk_json_next(w->model->config, &m);)
        if (!belongs_to_the_kernels(m.key) || !npk_json_get(config, m.key))
            npk_json_put_shared(config, m.key, m.value);
    if (!npk_json_get(w->base->model.config, NPK_TOWER_KEY))
        npk_json_remove(config, NPK_TOWER_KEY);
    npk_json_put_string(config, "flm_version", npk_install_version(w->base));
    npk_json_push(w->files, npk_json_string(NPK_CONFIG_FILE));
    return save(w, NPK_CONFIG_FILE, config, err);
}

/* A set that was built in the old folder is the user's, and is carried over as such. */
static npk_status link_open_kernels(const writer *w, const npk_output *out, npk_error *err)
{
    const char *set = w->base->open ? w->base->open->set.text : "";
    npk_path link;
    NPK_TRY(npk_path_join(&link, w->work, NPK_OFLM_SET, err));
    return *set && !npk_path_contains(out->final.text, set) ? npk_make_link(set, link.text, err)
                                                            : NPK_OK;
}

static npk_status fill(const writer *w, const npk_output *out, npk_error *err)
{
    NPK_TRY(link_open_kernels(w, out, err));
    NPK_TRY(write_config(w, err));
    npk_json_push(w->files, npk_json_string(NPK_SETTINGS_FILE));
    NPK_TRY(save(w, NPK_SETTINGS_FILE, npk_json_share(w->model->language->settings), err));
    NPK_TRY(add_file(w, w->model->path, NPK_CONTAINER_FILE, err));
    NPK_TRY(add_file(w, w->model->path, NPK_MANIFEST_FILE, err));
    for (const char *const *name = npk_tokenizer_file_names; *name; name++)
        NPK_TRY(add_file(w, w->model->path, *name, err));
    return add_base_files(w, err);
}

npk_status npk_install_write_files(npk_job *job, const npk_flm_model *model,
                                   const npk_install_base *base, const char *dir, const char *tag,
                                   npk_json *files, npk_error *err)
{
    npk_output out;
    npk_status status = npk_output_begin_dir(&out, dir, true, 0, &job->notices, err);
    if (status == NPK_OK)
        status = fill(&(writer){job, model, base, out.work.text, files}, &out, err);
    if (status == NPK_OK)
        status = npk_commit_install(&out, model->path, tag, files, err);
    npk_output_release(&out);
    return status;
}
