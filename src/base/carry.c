#include "base/carry.h"

#include "base/files.h"
#include "base/text.h"

typedef struct {
    const char *from, *to;
    npk_ownership ownership;
    npk_notes *notices;
    npk_arena arena;
} carrier;

/* One name, as a relative path and in both trees. */
typedef struct {
    const char *name, *old, *fresh;
} entry;

static npk_status carry_folder(carrier *c, const char *name, bool *dropped, npk_error *err);

static bool exists(const char *path)
{
    return npk_os_kind(path) != NPK_MISSING;
}

static npk_status set_aside(carrier *c, const entry *e, npk_error *err)
{
    for (unsigned number = 1;; number++) {
        const char *suffix = number > 1 ? npk_arena_printf(&c->arena, ".kept%u", number) : ".kept";
        const char *old = suffix ? npk_arena_printf(&c->arena, "%s%s", e->old, suffix) : NULL;
        const char *fresh = old ? npk_arena_printf(&c->arena, "%s%s", e->fresh, suffix) : NULL;
        if (!fresh)
            return npk_no_memory(err);
        if (exists(old) || exists(fresh))
            continue;
        if (c->notices)
            npk_notes_add(c->notices, NULL, "%s is not known to be ours, so it is kept as %s%s",
                          e->old, npk_path_file_name(e->name), suffix);
        return npk_link_tree(e->old, fresh, err);
    }
}

/* A folder that held only files of ours goes with them. */
static npk_status carry_subfolder(carrier *c, const entry *e, bool *dropped, npk_error *err)
{
    bool is_new = !exists(e->fresh), dropped_inside = false;
    npk_list kept;
    if (npk_os_is_mount_point(e->old))
        return npk_fail(err, NPK_ERR_SYSTEM, "%s is a mount point; unmount it first", e->old);
    if (is_new)
        NPK_TRY(npk_os_make_dir(e->fresh, err));
    NPK_TRY(carry_folder(c, e->name, &dropped_inside, err));
    NPK_TRY(npk_os_list(e->fresh, &c->arena, &kept, err));
    if (is_new && dropped_inside && !kept.count) {
        *dropped = true;
        return npk_os_remove(e->fresh, err);
    }
    npk_os_copy_permissions(e->old, e->fresh);
    return npk_os_sync_dir(e->fresh, err);
}

static npk_status carry_entry(carrier *c, const entry *e, bool *dropped, npk_error *err)
{
    bool is_folder = npk_is_real_directory(e->old), same = false;
    npk_owner owner = NPK_THEIRS;
    if (!is_folder && c->ownership.judge)
        NPK_TRY(c->ownership.judge(c->ownership.context, c->from, e->name, &owner, err));
    if (owner != NPK_OURS && !is_folder && exists(e->fresh))
        NPK_TRY(npk_compare_entries(e->old, e->fresh, &same, err));
    if (owner == NPK_OURS || same) {
        *dropped = true;
        return NPK_OK;
    }

    if (npk_os_is_link(e->fresh) && !npk_os_is_link(e->old)) {
        if (c->notices)
            npk_notes_add(c->notices, NULL, "%s is yours, so it stays, and no link takes its place",
                          e->old);
        NPK_TRY(npk_os_remove(e->fresh, err));
        owner = NPK_THEIRS;
    }
    if (is_folder && (!exists(e->fresh) || npk_is_real_directory(e->fresh)))
        return carry_subfolder(c, e, dropped, err);
    if (exists(e->fresh) || owner == NPK_OUTDATED)
        return set_aside(c, e, err);
    return npk_link_tree(e->old, e->fresh, err);
}

static npk_status carry_folder(carrier *c, const char *name, bool *dropped, npk_error *err)
{
    npk_list names;
    const char *slash = *name ? "/" : "";
    const char *folder = npk_arena_printf(&c->arena, "%s%s%s", c->from, slash, name);
    if (!folder)
        return npk_no_memory(err);
    NPK_TRY(npk_os_list(folder, &c->arena, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        entry e = {npk_arena_printf(&c->arena, "%s%s%s", name, slash, (char *)names.items[i]), 0,
                   0};
        e.old = e.name ? npk_arena_printf(&c->arena, "%s/%s", c->from, e.name) : NULL;
        e.fresh = e.old ? npk_arena_printf(&c->arena, "%s/%s", c->to, e.name) : NULL;
        NPK_TRY(e.fresh ? carry_entry(c, &e, dropped, err) : npk_no_memory(err));
    }
    return NPK_OK;
}

npk_status npk_carry(const char *from, const char *to, npk_ownership ownership, npk_notes *notices,
                     npk_error *err)
{
    carrier c = {from, to, ownership, notices, {0}};
    bool dropped = false;
    npk_status status = carry_folder(&c, "", &dropped, err);
    npk_arena_free(&c.arena);
    return status;
}
