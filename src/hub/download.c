#include "base/checked.h"
#include "base/files.h"
#include "hub/repository.h"

bool npk_repository_has(const npk_repository *r, const npk_hub_file *file)
{
    npk_path path;
    return npk_path_join(&path, r->snapshot.text, file->name, NULL) == NPK_OK &&
           npk_os_kind(path.text) == NPK_REGULAR;
}

static npk_status make_parent(const char *path, npk_error *err)
{
    npk_path parent;
    NPK_TRY(npk_path_parent(&parent, path, err));
    return npk_make_dirs(parent.text, err);
}

/* Waits for whoever has it, who is downloading the same bytes. */
static npk_status take_lock(const npk_repository *r, const char *digest, npk_file **lock,
                            npk_error *err)
{
    npk_path path;
    NPK_TRY(npk_path_printf(&path, err, "%s/.locks/%s/%s.lock", r->cache.text,
                            npk_path_file_name(r->folder.text), digest));
    NPK_TRY(make_parent(path.text, err));
    for (;; npk_os_sleep(0.1)) {
        NPK_TRY(npk_os_try_lock(path.text, lock, err));
        if (*lock)
            return NPK_OK;
        NPK_TRY(npk_job_advance(r->job, 0, 0, err));
    }
}

/* Completes `partial`. *sound says whether it then has the file's digest. */
static npk_status complete(npk_repository *r, const npk_hub_file *file, const char *partial,
                           uint64_t *had, bool *sound, npk_error *err)
{
    char digest[NPK_SHA256_DIGITS + 1] = "";
    npk_file *into;
    NPK_TRY(npk_file_resume(partial, &into, err));
    *had = npk_file_size(into);
    npk_status status = npk_job_advance(r->job, NPK_MIN(*had, file->size), 0, err);
    if (status == NPK_OK)
        status = npk_repository_fetch(r, file, *had, file->size, into, err);
    if (status == NPK_OK && *had <= file->size)
        status = npk_file_digest(r->job, into, file->size, strlen(file->digest) == NPK_SHA1_DIGITS,
                                 digest, err);
    if (status == NPK_OK)
        status = npk_file_sync(into, err);
    npk_file_close(into);
    *sound = npk_equal(digest, file->digest);
    return status;
}

/* What an earlier run left may be what is wrong, so that gets a second try from the start. Without
 * a lock, another run may be writing, and the partial file is this run's own. */
static npk_status fetch_blob(npk_repository *r, const npk_hub_file *file, const char *blob,
                             bool locked, npk_error *err)
{
    npk_path partial;
    bool sound = false;
    NPK_TRY(locked ? npk_path_printf(&partial, err, "%s.incomplete", blob)
                   : npk_path_printf(&partial, err, "%s.%llx.incomplete", blob,
                                     (unsigned long long)npk_os_unique_number()));
    for (uint64_t had = 1; had;) {
        NPK_TRY(complete(r, file, partial.text, &had, &sound, err));
        if (sound)
            return npk_os_rename(partial.text, blob, err);
        NPK_TRY(npk_os_remove(partial.text, err));
    }
    return npk_refuse(err,
                      "%s: %s does not have the SHA digest that the hub lists, and was not kept. "
                      "Try again, and suspect a mirror or proxy",
                      r->given, file->name);
}

/* Without links of either kind the blob itself is moved, as the hub's own client does it. */
static npk_status link_blob(const npk_repository *r, const npk_hub_file *file, const char *blob,
                            npk_error *err)
{
    npk_path link, target;
    NPK_TRY(npk_path_join(&link, r->snapshot.text, file->name, err));
    NPK_TRY(npk_path_printf(&target, err, "../../blobs/%s", file->digest));
    for (const char *slash = strchr(file->name, '/'); slash; slash = strchr(slash + 1, '/'))
        NPK_TRY(npk_path_printf(&target, err, "../%s", target.text));
    NPK_TRY(make_parent(link.text, err));
    if (npk_os_kind(link.text) == NPK_DANGLING)
        NPK_TRY(npk_os_remove(link.text, err));
    bool linked = npk_repository_has(r, file);
    if (!linked)
        NPK_TRY(npk_os_symlink(target.text, link.text, &linked, err));
    if (!linked)
        NPK_TRY(npk_os_hard_link(blob, link.text, &linked, err));
    return linked ? NPK_OK : npk_os_rename(blob, link.text, err);
}

