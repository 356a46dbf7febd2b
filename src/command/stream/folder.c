#include "command/stream/folder.h"

#include "base/files.h"
#include "command/stream/stream.h"
#include "format/image_index.h"

static bool is_indexed(void *context, const char *folder, const char *name)
{
    const npk_image_index *index = context;
    const char *dot = strrchr(name, '.');
    npk_path stem;
    (void)folder;
    if (npk_equal(name, NPK_IMAGE_INDEX_FILE))
        return true;
    return index->layout && (npk_equal(dot, ".ref") || npk_equal(dot, index->layout->extension)) &&
           npk_path_printf(&stem, NULL, "%.*s", (int)(dot - name), name) == NPK_OK &&
           npk_index_get(&index->by_stem, stem.text);
}

/* A damaged index lists nothing, which errs on the side of keeping files. */
static npk_status load_leniently(npk_image_index *index, npk_arena *arena, const char *folder,
                                 npk_error *err)
{
    npk_status status = npk_image_index_load(index, arena, folder, err);
    return status == NPK_ERR_INPUT ? NPK_OK : status;
}

npk_status npk_image_folder_commit(npk_output *out, npk_error *err)
{
    npk_arena arena = {0};
    npk_image_index old;
    npk_status status = load_leniently(&old, &arena, out->final.text, err);
    if (status == NPK_OK)
        status = npk_output_commit_dir(out, is_indexed, &old, err);
    npk_arena_free(&arena);
    return status;
}

bool npk_images_folder_is_ours(const char *dir, const char *name)
{
    npk_path folder;
    return npk_layout_named(name) && npk_path_join(&folder, dir, name, NULL) == NPK_OK &&
           npk_dir_has(folder.text, NPK_IMAGE_INDEX_FILE);
}

static npk_status keep_user_files(npk_arena *arena, const char *old, const char *fresh,
                                  npk_error *err)
{
    npk_image_index index;
    npk_list names;
    NPK_TRY(load_leniently(&index, arena, old, err));
    NPK_TRY(npk_os_list(old, arena, &names, err));
    bool kept = false;
    for (size_t i = 0; i < names.count; i++) {
        npk_path from, to;
        if (is_indexed(&index, old, names.items[i]) || npk_dir_has(fresh, names.items[i]))
            continue;
        if (npk_os_kind(fresh) == NPK_MISSING)
            NPK_TRY(npk_os_make_dir(fresh, err));
        NPK_TRY(npk_path_join(&from, old, names.items[i], err));
        NPK_TRY(npk_path_join(&to, fresh, names.items[i], err));
        NPK_TRY(npk_link_tree(from.text, to.text, err));
        kept = true;
    }
    return kept ? npk_os_sync_dir(fresh, err) : NPK_OK;
}

npk_status npk_stream_keep_user_files(const char *old_dir, const char *work_dir, npk_error *err)
{
    for (const npk_layout *layout = npk_layouts; layout < npk_layouts + NPK_LAYOUTS; layout++) {
        npk_path old, fresh;
        NPK_TRY(npk_path_join(&old, old_dir, layout->name, err));
        NPK_TRY(npk_path_join(&fresh, work_dir, layout->name, err));
        bool goes =
            npk_images_folder_is_ours(old_dir, layout->name) || npk_dir_has(work_dir, layout->name);
        if (!goes || npk_os_kind(old.text) != NPK_DIRECTORY)
            continue;
        npk_arena arena = {0};
        npk_status status = keep_user_files(&arena, old.text, fresh.text, err);
        npk_arena_free(&arena);
        NPK_TRY(status);
    }
    return NPK_OK;
}
