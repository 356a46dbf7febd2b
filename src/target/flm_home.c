#include "target/flm_home.h"

#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "base/json.h"
#include "base/text.h"

#define LIST_NAME    "model_list.json"
#define KERNELS_NAME "xclbins"

/* Where its installer puts the stock list. */
static npk_path installed_share(const npk_target *runtime)
{
    npk_path share;
    const char *programs = npk_os_env("ProgramFiles");
    if (!npk_os.is_windows || npk_path_join(&share, programs ? programs : "C:/Program Files",
                                            runtime->name, NULL) != NPK_OK)
        npk_path_printf(&share, NULL, "%s", runtime->places->linux_share);
    return share;
}

/* Takes `dir` as the stock folder if it has a list, and none was found before. */
static npk_status try_share(npk_flm_home *home, const char *dir, npk_error *err)
{
    if (home->stock_list.text[0] || !npk_dir_has(dir, LIST_NAME))
        return NPK_OK;
    npk_path share;
    NPK_TRY(npk_os_resolve(&share, dir, err));
    NPK_TRY(npk_path_join(&home->stock_list, share.text, LIST_NAME, err));
    if (!npk_dir_has(share.text, KERNELS_NAME))
        return NPK_OK;
    return npk_path_join(&home->stock_kernels, share.text, KERNELS_NAME, err);
}

static npk_status try_beside_the_program(npk_flm_home *home, npk_error *err)
{
    const char *dirs = npk_os_env("PATH");
    for (size_t length; dirs && *dirs; dirs += length + (dirs[length] != '\0')) {
        npk_path path;
        length = strcspn(dirs, npk_os.list_separator);
        if (npk_path_printf(&path, NULL, "%.*s/%s%s", (int)length, dirs, home->runtime->name,
                            npk_os.program_suffix) != NPK_OK ||
            npk_os_kind(path.text) != NPK_REGULAR)
            continue;
        NPK_TRY(npk_os_resolve(&path, path.text, err));
        NPK_TRY(npk_path_parent(&path, path.text, err));
        NPK_TRY(try_share(home, path.text, err));
        NPK_TRY(npk_path_printf(&path, err, "%s/../share/%s", path.text, home->runtime->name));
        return try_share(home, path.text, err);
    }
    return NPK_OK;
}

static npk_status find_stock(npk_flm_home *home, const char *share, npk_error *err)
{
    static const char *const usual[] = {"/usr/local/share", "/usr/share"};
    if (share && !npk_dir_has(share, LIST_NAME))
        return npk_fail(err, NPK_ERR_SYSTEM, "%s has no " LIST_NAME, share);
    NPK_TRY(share ? try_share(home, share, err) : try_beside_the_program(home, err));
    NPK_TRY(try_share(home, installed_share(home->runtime).text, err));
    for (size_t i = 0; !npk_os.is_windows && i < NPK_COUNT(usual); i++) {
        npk_path path;
        NPK_TRY(npk_path_join(&path, usual[i], home->runtime->name, err));
        NPK_TRY(try_share(home, path.text, err));
    }
    return NPK_OK;
}

/* The environment may name the user's own list or kernels, or only spell out where the stock ones
 * are. `name` is the last component of both. */
static npk_status choose(const char *named, const char *name, npk_path *stock, npk_path *own,
                         bool *is_named, npk_error *err)
{
    npk_path resolved, parent;
    NPK_TRY(npk_path_printf(&resolved, err, "%s", named));
    if (npk_os_kind(named) != NPK_MISSING)
        NPK_TRY(npk_os_resolve(&resolved, named, err));
    NPK_TRY(npk_path_parent(&parent, resolved.text, err));
    bool is_stock = npk_equal(resolved.text, stock->text) ||
                    (npk_matches_any(parent.text, "*/share/flm */share/oflm") &&
                     npk_dir_has(parent.text, name) && !strstr(parent.text, "/.local/share/"));
    *(is_stock ? stock : own) = resolved;
    *is_named = !is_stock;
    return NPK_OK;
}