static npk_status download(npk_repository *r, const npk_hub_file *file, npk_error *err)
{
    npk_path blob;
    npk_file *lock;
    NPK_TRY(npk_path_printf(&blob, err, "%s/blobs/%s", r->folder.text, file->digest));
    NPK_TRY(take_lock(r, file->digest, &lock, err));
    npk_status status = npk_os_kind(blob.text) == NPK_REGULAR || npk_repository_has(r, file)
                            ? NPK_OK
                            : fetch_blob(r, file, blob.text, npk_file_is_locked(lock), err);
    if (status == NPK_OK)
        status = link_blob(r, file, blob.text, err);
    npk_file_close(lock);
    return status;
}

/* Replaced in one step, since other runs may be reading it. */
static npk_status write_reference(const npk_repository *r, npk_error *err)
{
    npk_path path, fresh;
    NPK_TRY(npk_path_printf(&path, err, "%s/refs/%s", r->folder.text, r->revision));
    NPK_TRY(npk_path_printf(&fresh, err, "%s/blobs/%llx.incomplete", r->folder.text,
                            (unsigned long long)npk_os_unique_number()));
    NPK_TRY(make_parent(path.text, err));
    NPK_TRY(npk_write_whole(fresh.text, r->commit, strlen(r->commit), err));
    return npk_os_rename(fresh.text, path.text, err);
}

/* The bytes of a blob that are there already, whole or in part. */
static uint64_t bytes_held(const char *blobs, const npk_hub_file *file)
{
    npk_path path;
    npk_file *held = NULL;
    if (npk_dir_has(blobs, file->digest))
        return file->size;
    if (npk_path_printf(&path, NULL, "%s/%s.incomplete", blobs, file->digest) == NPK_OK)
        npk_file_open(path.text, &held, NULL);
    uint64_t size = held ? NPK_MIN(npk_file_size(held), file->size) : 0;
    npk_file_close(held);
    return size;
}

npk_status npk_repository_download(npk_repository *r, const npk_list *files, npk_error *err)
{
    npk_path blobs;
    npk_list wanted = {0};
    uint64_t total = 0, held = 0;
    NPK_TRY(npk_path_join(&blobs, r->folder.text, "blobs", err));
    for (size_t i = 0; i < files->count; i++) {
        const npk_hub_file *file = files->items[i];
        if (npk_repository_has(r, file))
            continue;
        if (!npk_is_hex(file->digest, NPK_SHA1_DIGITS) &&
            !npk_is_hex(file->digest, NPK_SHA256_DIGITS))
            return npk_fail(err, NPK_ERR_SYSTEM,
                            "the hub hides the digest of %s, as it does in a gated repository. "
                            "Accept the terms at https://huggingface.co/%s, and set HF_TOKEN",
                            file->name, r->id);
        if (!npk_add(total, file->size, &total))
            return npk_refuse(err, "%s lists sizes that no disk holds", r->given);
        held += bytes_held(blobs.text, file);
        NPK_TRY(npk_list_push(&wanted, &r->arena, (void *)file, err));
    }
    if (!wanted.count) { /* a cache that cannot be written serves as it is */
        if (!npk_equal(r->revision, r->commit))
            write_reference(r, NULL);
        return NPK_OK;
    }
    NPK_TRY(npk_make_dirs(blobs.text, err));
    NPK_TRY(npk_check_space(blobs.text, r->cache.text, total - held, err));
    npk_job_begin(r->job, "download", total);
    for (size_t i = 0; i < wanted.count; i++)
        NPK_TRY(download(r, wanted.items[i], err));
    return npk_equal(r->revision, r->commit) ? NPK_OK : write_reference(r, err);
}
