#include "command/export/mark.h"

#include <string.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "base/files.h"
#include "q4nx/container.h"
#include "q4nx/records.h"

#define MARK_FILE "npu-pack-export.json"

typedef struct {
    npk_arena arena;
    npk_json *records; /* NULL if there is no mark */
    bool is_export;
} folder;

/* An export of release 0.1 has no mark. But transformers puts the metadata first, and its version
 * into the config. */
static npk_status has_our_header(const npk_file *file, bool *is_ours, npk_error *err)
{
    static const char ending[] = "\"__metadata__\":{\"format\":\"pt\"}}";
    char tail[sizeof ending + 64] = ""; /* with the header's padding */
    uint8_t length[8];
    NPK_TRY(npk_file_read(file, 0, length, sizeof length, err));
    uint64_t header = npk_load_u64(length), size = NPK_MIN(header, sizeof tail - 1);
    if (header > npk_file_size(file))
        return NPK_OK;
    NPK_TRY(npk_file_read(file, sizeof length + header - size, tail, size, err));
    *is_ours = strstr(tail, ending) != NULL;
    return NPK_OK;
}

static npk_status is_unmarked_export(folder *f, const char *dir, npk_error *err)
{
    npk_json *config;
    npk_path path;
    npk_file *file;
    NPK_TRY(npk_json_load_in(dir, NPK_CONFIG_FILE, &f->arena, &config, err));
    NPK_TRY(npk_path_join(&path, dir, NPK_EXPORT_WEIGHTS, err));
    if (!config || npk_json_has(config, "transformers_version") || npk_os_is_link(path.text))
        return NPK_OK;
    NPK_TRY(npk_file_open(path.text, &file, err));
    npk_status status = has_our_header(file, &f->is_export, err);
    npk_file_close(file); /* Windows renames no folder with an open file in it */
    return status;
}

static npk_status read_folder(folder *f, const char *dir, npk_error *err)
{
    npk_json *mark;
    npk_owner owner = NPK_THEIRS;
    if (!npk_dir_has(dir, NPK_EXPORT_WEIGHTS) || npk_dir_has(dir, NPK_CONTAINER_FILE) ||
        npk_dir_has(dir, NPK_EXPORT_WEIGHTS ".index.json"))
        return NPK_OK;
    NPK_TRY(npk_json_load_in(dir, MARK_FILE, &f->arena, &mark, err));
    if (!mark)
        return is_unmarked_export(f, dir, err);
    f->records = npk_json_get(mark, "file_checksums");
    NPK_TRY(npk_judge_by_records(f->records, dir, NPK_EXPORT_WEIGHTS, &owner, err));
    f->is_export = owner == NPK_OURS;
    return NPK_OK;
}

npk_status npk_is_export(const char *dir, bool *is_export, npk_error *err)
{
    folder f = {0};
    npk_status status = read_folder(&f, dir, err);
    *is_export = f.is_export;
    npk_arena_free(&f.arena);
    return status == NPK_ERR_INPUT ? NPK_OK : status;
}

static npk_status judge(void *context, const char *dir, const char *name, npk_owner *owner,
                        npk_error *err)
{
    const folder *f = context;
    if (f->is_export && npk_matches_any(name, NPK_EXPORT_WEIGHTS " " MARK_FILE))
        *owner = NPK_OURS;
    else if (f->records)
        return npk_judge_by_records(f->records, dir, name, owner, err);
    else if (npk_is_model_text(name) && !strchr(name, '/'))
        *owner = NPK_OUTDATED;
    return NPK_OK;
}

static npk_status commit(folder *old, npk_output *out, npk_error *err)
{
    npk_json *mark = npk_json_object();
    NPK_TRY(npk_json_own(&old->arena, mark, err));
    NPK_TRY(npk_records_save(mark, out->work.text, MARK_FILE, err));
    NPK_TRY(read_folder(old, out->final.text, err));
    return npk_output_commit_dir(out, (npk_ownership){judge, old}, err);
}

npk_status npk_commit_export(npk_output *out, npk_error *err)
{
    folder old = {0};
    npk_status status = commit(&old, out, err);
    npk_arena_free(&old.arena);
    return status;
}
