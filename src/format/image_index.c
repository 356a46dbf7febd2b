#include "format/image_index.h"

#include <inttypes.h>
#include <string.h>

#include "base/files.h"
#include "format/json_checksum.h"

enum { INDEX_VERSION = 1 };

npk_status npk_image_index_add(npk_image_index *index, npk_arena *arena, npk_image_entry *entry,
                               npk_error *err)
{
    NPK_TRY(npk_list_push(&index->entries, arena, entry, err));
    return npk_index_put(&index->by_stem, arena, entry->stem, entry, err);
}

static bool read_entry(const npk_json_member *member, npk_image_entry *entry)
{
    uint64_t rows = (uint64_t)npk_json_get_int(member->value, "N", 0);
    uint64_t cols = (uint64_t)npk_json_get_int(member->value, "K", 0);
    int64_t mode = npk_json_get_int(member->value, "mode", -1);
    *entry = (npk_image_entry){member->key, (uint32_t)rows, (uint32_t)cols, mode == 1, 0, 0};
    return npk_path_is_entry_name(member->key) && (mode == 0 || mode == 1) &&
           npk_image_check_shape(rows, cols, NULL) == NPK_OK &&
           npk_json_get_checksum(member->value, "checksum", &entry->checksum) &&
           npk_json_get_checksum(member->value, "ref_checksum", &entry->ref_checksum);
}

npk_status npk_image_index_load(npk_image_index *index, npk_arena *arena, const char *folder,
                                npk_error *err)
{
    npk_path path;
    npk_json *tree;
    *index = (npk_image_index){0};
    if (!npk_dir_has(folder, NPK_IMAGE_INDEX_FILE))
        return NPK_OK;
    NPK_TRY(npk_path_join(&path, folder, NPK_IMAGE_INDEX_FILE, err));
    NPK_TRY(npk_json_load(path.text, arena, &tree, err));
    int64_t version = npk_json_get_int(tree, "format_version", 0);
    if (version > INDEX_VERSION)
        return npk_refuse(err, "%s has format version %" PRId64 "; expected %d. Update npu-pack",
                          path.text, version, INDEX_VERSION);
    const npk_layout *layout = npk_layout_named(npk_json_get_string(tree, "layout", ""));
    const npk_json *images = npk_json_get(tree, "images");
    if (version != INDEX_VERSION || !layout || npk_json_type_of(images) != NPK_JSON_OBJECT)
        return npk_refuse(err, "%s is damaged: expected format_version, layout and images",
                          path.text);

    npk_image_index loaded = {.layout = layout};
    for (npk_json_member member = {0}; npk_json_next(images, &member);) {
        npk_image_entry *entry = npk_arena_alloc(arena, 1, sizeof *entry);
        if (!entry)
            return npk_no_memory(err);
        if (!read_entry(&member, entry))
            return npk_refuse(err, "%s is damaged: '%s' is no stem with K, N, mode and checksums",
                              path.text, member.key);
        NPK_TRY(npk_image_index_add(&loaded, arena, entry, err));
    }
    *index = loaded;
    return NPK_OK;
}

npk_status npk_image_index_save(const npk_image_index *index, const char *folder, npk_error *err)
{
    npk_path path;
    NPK_TRY(npk_path_join(&path, folder, NPK_IMAGE_INDEX_FILE, err));
    npk_json *tree = npk_json_object(), *images = npk_json_object();
    npk_json_put_int(tree, "format_version", INDEX_VERSION);
    npk_json_put_string(tree, "layout", index->layout->name);
    for (size_t i = 0; i < index->entries.count; i++) {
        const npk_image_entry *entry = index->entries.items[i];
        npk_json *image = npk_json_object();
        npk_json_put_int(image, "K", entry->cols);
        npk_json_put_int(image, "N", entry->rows);
        npk_json_put_int(image, "mode", entry->mode_1);
        npk_json_put_checksum(image, "checksum", entry->checksum);
        npk_json_put_checksum(image, "ref_checksum", entry->ref_checksum);
        npk_json_put(images, entry->stem, image);
    }
    npk_json_put(tree, "images", images);
    npk_status status = tree ? npk_json_save(path.text, tree, err) : npk_no_memory(err);
    npk_json_free(tree);
    return status;
}

npk_status npk_image_stems(const char *folder, const npk_layout *layout, npk_arena *arena,
                           npk_list *stems, npk_error *err)
{
    npk_list names;
    NPK_TRY(npk_os_list(folder, arena, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        char *name = names.items[i];
        if (name[0] == '.' || !npk_ends_with(name, layout->extension))
            continue;
        name[strlen(name) - strlen(layout->extension)] = '\0';
        NPK_TRY(npk_list_push(stems, arena, name, err));
    }
    return NPK_OK;
}

npk_status npk_image_path(npk_path *path, const char *folder, const char *stem,
                          const npk_layout *layout, npk_error *err)
{
    return npk_path_printf(path, err, "%s/%s%s", folder, stem, layout->extension);
}
