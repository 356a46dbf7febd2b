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

/* One name for each model. A vision projector counts only if there is nothing else. */
npk_status npk_gguf_find_models(const npk_folder_probe *folder, npk_list *models, npk_error *err)
{
    char *projector = NULL;
    for (size_t i = 0; i < folder->names.count; i++) {
        char *name = folder->names.items[i];
        if (!npk_has_extension(name, ".gguf") &&
            (*name == '.' || !has_gguf_magic(folder->dir, name)))
            continue;
        if (strstr(name, "mmproj"))
            projector = name;
        else if (!models->count || !are_parts_of_one_model(models->items[models->count - 1], name))
            NPK_TRY(npk_list_push(models, folder->arena, name, err));
    }
    return !models->count && projector ? npk_list_push(models, folder->arena, projector, err)
                                       : NPK_OK;
}
