#include "q4nx/ownership.h"

#include <string.h>

#include "base/checksum.h"
#include "base/files.h"
#include "format/image_index.h"
#include "format/manifest.h"
#include "format/safetensors.h"
#include "q4nx/container.h"
#include "q4nx/records.h"

/* Of a container's tensors, this many bytes are held against their checksums. The rest is known by
 * the header and the length. */
enum { CHECKED_BYTES = 64 << 20 };

typedef struct {
    npk_arena arena;
    npk_manifest *manifest;
    npk_image_index
        indexes[NPK_LAYOUTS]; /* of the subfolders; or the first, of the folder itself */
} evidence;

/* What is damaged proves nothing, which errs on the side of keeping files. */
static npk_status leniently(npk_status status)
{
    return status == NPK_ERR_INPUT ? NPK_OK : status;
}

static npk_status judge_container_in(npk_arena *arena, const evidence *e, const char *path,
                                     npk_owner *owner, npk_error *err)
{
    npk_safetensors *header;
    NPK_TRY(npk_safetensors_open(arena, path, &header, err));
    const npk_file *file = header->files.items[0];
    uint64_t end = sizeof(uint64_t) + header->header_bytes, left = CHECKED_BYTES, found;
    void *bytes = npk_arena_alloc(arena, end, 1);
    NPK_TRY(bytes ? npk_file_read(file, 0, bytes, end, err) : npk_no_memory(err));
    bool same = npk_hash(bytes, end) == e->manifest->header_checksum;
    for (size_t i = 0; same && i < header->entries.count; i++) {
        const npk_safetensors_entry *entry = header->entries.items[i];
        const npk_manifest_tensor *record = npk_index_get(&e->manifest->by_name, entry->name);
        end += entry->size;
        if (!record || entry->size > left || !record->piece_bytes ||
            record->piece_bytes > CHECKED_BYTES)
            continue;
        left -= entry->size;
        NPK_TRY(
            npk_file_checksum(file, entry->offset, entry->size, record->piece_bytes, &found, err));
        same = found == record->checksum;
    }
    *owner = same && end == npk_file_size(file) ? NPK_OURS : NPK_THEIRS;
    return NPK_OK;
}

/* The file is closed at once, since Windows renames no folder with an open file in it. */
static npk_status judge_container(const evidence *e, const char *path, npk_owner *owner,
                                  npk_error *err)
{
    npk_arena arena = {0};
    npk_status status = judge_container_in(&arena, e, path, owner, err);
    npk_arena_free(&arena);
    return status;
}

/* An image is known by its name in the index and its length, so that a damaged one can be written
 * again. */
static npk_status judge_image(const npk_image_index *index, const char *path, npk_owner *owner,
                              npk_error *err)
{
    const char *name = npk_path_file_name(path), *dot = strrchr(name, '.');
    if (index->layout && npk_equal(name, NPK_IMAGE_INDEX_FILE))
        *owner = NPK_OURS;
    if (!index->layout || !(npk_equal(dot, ".ref") || npk_equal(dot, index->layout->extension)))
        return NPK_OK;
    npk_path stem;
    NPK_TRY(npk_path_printf(&stem, err, "%.*s", (int)(dot - name), name));
    const npk_image_entry *entry = npk_index_get(&index->by_stem, stem.text);
    if (!entry || npk_os_is_link(path))
        return NPK_OK;

    npk_file *file;
    NPK_TRY(npk_file_open(path, &file, err));
    uint64_t size = npk_equal(dot, ".ref")
                        ? npk_image_ref_bytes(entry->rows)
                        : npk_image_bytes(index->layout, entry->rows, entry->cols);
    *owner = npk_file_size(file) == size ? NPK_OURS : NPK_OUTDATED;
    npk_file_close(file);
    return NPK_OK;
}

static npk_status judge_in_image_folder(void *context, const char *dir, const char *name,
                                        npk_owner *owner, npk_error *err)
{
    evidence *e = context;
    npk_path path;
    NPK_TRY(npk_path_join(&path, dir, name, err));
    return strchr(name, '/') ? NPK_OK : leniently(judge_image(e->indexes, path.text, owner, err));
}

/* A manifest of version 1 has only names, and its links are all that cannot have been edited. */
static void judge_by_list(const npk_manifest *manifest, const char *name, bool is_link,
                          npk_owner *owner)
{
    for (size_t i = 0; i < manifest->files.count; i++)
        if (npk_equal(manifest->files.items[i], name))
            *owner = is_link ? NPK_OURS : npk_is_model_text(name) ? NPK_OUTDATED : NPK_THEIRS;
}

static npk_status judge_in_model_dir(void *context, const char *dir, const char *name,
                                     npk_owner *owner, npk_error *err)
{
    evidence *e = context;
    npk_path path;
    NPK_TRY(npk_path_join(&path, dir, name, err));
    size_t folder = (size_t)(npk_path_file_name(name) - name);
    for (size_t i = 0; i < NPK_LAYOUTS; i++)
        if (folder == strlen(npk_layouts[i].name) + 1 && npk_starts_with(name, npk_layouts[i].name))
            return leniently(judge_image(&e->indexes[i], path.text, owner, err));

    bool is_link = npk_os_is_link(path.text);
    if (!e->manifest)
        return NPK_OK;
    if (npk_equal(name, NPK_CONTAINER_FILE))
        return is_link ? NPK_OK : leniently(judge_container(e, path.text, owner, err));
    if (npk_equal(name, NPK_MANIFEST_FILE))
        *owner = is_link ? NPK_THEIRS : NPK_OURS;
    else if (!e->manifest->file_checksums)
        judge_by_list(e->manifest, name, is_link, owner);
    else
        return npk_judge_by_records((void *)e->manifest->file_checksums, dir, name, owner, err);
    return NPK_OK;
}

static npk_status gather(evidence *e, const char *dir, npk_error *err)
{
    NPK_TRY(leniently(npk_manifest_load(&e->arena, dir, &e->manifest, err)));
    for (size_t i = 0; i < NPK_LAYOUTS; i++) {
        npk_path folder;
        NPK_TRY(npk_path_join(&folder, dir, npk_layouts[i].name, err));
        if (npk_is_real_directory(folder.text))
            NPK_TRY(leniently(npk_image_index_load(&e->indexes[i], &e->arena, folder.text, err)));
    }
    return NPK_OK;
}

npk_status npk_commit_model_dir(npk_output *out, npk_error *err)
{
    evidence e = {0};
    npk_status status = gather(&e, out->final.text, err);
    if (status == NPK_OK)
        status = npk_output_commit_dir(out, (npk_ownership){judge_in_model_dir, &e}, err);
    npk_arena_free(&e.arena);
    return status;
}

npk_status npk_commit_image_folder(npk_output *out, npk_error *err)
{
    evidence e = {0};
    npk_status status = leniently(npk_image_index_load(e.indexes, &e.arena, out->final.text, err));
    if (status == NPK_OK)
        status = npk_output_commit_dir(out, (npk_ownership){judge_in_image_folder, &e}, err);
    npk_arena_free(&e.arena);
    return status;
}
