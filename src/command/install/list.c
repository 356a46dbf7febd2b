#include "command/install/install.h"
#include "format/manifest.h"
#include "target/flm_bases.h"
#include "target/flm_home.h"

/* A model whose manifest cannot be read is listed without it. */
static npk_json *describe(const npk_flm_installed *model)
{
    npk_arena arena = {0};
    npk_manifest *manifest = NULL;
    npk_manifest_load(&arena, model->dir, &manifest, NULL);
    npk_json *row = npk_json_object();
    npk_json_put_string(row, "tag", model->tag);
    npk_json_put_string(row, "runtime", model->runtime->name);
    npk_json_put_optional(row, "base", model->base);
    npk_json_put_string(row, "directory", model->dir);
    npk_json_put_optional(row, "source", manifest ? manifest->source_name : NULL);
    npk_json_put_optional(row, "encoding", manifest ? manifest->encoding : NULL);
    npk_json_put(row, "adapters",
                 npk_json_strings(manifest ? &manifest->adapters : &(npk_list){0}));
    npk_arena_free(&arena);
    return row;
}

npk_status npk_list_models(npk_job *job, bool bases, npk_json **report, npk_error *err)
{
    npk_list all = {0};
    NPK_TRY(npk_flm_list_installed(job->options.flm_dir, &job->arena, &all, err));
    npk_json *ours = npk_json_array();
    for (size_t i = 0; i < all.count; i++)
        if (((const npk_flm_installed *)all.items[i])->is_ours)
            npk_json_push(ours, describe(all.items[i]));
    *report = npk_json_object();
    npk_json_put(*report, "installed", ours);
    if (bases)
        npk_json_put(*report, "bases", npk_flm_bases_json());
    return *report ? NPK_OK : npk_no_memory(err);
}
