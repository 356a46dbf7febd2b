#include "base/output.h"

#include <inttypes.h>
#include <string.h>

#include "base/files.h"
#include "base/text.h"

enum { LONGEST_NAME = 200 }; /* leaves room for a sibling's suffix in a name of 255 bytes */

static npk_status sibling(npk_path *path, const npk_output *out, const char *role, npk_error *err)
{
    npk_path parent, name;
    NPK_TRY(npk_path_parent(&parent, out->final.text, err));
    NPK_TRY(npk_path_name(&name, out->final.text, err));
    return npk_path_printf(path, err, "%s/.%.*s.npk-%s", parent.text, LONGEST_NAME, name.text,
                           role);
}

static npk_status take_lock(const char *path, const char *output, npk_file **lock, npk_error *err)
{
    NPK_TRY(npk_os_try_lock(path, lock, err));
    if (*lock)
        return NPK_OK;
    return npk_fail(err, NPK_ERR_SYSTEM, "%s is being written by another run; wait for it to end",
                    output);
}

/* Resolves all but the last component, and with `follow` that too. */
static npk_status resolve_final(npk_path *final, const char *path, bool follow, npk_error *err)
{
    if (npk_equal(path, "-"))
        return npk_fail(
            err, NPK_ERR_USAGE,
            "this cannot be written to standard output; name a path, or ./- if you mean that");
    npk_entry_kind kind = npk_os_kind(path);
    if (follow && kind != NPK_MISSING && kind != NPK_DANGLING)
        return npk_os_resolve(final, path, err);
    npk_path name;
    NPK_TRY(npk_path_name(&name, path, err));
    if (!npk_path_is_entry_name(name.text))
        return npk_fail(err, NPK_ERR_USAGE, "the output's name is empty, or is a dot or two");
    NPK_TRY(npk_path_parent(final, path, err));
    NPK_TRY(npk_make_dirs(final->text, err));
    NPK_TRY(npk_os_resolve(final, final->text, err));
    return npk_path_join(final, final->text, name.text, err);
}

/* The work of every run on this output, as paths. Release 0.1 gave it no number. */
static npk_status list_work(const npk_output *out, npk_arena *arena, npk_list *work, npk_error *err)
{
    npk_path parent, start;
    npk_list names;
    NPK_TRY(npk_path_parent(&parent, out->final.text, err));
    NPK_TRY(sibling(&start, out, "new", err));
    NPK_TRY(npk_os_list(parent.text, arena, &names, err));
    const char *prefix = npk_path_file_name(start.text);
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        const char *rest = npk_starts_with(name, prefix) ? name + strlen(prefix) : "other";
        if (!*rest ||
            (*rest == '-' && strlen(rest) == 17 && strspn(rest + 1, "0123456789abcdef") == 16))
            NPK_TRY(npk_list_push(work, arena, npk_arena_printf(arena, "%s/%s", parent.text, name),
                                  err));
    }
    return NPK_OK;
}

/* The rename that commits a run takes its work away, and each directory that we commit has a record
 * named npu-pack. Without both signs, `old` may hold the only copy of the user's files. */
static npk_status settle_old(const npk_output *out, bool work_is_left, npk_arena *arena,
                             npk_error *err)
{
    npk_path old;
    npk_list names = {0};
    NPK_TRY(sibling(&old, out, "old", err));
    if (!npk_is_real_directory(old.text))
        return NPK_OK;
    if (npk_os_kind(out->final.text) != NPK_MISSING)
        NPK_TRY(npk_os_list(out->final.text, arena, &names, err));
    if (!names.count)
        return npk_os_rename(old.text, out->final.text, err);

    bool replaced = out->committed;
    for (size_t i = 0; !work_is_left && i < names.count; i++)
        replaced |= npk_starts_with(names.items[i], "npu-pack");
    if (!replaced)
        NPK_TRY(npk_carry(old.text, out->final.text, (npk_ownership){0}, out->notices, err));
    NPK_TRY(npk_remove_tree(out->work.text, err));
    return npk_os_rename(old.text, out->work.text, err);
}

/* Without a lock, other work may be that of a run that is still going. What cannot be removed is in
 * nobody's way; *stuck then says why. */