static npk_status read_environment(npk_flm_home *home, npk_error *err)
{
    const char *list = npk_os_env(home->runtime->places->list_variable);
    const char *kernels = npk_os_env(home->runtime->places->kernels_variable);
    if (list)
        NPK_TRY(choose(list, LIST_NAME, &home->stock_list, &home->list, &home->list_is_named, err));
    if (!kernels)
        return NPK_OK;
    /* It takes the folder itself or the one above it. */
    npk_path path;
    NPK_TRY(npk_path_name(&path, kernels, err));
    NPK_TRY(npk_equal(path.text, KERNELS_NAME) ? npk_path_printf(&path, err, "%s", kernels)
                                               : npk_path_join(&path, kernels, KERNELS_NAME, err));
    return choose(path.text, KERNELS_NAME, &home->stock_kernels, &home->kernels,
                  &home->kernels_are_named, err);
}

static npk_status user_folder(const npk_target *runtime, const char *named, npk_path *folder,
                              npk_error *err)
{
    const char *user = npk_os_env(npk_os.home_variable);
    if (!named && !user)
        return npk_fail(err, NPK_ERR_SYSTEM, "neither %s nor %s is set",
                        runtime->places->models_variable, npk_os.home_variable);
    if (named)
        NPK_TRY(npk_path_printf(folder, err, "%s", named));
    else if (npk_os.is_windows)
        NPK_TRY(npk_path_join(folder, user, runtime->places->windows_folder, err));
    else
        NPK_TRY(npk_path_printf(folder, err, "%s/.config/%s", user, runtime->name));
    return npk_os_kind(folder->text) == NPK_DIRECTORY ? npk_os_resolve(folder, folder->text, err)
                                                      : NPK_OK;
}

npk_status npk_flm_root(const npk_target *runtime, npk_path *root, npk_error *err)
{
    return user_folder(runtime, npk_os_env(runtime->places->models_variable), root, err);
}

npk_status npk_flm_home_find(npk_flm_home *home, const npk_target *runtime, const char *share,
                             npk_error *err)
{
    *home = (npk_flm_home){.runtime = runtime};
    NPK_TRY(npk_flm_root(runtime, &home->root, err));
    npk_path own = home->root;
    bool found_unasked =
        runtime->places->finds_own_list && user_folder(runtime, NULL, &own, NULL) == NPK_OK;
    home->list_is_named = home->kernels_are_named = found_unasked;
    NPK_TRY(npk_path_join(&home->list, own.text, LIST_NAME, err));
    NPK_TRY(npk_path_join(&home->kernels, own.text, KERNELS_NAME, err));
    NPK_TRY(find_stock(home, share, err));
    NPK_TRY(read_environment(home, err));
    if (home->stock_list.text[0] || npk_os_kind(home->list.text) != NPK_MISSING)
        return NPK_OK;
    return npk_fail(err, NPK_ERR_SYSTEM,
                    "cannot find %s's " LIST_NAME " by %s, beside %s, or in %s. Install %s, or "
                    "name the folder with --flm",
                    runtime->label, runtime->places->list_variable, runtime->name,
                    installed_share(runtime).text, runtime->label);
}

static npk_status list_models(const npk_target *runtime, const char *share, npk_arena *arena,
                              npk_list *installed, npk_error *err)
{
    npk_flm_home home;
    npk_json *list;
    npk_path models, dir;
    npk_status status = npk_flm_home_find(&home, runtime, share, err);
    if (status != NPK_OK)
        return share ? status : NPK_OK;
    NPK_TRY(npk_json_load(npk_os_kind(home.list.text) == NPK_MISSING ? home.stock_list.text
                                                                     : home.list.text,
                          arena, &list, err));
    NPK_TRY(npk_path_from(&models, home.root.text,
                          npk_json_get_string(list, "model_path", "models"), err));
    for (npk_json_member model = {0}; npk_json_next(npk_json_get(list, "models"), &model);) {
        for (npk_json_member size = {0}; npk_json_next(model.value, &size);) {
            const char *name = npk_json_get_string(size.value, "name", "");
            NPK_TRY(npk_path_join(&dir, models.text, name, err));
            if (!npk_path_is_entry_name(name) || npk_os_kind(dir.text) != NPK_DIRECTORY)
                continue;
            npk_flm_installed *found = npk_arena_alloc(arena, 1, sizeof *found);
            NPK_TRY(npk_list_push(installed, arena, found, err));
            *found = (npk_flm_installed){
                runtime, npk_arena_printf(arena, "%s:%s", model.key, size.key),
                npk_arena_printf(arena, "%s", dir.text),
                npk_json_get(size.value, NPK_FLM_OURS) != NULL,
                npk_json_get_string(npk_json_get(size.value, NPK_FLM_OURS), "base", NULL)};
            if (!found->tag || !found->dir)
                return npk_no_memory(err);
        }
    }
    return NPK_OK;
}

