/* Finding GGUF files. */
#include "base/files.h"
#include "format/foreign.h"
#include "source/gguf/source.h"
#include <string.h>

bool npk_gguf_takes_file(const npk_file_probe *file)
{
    return memcmp(file->head, "GGUF", 4) == 0;
}

static bool has_gguf_magic(const char *dir, const char *name)
{
    npk_path path;
    npk_file *file = NULL;
    char magic[4];
    bool found = npk_path_join(&path, dir, name, NULL) == NPK_OK &&
                 npk_os_kind(path.text) == NPK_REGULAR &&
                 npk_file_open(path.text, &file, NULL) == NPK_OK &&
                 npk_file_read(file, 0, magic, sizeof magic, NULL) == NPK_OK &&
                 memcmp(magic, "GGUF", sizeof magic) == 0;
    npk_file_close(file);
    return found;
}

static bool are_parts_of_one_model(const char *a, const char *b)
{
    const char *number = npk_gguf_part_number(a), *other = npk_gguf_part_number(b);
    return number && other && number - a == other - b && strncmp(a, b, (size_t)(number - a)) == 0;
}

/* An importance matrix, a projector or an adapter. A file that does not open may be the model. */
static bool is_accessory(const char *dir, const char *name)
{
    npk_arena arena = {0};
    npk_path path;
    npk_gguf *gguf;
    bool accessory = strstr(npk_path_file_name(name), "mmproj") != NULL;
    if (!accessory && npk_path_join(&path, dir, name, NULL) == NPK_OK &&
        npk_gguf_open(&arena, path.text, NPK_GGUF_ANY_GROUP, &gguf, NULL) == NPK_OK)
        accessory = npk_matches_any(npk_gguf_get_string(gguf, "general.type", "model"),
                                    "imatrix mmproj adapter") ||
                    npk_equal(npk_gguf_get_string(gguf, "general.architecture", ""), "clip");
    npk_arena_free(&arena);
    return accessory;
}

/* Appends a name for each GGUF, or set of parts, among `names`. */
static npk_status gather(const npk_folder_probe *folder, const char *prefix, const npk_list *names,
                         npk_list *found, npk_error *err)
{
    for (size_t i = 0; i < names->count; i++) {
        const char *own = names->items[i];
        char *name = npk_arena_printf(folder->arena, "%s%s", prefix, own);
        if (!name)
            return npk_no_memory(err);
        if (!npk_has_extension(own, ".gguf") && (*own == '.' || !has_gguf_magic(folder->dir, name)))
            continue;
        if (!found->count || !are_parts_of_one_model(found->items[found->count - 1], name))
            NPK_TRY(npk_list_push(found, folder->arena, name, err));
    }
    return NPK_OK;
}

static npk_status gather_below(const npk_folder_probe *folder, npk_list *found, npk_error *err)
{
    for (size_t i = 0; i < folder->names.count; i++) {
        const char *name = folder->names.items[i];
        npk_path path, prefix;
        npk_list names;
        NPK_TRY(npk_path_join(&path, folder->dir, name, err));
        NPK_TRY(npk_path_printf(&prefix, err, "%s/", name));
        if (*name != '.' && !npk_equal(name, "blobs") && npk_os_kind(path.text) == NPK_DIRECTORY &&
            npk_os_list(path.text, folder->arena, &names, NULL) == NPK_OK)
            NPK_TRY(gather(folder, prefix.text, &names, found, err));
    }
    return NPK_OK;
}

static npk_status keep_models(const npk_folder_probe *folder, const npk_list *found,
                              npk_list *models, npk_error *err)
{
    for (size_t i = 0; i < found->count; i++)
        if (!is_accessory(folder->dir, found->items[i]))
            NPK_TRY(npk_list_push(models, folder->arena, found->items[i], err));
    return NPK_OK;
}

/* Repositories keep a large model's parts in a subfolder. An accessory counts only if there is
 * nothing else, so that it is refused for what it is. */
npk_status npk_gguf_find_models(const npk_folder_probe *folder, npk_list *models, npk_error *err)
{
    npk_list here = {0}, below = {0};
    NPK_TRY(gather(folder, "", &folder->names, &here, err));
    NPK_TRY(keep_models(folder, &here, models, err));
    if (!models->count)
        NPK_TRY(gather_below(folder, &below, err));
    NPK_TRY(keep_models(folder, &below, models, err));
    return !models->count && here.count ? npk_list_push(models, folder->arena, here.items[0], err)
                                        : NPK_OK;
}