static npk_status clear_in(const npk_output *out, npk_arena *arena, npk_error *stuck,
                           npk_error *err)
{
    npk_list work = {0};
    NPK_TRY(list_work(out, arena, &work, err));
    NPK_TRY(settle_old(out, work.count > 0, arena, err));
    for (size_t i = 0; npk_file_is_locked(out->lock) && i < work.count; i++)
        npk_remove_tree(work.items[i], stuck);
    npk_remove_tree(out->work.text, stuck);
    return NPK_OK;
}

static npk_status clear_leftovers(const npk_output *out, npk_error *stuck, npk_error *err)
{
    npk_arena arena = {0};
    npk_status status = clear_in(out, &arena, stuck, err);
    npk_arena_free(&arena);
    return status;
}

static npk_status name_work(npk_output *out, npk_error *err)
{
    NPK_TRY(sibling(&out->work, out, "new", err));
    return npk_path_printf(&out->work, err, "%s-%016" PRIx64, out->work.text,
                           npk_os_unique_number());
}

/* Clears up after the run that made the lock file `name` in `dir`, unless it is still going. */
static npk_status clear_killed_run(const char *dir, const char *name, npk_error *err)
{
    int length = (int)strlen(name) - (int)strlen("..npk-lock");
    if (name[0] != '.' || !npk_ends_with(name, ".npk-lock") || length < 1 || length >= LONGEST_NAME)
        return NPK_OK;
    npk_output killed = {0};
    npk_path lock;
    NPK_TRY(npk_path_printf(&killed.final, err, "%s/%.*s", dir, length, name + 1));
    NPK_TRY(name_work(&killed, err));
    NPK_TRY(sibling(&lock, &killed, "lock", err));
    NPK_TRY(npk_os_try_lock(lock.text, &killed.lock, err));
    npk_output_release(&killed);
    return NPK_OK;
}

static npk_status clear_killed_runs(const char *dir, npk_error *err)
{
    npk_arena arena = {0};
    npk_list names;
    npk_status status = npk_os_list(dir, &arena, &names, err);
    for (size_t i = 0; status == NPK_OK && i < names.count; i++)
        status = clear_killed_run(dir, names.items[i], err);
    npk_arena_free(&arena);
    return status;
}

npk_status npk_output_lock(const char *dir, npk_file **lock, npk_error *err)
{
    *lock = NULL;
    if (npk_os_kind(dir) != NPK_DIRECTORY)
        return npk_fail(err, NPK_ERR_SYSTEM, "%s: no such directory", dir);
    NPK_TRY(take_lock(dir, dir, lock, err));
    npk_status status = clear_killed_runs(dir, err);
    if (status != NPK_OK) {
        npk_file_close(*lock);
        *lock = NULL;
    }
    return status;
}

static npk_status check_empty(const char *dir, bool *empty, npk_error *err)
{
    npk_arena arena = {0};
    npk_list names;
    npk_status status = npk_os_list(dir, &arena, &names, err);
    *empty = names.count == 0;
    npk_arena_free(&arena);
    return status;
}

static npk_status begin(npk_output *out, const char *path, npk_entry_kind kind, bool force,
                        uint64_t bytes, npk_error *err)
{
    npk_path lock, parent, here;
    npk_entry_kind found = npk_os_kind(out->final.text);
    if (found != NPK_MISSING && found != kind)
        return npk_fail(err, NPK_ERR_USAGE, "%s exists and is not a %s; choose another name", path,
                        kind == NPK_DIRECTORY ? "directory" : "regular file");
    if (npk_os_is_mount_point(out->final.text))
        return npk_fail(err, NPK_ERR_USAGE,
                        "%s is a mount point, which cannot be replaced; name a path inside it",
                        path);
    if (npk_os_resolve(&here, ".", NULL) == NPK_OK && npk_path_contains(out->final.text, here.text))
        return npk_fail(err, NPK_ERR_USAGE,
                        "replacing %s would leave you in a deleted directory; name a new folder, "
                        "or run this from outside it",
                        path);

    NPK_TRY(name_work(out, err));
    NPK_TRY(sibling(&lock, out, "lock", err));
    NPK_TRY(take_lock(lock.text, path, &out->lock, err));
    NPK_TRY(clear_leftovers(out, NULL, err));

    found = npk_os_kind(out->final.text);
    bool vacant = found == NPK_MISSING;
    if (found == NPK_DIRECTORY)
        NPK_TRY(check_empty(out->final.text, &vacant, err));
    if (!vacant && !force)
        return npk_fail(err, NPK_ERR_USAGE, "%s exists; give --force to replace it", path);
    if (found == NPK_DIRECTORY) {
        NPK_TRY(take_lock(out->final.text, path, &out->old_lock, err));
        NPK_TRY(clear_killed_runs(out->final.text, err));
    }

    NPK_TRY(npk_path_parent(&parent, out->final.text, err));
    return npk_check_space(parent.text, path, bytes, err);
}

