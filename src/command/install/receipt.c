#include "command/install/receipt.h"

#include "base/files.h"
#include "format/manifest.h"
#include "q4nx/records.h"
#include "target/flm_home.h"

/* A receipt of release 0.1 has only names. */
static npk_status judge(void *receipt, const char *dir, const char *name, npk_owner *owner,
                        npk_error *err)
{
    npk_json *records = npk_json_get(receipt, "file_checksums");
    const npk_json *files = npk_json_get(receipt, "files");
    for (size_t i = 0; !records && i < npk_json_length(files); i++)
        if (npk_equal(npk_json_as_string(npk_json_at(files, i), NULL), name))
            *owner = NPK_OURS;
    if (files && npk_equal(name, NPK_RECEIPT_FILE))
        *owner = NPK_OURS;
    return npk_judge_by_records(records, dir, name, owner, err);
}

static npk_status commit(npk_arena *arena, npk_output *out, npk_json *receipt, npk_error *err)
{
    npk_json *old;
    NPK_TRY(npk_json_own(arena, receipt, err));
    NPK_TRY(npk_records_save(receipt, out->work.text, NPK_RECEIPT_FILE, err));
    NPK_TRY(npk_json_load_in(out->final.text, NPK_RECEIPT_FILE, arena, &old, err));
    return npk_output_commit_dir(out, (npk_ownership){judge, old}, err);
}

npk_status npk_commit_install(npk_output *out, const char *source, const char *tag, npk_json *files,
                              npk_error *err)
{
    npk_path resolved;
    NPK_TRY(npk_os_resolve(&resolved, source, err));
    npk_arena arena = {0};
    npk_json *receipt = npk_json_object();
    npk_json_put_shared(receipt, "files", files);
    npk_json_put_string(receipt, "source", resolved.text);
    npk_json_put_string(receipt, "tag", tag);
    npk_status status = commit(&arena, out, receipt, err);
    npk_arena_free(&arena);
    return status;
}

/* The receipt goes last, so that a run that is cut short can be repeated. */
static npk_status remove_files(npk_job *job, npk_arena *arena, const char *dir, npk_error *err)
{
    npk_json *receipt;
    npk_list names;
    npk_path path;
    size_t kept = 0;
    NPK_TRY(npk_json_load_in(dir, NPK_RECEIPT_FILE, arena, &receipt, err));
    NPK_TRY(npk_os_list(dir, arena, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        npk_owner owner = NPK_THEIRS;
        NPK_TRY(npk_path_join(&path, dir, names.items[i], err));
        if (npk_is_stand_in(path.text))
            owner = NPK_OURS;
        else if (!npk_is_real_directory(path.text))
            NPK_TRY(judge(receipt, dir, names.items[i], &owner, err));
        if (owner == NPK_OURS && !npk_equal(names.items[i], NPK_RECEIPT_FILE))
            NPK_TRY(npk_remove_tree(path.text, err));
        kept += owner != NPK_OURS;
    }
    NPK_TRY(npk_path_join(&path, dir, NPK_RECEIPT_FILE, err));
    if (npk_json_get(receipt, "files"))
        NPK_TRY(npk_os_remove(path.text, err));
    if (kept)
        npk_notice(job, "%s stays, since it holds files that install did not put there", dir);
    return kept ? NPK_OK : npk_os_remove(dir, err);
}

npk_status npk_install_remove_files(npk_job *job, const char *dir, npk_error *err)
{
    npk_arena arena = {0};
    npk_status status =
        npk_os_kind(dir) == NPK_DIRECTORY ? remove_files(job, &arena, dir, err) : NPK_OK;
    npk_arena_free(&arena);
    return status;
}

static bool same_manifest(const char *a, const char *b)
{
    npk_path left, right;
    bool same = false;
    return npk_path_join(&left, a, NPK_MANIFEST_FILE, NULL) == NPK_OK &&
           npk_path_join(&right, b, NPK_MANIFEST_FILE, NULL) == NPK_OK &&
           npk_compare_entries(left.text, right.text, &same, NULL) == NPK_OK && same;
}

static void notice_if_stale(npk_job *job, const npk_target *runtime, const npk_output *out,
                            const char *dir, npk_arena *arena)
{
    npk_json *receipt;
    if (npk_json_load_in(dir, NPK_RECEIPT_FILE, arena, &receipt, NULL) != NPK_OK || !receipt)
        return;
    const char *source = npk_json_get_string(receipt, "source", NULL);
    bool is_copy =
        source ? npk_equal(source, out->final.text) : same_manifest(dir, out->final.text);
    if (is_copy && !same_manifest(dir, out->work.text))
        npk_notice(job,
                   "%s keeps the old model, in %s, until you run: npu-pack install %s --as "
                   "%s --force",
                   runtime->label, dir, npk_shell_word(out->final.text).text,
                   npk_shell_word(npk_json_get_string(receipt, "tag", "TAG")).text);
}

static npk_status look_for_stale(npk_job *job, const npk_target *runtime, const npk_output *out,
                                 npk_error *err)
{
    npk_path models, dir;
    npk_arena arena = {0};
    npk_list names = {0};
    npk_status status = NPK_OK;
    if (npk_flm_root(runtime, &models, NULL) != NPK_OK ||
        npk_path_join(&models, models.text, "models", NULL) != NPK_OK ||
        npk_os_list(models.text, &arena, &names, NULL) != NPK_OK)
        names.count = 0;
    for (size_t i = 0; status == NPK_OK && i < names.count; i++) {
        status = npk_path_join(&dir, models.text, names.items[i], err);
        if (status == NPK_OK)
            notice_if_stale(job, runtime, out, dir.text, &arena);
    }
    npk_arena_free(&arena);
    return status;
}

npk_status npk_notice_stale_installs(npk_job *job, const npk_output *out, npk_error *err)
{
    for (const npk_target *const *runtime = npk_targets; *runtime; runtime++)
        if ((*runtime)->places)
            NPK_TRY(look_for_stale(job, *runtime, out, err));
    return NPK_OK;
}