npk_status npk_flm_list_installed(const char *share, npk_arena *arena, npk_list *installed,
                                  npk_error *err)
{
    for (const npk_target *const *runtime = npk_targets; *runtime; runtime++)
        if ((*runtime)->places)
            NPK_TRY(list_models(*runtime, share, arena, installed, err));
    return NPK_OK;
}

npk_status npk_flm_find_kernels(const npk_flm_home *home, const char *name, npk_path *kernels,
                                npk_error *err)
{
    const char *places[] = {home->kernels.text, home->stock_kernels.text};
    for (size_t i = 0; i < NPK_COUNT(places) && *places[i]; i++) {
        NPK_TRY(npk_path_join(kernels, places[i], name, err));
        if (npk_os_kind(kernels->text) == NPK_DIRECTORY)
            return npk_os_resolve(kernels, kernels->text, err);
    }
    return npk_refuse(err,
                      "%s, which should hold the base model's kernels, is missing. Set "
                      "%s to the folder that has %s's " KERNELS_NAME,
                      kernels->text, home->runtime->places->kernels_variable, home->runtime->label);
}

/* Moved away first, since half of one might have lost its mark and pass for the user's. */
static npk_status remove_stand_in(const npk_flm_home *home, const char *path, npk_error *err)
{
    npk_path old;
    if (!npk_is_stand_in(path))
        return NPK_OK;
    NPK_TRY(npk_path_join(&old, home->kernels.text, ".npk-old", err));
    NPK_TRY(npk_remove_tree(old.text, err));
    NPK_TRY(npk_os_rename(path, old.text, err));
    npk_remove_tree(old.text, NULL);
    return NPK_OK;
}

/* Made beside its place, so that a run that is cut short leaves no half of a stand-in there. */
static npk_status put_link(const npk_flm_home *home, const char *name, const char *target,
                           npk_error *err)
{
    npk_path link, fresh;
    NPK_TRY(npk_path_join(&link, home->kernels.text, name, err));
    NPK_TRY(npk_path_printf(&fresh, err, "%s/.%s.npk-new", home->kernels.text, name));
    NPK_TRY(npk_remove_tree(fresh.text, err));
    npk_status status = npk_make_link(target, fresh.text, err);
    if (status == NPK_OK)
        status = remove_stand_in(home, link.text, err);
    if (status == NPK_OK)
        status = npk_os_rename(fresh.text, link.text, err);
    if (status != NPK_OK)
        npk_remove_tree(fresh.text, NULL);
    return status;
}

/* A stand-in does not follow an upgrade of the runtime, so it is made again. */
static npk_status link_stock_kernels(const npk_flm_home *home, npk_arena *arena, npk_error *err)
{
    npk_list names = {0};
    if (npk_os_kind(home->stock_kernels.text) == NPK_DIRECTORY)
        NPK_TRY(npk_os_list(home->stock_kernels.text, arena, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        npk_path target, link;
        NPK_TRY(npk_path_join(&target, home->stock_kernels.text, names.items[i], err));
        NPK_TRY(npk_path_join(&link, home->kernels.text, names.items[i], err));
        if (npk_os_kind(link.text) == NPK_MISSING || npk_is_stand_in(link.text))
            NPK_TRY(put_link(home, names.items[i], target.text, err));
    }
    return NPK_OK;
}

npk_status npk_flm_link_kernels(const npk_flm_home *home, const char *name, const char *target,
                                npk_error *err)
{
    NPK_TRY(npk_make_dirs(home->kernels.text, err));
    npk_arena arena = {0};
    npk_status status = link_stock_kernels(home, &arena, err);
    npk_arena_free(&arena);
    NPK_TRY(status);
    NPK_TRY(put_link(home, name, target, err));
    return npk_os_sync_dir(home->kernels.text, err);
}

npk_status npk_flm_unlink_kernels(const npk_flm_home *home, const char *name, npk_error *err)
{
    npk_path link;
    NPK_TRY(npk_path_join(&link, home->kernels.text, name, err));
    return npk_os_is_link(link.text) ? npk_os_remove(link.text, err)
                                     : remove_stand_in(home, link.text, err);
}