npk_status npk_output_begin_file(npk_output *out, const char *path, bool force, uint64_t bytes,
                                 npk_error *err)
{
    *out = (npk_output){0};
    NPK_TRY(resolve_final(&out->final, path, true, err));
    NPK_TRY(begin(out, path, NPK_REGULAR, force, bytes, err));
    return npk_file_create(out->work.text, &out->file, err);
}

npk_status npk_output_begin_update(npk_output *out, const char *dir, const char *name,
                                   uint64_t bytes, npk_error *err)
{
    npk_path path;
    *out = (npk_output){0};
    NPK_TRY(npk_path_join(&path, dir, name, err));
    NPK_TRY(resolve_final(&out->final, path.text, false, err));
    NPK_TRY(begin(out, path.text, NPK_REGULAR, true, bytes, err));
    return npk_file_create(out->work.text, &out->file, err);
}

npk_status npk_output_begin_dir(npk_output *out, const char *path, bool force, uint64_t bytes,
                                npk_notes *notices, npk_error *err)
{
    *out = (npk_output){.notices = notices};
    NPK_TRY(resolve_final(&out->final, path, true, err));
    NPK_TRY(begin(out, path, NPK_DIRECTORY, force, bytes, err));
    return npk_os_make_dir(out->work.text, err);
}

static npk_status sync_parent(const npk_output *out, npk_error *err)
{
    npk_path parent;
    NPK_TRY(npk_path_parent(&parent, out->final.text, err));
    return npk_os_sync_dir(parent.text, err);
}

npk_status npk_output_commit_file(npk_output *out, npk_error *err)
{
    npk_os_copy_permissions(out->final.text, out->work.text);
    NPK_TRY(npk_file_sync(out->file, err));
    NPK_TRY(npk_os_rename(out->work.text, out->final.text, err));
    return sync_parent(out, err);
}

static npk_status replace_directory(const npk_output *out, npk_error *err)
{
    bool exchanged;
    NPK_TRY(npk_os_exchange(out->work.text, out->final.text, &exchanged, err));
    if (exchanged)
        return NPK_OK;
    npk_path old;
    NPK_TRY(sibling(&old, out, "old", err));
    NPK_TRY(npk_os_rename(out->final.text, old.text, err));
    return npk_os_rename(out->work.text, out->final.text, err);
}

npk_status npk_output_commit_dir(npk_output *out, npk_ownership ownership, npk_error *err)
{
    if (out->old_lock)
        NPK_TRY(npk_carry(out->final.text, out->work.text, ownership, out->notices, err));
    npk_os_copy_permissions(out->final.text, out->work.text);
    NPK_TRY(npk_os_sync_dir(out->work.text, err));
    NPK_TRY(out->old_lock ? replace_directory(out, err)
                          : npk_os_rename(out->work.text, out->final.text, err));
    out->committed = true;
    return sync_parent(out, err);
}

void npk_output_release(npk_output *out)
{
    npk_file_close(out->file);
    /* A failure is tried a second time, since its cause, such as a lack of memory, may have passed.
     */
    for (int tries = 2; out->lock && tries > 0; tries--) {
        npk_error stuck = {0};
        if (clear_leftovers(out, &stuck, NULL) != NPK_OK || (*stuck.message && tries > 1))
            continue;
        if (*stuck.message && out->notices)
            npk_notes_add(out->notices, NULL, "an old copy is left for you to remove: %s",
                          stuck.message);
        if (npk_os_remove(npk_file_path(out->lock), NULL) == NPK_OK)
            break;
    }
    npk_file_close(out->old_lock);
    npk_file_close(out->lock);
    out->file = out->lock = out->old_lock = NULL;
}
