#include "q4nx/records.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/checksum.h"
#include "base/files.h"
#include "format/json_checksum.h"
#include "q4nx/container.h"
#include "q4nx/image_config.h"

/* A file of more than SAMPLES pieces is known by that many, spread evenly from its first to its
 * last. That tells another model's weights from ours without reading gigabytes. */
enum { PIECE_BYTES = 256 << 10, SAMPLES = 512, LINK_SEED = 1 << 20 };

static npk_status hash_pieces(const npk_file *file, void *buffer, uint64_t *sum, npk_error *err)
{
    uint64_t size = npk_file_size(file), pieces = NPK_DIV_UP(size, PIECE_BYTES);
    uint64_t count = NPK_MIN(pieces, SAMPLES);
    *sum = size;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t piece = i ? i * (pieces - 1) / (count - 1) : 0;
        size_t bytes = NPK_MIN(size - piece * PIECE_BYTES, PIECE_BYTES);
        NPK_TRY(npk_file_read(file, piece * PIECE_BYTES, buffer, bytes, err));
        *sum += npk_checksum(NPK_CPU_SCALAR, buffer, bytes, PIECE_BYTES, piece);
    }
    return NPK_OK;
}

/* `stream` puts the keys of its images into the config, which stays ours all the same. */
static npk_status hash_config(const char *path, uint64_t *sum, npk_error *err)
{
    npk_json *config;
    npk_text text = {0};
    NPK_TRY(npk_json_load(path, NULL, &config, err));
    npk_images_unconfigure(config);
    npk_json_print(&text, config, NPK_JSON_COMPACT);
    *sum = npk_hash(npk_text_get(&text), text.length);
    npk_status status = npk_text_check(&text, err);
    npk_text_free(&text);
    npk_json_free(config);
    return status;
}

static npk_status hash_entry(const char *path, uint64_t *sum, npk_error *err)
{
    if (npk_os_is_link(path)) {
        npk_path target;
        NPK_TRY(npk_os_read_link(&target, path, err));
        *sum = npk_checksum(NPK_CPU_SCALAR, target.text, strlen(target.text), sizeof target,
                            LINK_SEED);
        return NPK_OK;
    }
    if (npk_equal(npk_path_file_name(path), NPK_CONFIG_FILE))
        return hash_config(path, sum, err);
    npk_file *file;
    NPK_TRY(npk_file_open(path, &file, err));
    void *buffer = malloc(PIECE_BYTES);
    npk_status status = buffer ? hash_pieces(file, buffer, sum, err) : npk_no_memory(err);
    free(buffer);
    npk_file_close(file);
    return status;
}

static npk_status record_folder(npk_json *records, const char *dir, const char *prefix,
                                const char *except, npk_arena *arena, npk_error *err)
{
    npk_list names;
    NPK_TRY(npk_os_list(dir, arena, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        const char *path = npk_arena_printf(arena, "%s/%s", dir, (char *)names.items[i]);
        const char *name =
            npk_arena_printf(arena, "%s%s%s", prefix, *prefix ? "/" : "", (char *)names.items[i]);
        uint64_t sum;
        if (!path || !name)
            return npk_no_memory(err);
        if (npk_is_real_directory(path)) {
            NPK_TRY(record_folder(records, path, name, except, arena, err));
        } else if (!npk_equal(name, except)) {
            NPK_TRY(hash_entry(path, &sum, err));
            npk_json_put_checksum(records, name, sum);
        }
    }
    return NPK_OK;
}

npk_status npk_records_make(npk_json *records, const char *dir, const char *except, npk_error *err)
{
    npk_arena arena = {0};
    npk_status status = record_folder(records, dir, "", except, &arena, err);
    npk_arena_free(&arena);
    return status;
}

npk_status npk_record_find(const npk_json *records, const char *dir, const char *name,
                           const char **recorded_as, npk_error *err)
{
    npk_path path;
    uint64_t recorded, found = 0;
    *recorded_as = NULL;
    NPK_TRY(npk_path_join(&path, dir, name, err));
    npk_status status = hash_entry(path.text, &found, err);
    for (npk_json_member m = {0}; status == NPK_OK && npk_json_next(records, &m);)
        if (!npk_equal(*recorded_as, name) && npk_json_get_checksum(records, m.key, &recorded) &&
            recorded == found)
            *recorded_as = m.key;
    return status == NPK_ERR_INPUT ? NPK_OK : status;
}

npk_status npk_records_save(npk_json *receipt, const char *dir, const char *name, npk_error *err)
{
    npk_path path;
    npk_json_put(receipt, "file_checksums", npk_json_object());
    NPK_TRY(npk_records_make(npk_json_get(receipt, "file_checksums"), dir, NULL, err));
    NPK_TRY(npk_path_join(&path, dir, name, err));
    return npk_json_save(path.text, receipt, err);
}

bool npk_is_model_text(const char *name)
{
    return npk_matches_any(
        name, "*config.json tokenizer.json tokenizer.model *.jinja vocab.json merges.txt "
              "added_tokens.json special_tokens_map.json *.had1");
}

npk_status npk_judge_by_records(void *records, const char *dir, const char *name, npk_owner *owner,
                                npk_error *err)
{
    const char *recorded_as;
    if (!npk_json_get(records, name))
        return NPK_OK;
    NPK_TRY(npk_record_find(records, dir, name, &recorded_as, err));
    *owner = npk_equal(recorded_as, name) ? NPK_OURS
             : npk_is_model_text(name)    ? NPK_OUTDATED
                                          : NPK_THEIRS;
    return NPK_OK;
}
