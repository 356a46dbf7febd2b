#include "command/import/provenance.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/files.h"

enum { COMMIT_DIGITS = 40 };

static const char *commit_at(const char *text, npk_arena *arena)
{
    return strspn(text, "0123456789abcdef") == COMMIT_DIGITS
               ? npk_arena_copy(arena, text, COMMIT_DIGITS)
               : NULL;
}

/* The hub's cache keeps a model in models--ORG--NAME/snapshots/COMMIT. */
static void read_cache_path(npk_manifest *manifest, const char *dir, npk_arena *arena)
{
    const char *start = strstr(dir, "/models--"),
               *end = start ? strstr(start, "/snapshots/") : NULL;
    if (!end)
        return;
    start += strlen("/models--");
    const char *joint = strstr(start, "--");
    if (joint && joint + 2 < end)
        manifest->source_repository = npk_arena_printf(arena, "%.*s/%.*s", (int)(joint - start),
                                                       start, (int)(end - joint - 2), joint + 2);
    manifest->source_revision = commit_at(end + strlen("/snapshots/"), arena);
}

/* A download to a folder of the user's leaves each file's commit beside it. */
static const char *downloaded_commit(const npk_model *model, npk_arena *arena)
{
    npk_path path;
    char *text = NULL;
    size_t size;
    const char *name = model->gguf ? npk_path_file_name(model->input.file.text) : "config.json";
    if (npk_path_printf(&path, NULL, "%s/.cache/huggingface/download/%s.metadata",
                        model->input.dir.text, name) != NPK_OK ||
        npk_read_text(path.text, 4096, &text, &size, NULL) != NPK_OK)
        return commit_at(npk_json_get_string(model->config, "_commit_hash", ""), arena);
    const char *commit = commit_at(text, arena);
    free(text);
    return commit;
}

static npk_json *describe_options(const npk_options *options)
{
    npk_json *object = npk_json_object();
    npk_path like = {""};
    if (options->like)
        npk_path_name(&like, options->like, NULL);
    npk_json_put_string(object, "quantiser", options->quantiser ? options->quantiser : "quick");
    npk_json_put_bool(object, "calibrate", options->calibrate);
    npk_json_put_bool(object, "pad", options->pad);
    npk_json_put_bool(object, "clamp", options->clamp);
    npk_json_put_bool(object, "round_scale", options->round_scale);
    npk_json_put_bool(object, "allow_incomplete", options->allow_incomplete);
    npk_json_put_int(object, "q2_0_group", options->q2_0_group);
    npk_json_put_optional(object, "like", options->like ? like.text : NULL);
    npk_json_put_optional(object, "weight_layout", options->weight_layout);
    return object;
}

npk_status npk_record_provenance(npk_manifest *manifest, const npk_model *model,
                                 const npk_options *options, npk_arena *arena, npk_error *err)
{
    npk_path dir;
    NPK_TRY(npk_os_resolve(&dir, model->input.dir.text, err));
    read_cache_path(manifest, dir.text, arena);
    if (!manifest->source_revision)
        manifest->source_revision = downloaded_commit(model, arena);
    npk_json *described = describe_options(options);
    manifest->options = described;
    return npk_json_own(arena, described, err);
}
