/* From whatever stands for a model to a path. */
#include <string.h>
#include <strings.h>

#include "base/files.h"
#include "hub/hub.h"
#include "source/open.h"
#include "target/flm_home.h"

/* A tag without a size is that of the only size that is there. */
static npk_status find_installed(npk_job *job, const char *tag, npk_path *path, npk_error *err)
{
    npk_list installed = {0};
    const npk_flm_installed *found = NULL;
    npk_status status = npk_flm_list_installed(job->options.flm_dir, &job->arena, &installed, err);
    if (status != NPK_ERR_INPUT) /* a damaged list has no tags, and this may be a mistyped path */
        NPK_TRY(status);
    for (size_t i = 0, length = strlen(tag); i < installed.count; i++) {
        const npk_flm_installed *model = installed.items[i];
        if (strncasecmp(model->tag, tag, length) != 0 ||
            (model->tag[length] && model->tag[length] != ':'))
            continue;
        if (found && npk_equal(found->tag, model->tag))
            continue; /* a second runtime has it too */
        if (found)
            return npk_fail(err, NPK_ERR_USAGE, "%s could be %s or %s; give its size too", tag,
                            found->tag, model->tag);
        found = model;
    }
    return found ? npk_path_printf(path, err, "%s", found->dir) : NPK_OK;
}

static npk_status look_up(npk_job *job, const char *name, bool as_adapter, npk_path *path,
                          npk_error *err)
{
    if (npk_is_hub_name(name))
        return npk_hub_locate(job, name, as_adapter, path, err);
    if (npk_starts_with(name, "ollama://"))
        return npk_ollama_locate(job, name, path, err);
    if (npk_is_repository_name(name) && !npk_matches_any(name, "*.gguf *.safetensors *.q4nx"))
        return npk_fail(
            err, NPK_ERR_SYSTEM,
            "%s: No such file or directory. For the model on Hugging Face, write hf://%s", name,
            name);
    return *name && !strchr(name, '/') ? find_installed(job, name, path, err) : NPK_OK;
}

npk_status npk_locate(npk_job *job, const char *name, bool as_adapter, npk_path *path,
                      npk_error *err)
{
    const char *known = as_adapter ? NULL : npk_index_get(&job->located, name);
    NPK_TRY(npk_path_printf(path, err, "%s", known ? known : name));
    if (known || npk_os_kind(name) != NPK_MISSING)
        return npk_hub_enter_cache(path, err);
    NPK_TRY(look_up(job, name, as_adapter, path, err));
    if (as_adapter)
        return NPK_OK;
    char *key = npk_arena_printf(&job->arena, "%s", name),
         *value = npk_arena_printf(&job->arena, "%s", path->text);
    return key && value ? npk_index_put(&job->located, &job->arena, key, value, err)
                        : npk_no_memory(err);
}
