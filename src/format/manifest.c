#include "format/manifest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "base/json_scan.h"
#include "format/json_checksum.h"
#include "format/limits.h"

enum {
    MAX_MEMBERS = 64,
    MAX_MANIFEST_BYTES = 96 << 20,
    MAX_PIECE_BYTES = 64 << 20,
    ERROR_DIGITS = 6
};

static const char *const route_names[] = {"exact", "repack", "requant"};

const char *npk_route_name(npk_route route)
{
    return route_names[route];
}

static const char *const choice_names[] = {"minmax", "search", "imatrix", "quick", "calibrated"};

const char *npk_choice_name(npk_choice choice)
{
    return choice_names[choice];
}

/* Reads members out of one object, and remembers the first that is missing or wrong. */
typedef struct {
    npk_arena *arena;
    const npk_json *object;
    const char *bad_key;
    bool no_memory;
} fields;

static void check(fields *f, const char *key, bool valid)
{
    if (!valid && !f->bad_key)
        f->bad_key = key;
}

static char *copy_string(fields *f, const char *key, const npk_json *value)
{
    const char *text = npk_json_as_string(value, NULL);
    check(f, key, text);
    char *copy = npk_arena_printf(f->arena, "%s", text ? text : "");
    f->no_memory |= !copy;
    return copy;
}

static const char *get_string(fields *f, const char *key)
{
    return copy_string(f, key, npk_json_get(f->object, key));
}

static uint64_t count_of(fields *f, const char *key, const npk_json *value, int64_t min,
                         int64_t max)
{
    int64_t number = npk_json_as_int(value, -1);
    check(f, key, number >= min && number <= max);
    return (uint64_t)number;
}

static uint64_t get_count(fields *f, const char *key, int64_t min, int64_t max)
{
    return count_of(f, key, npk_json_get(f->object, key), min, max);
}

static uint64_t get_checksum(fields *f, const char *key)
{
    uint64_t checksum;
    check(f, key, npk_json_get_checksum(f->object, key, &checksum));
    return checksum;
}

static void get_strings(fields *f, const char *key, npk_list *list)
{
    const npk_json *array = npk_json_get(f->object, key);
    check(f, key, npk_json_type_of(array) == NPK_JSON_ARRAY);
    for (size_t i = 0; i < npk_json_length(array); i++)
        f->no_memory |= npk_list_push(list, f->arena, copy_string(f, key, npk_json_at(array, i)),
                                      NULL) != NPK_OK;
}

static npk_status conclude(const fields *f, const char *origin, npk_error *err)
{
    if (f->no_memory)
        return npk_no_memory(err);
    if (!f->bad_key)
        return NPK_OK;
    return npk_refuse(err, "%s: '%s' is missing or not valid; import the model again", origin,
                      f->bad_key);
}

static npk_status add_tensor(npk_manifest *manifest, fields *f, const char *origin, npk_error *err)
{
    npk_manifest_tensor *tensor = npk_arena_alloc(f->arena, 1, sizeof *tensor);
    NPK_TRY(npk_list_push(&manifest->tensors, f->arena, tensor, err));
    const npk_json *shape = npk_json_get(f->object, "shape");
    tensor->name = get_string(f, "name");
    tensor->kind = get_string(f, "kind");
    tensor->rows = count_of(f, "shape", npk_json_at(shape, 0), 1, UINT32_MAX);
    tensor->cols = count_of(f, "shape", npk_json_at(shape, 1), 1, UINT32_MAX);
    tensor->source = get_string(f, "source");
    tensor->source_type = get_string(f, "source_type");
    const char *route = npk_json_get_string(f->object, "route", NULL);
    while (tensor->route < NPK_ROUTE_REQUANT && !npk_equal(route, route_names[tensor->route]))
        tensor->route++;
    check(f, "route", npk_equal(route, route_names[tensor->route]));
    for (npk_choice choice = 0; choice < NPK_COUNT(choice_names); choice++)
        if (npk_equal(npk_json_get_string(f->object, "quantiser", "search"), choice_names[choice]))
            tensor->choice = choice;
    if (npk_json_get(f->object, "balanced_by"))
        tensor->balanced_by = get_string(f, "balanced_by");
    tensor->error = npk_json_get_real(f->object, "error", -1);
    check(f, "error", tensor->error >= 0);
    tensor->checksum = get_checksum(f, "checksum");
    if (npk_json_get(f->object, "source_digest"))
        tensor->source_digest = get_checksum(f, "source_digest");
    tensor->piece_bytes = get_count(f, "piece_bytes", 1, MAX_PIECE_BYTES);
    NPK_TRY(conclude(f, origin, err));
    return npk_index_put(&manifest->by_name, f->arena, tensor->name, tensor, err);
}

static npk_status parse_next(npk_json_scanner *scanner, npk_json **value, npk_error *err)
{
    const char *start;
    NPK_TRY(npk_json_skip(scanner, &start, err));
    return npk_json_parse(start, (size_t)(scanner->at - start), scanner->origin, value, err);
}

/* One small tree at a time: all of them together could take more memory than we allow. */
static npk_status parse_tensors(npk_manifest *manifest, npk_arena *arena, npk_json_scanner *scanner,
                                npk_error *err)
{
    for (bool more, first = true;; first = false) {
        NPK_TRY(npk_json_step(scanner, '[', first, NULL, &more, err));
        if (!more)
            return NPK_OK;
        if (manifest->tensors.count == NPK_MAX_TENSORS)
            return npk_refuse(err, "%s lists over %d tensors", scanner->origin, NPK_MAX_TENSORS);
        npk_json *object;
        NPK_TRY(parse_next(scanner, &object, err));
        npk_status status =
            add_tensor(manifest, &(fields){arena, object, NULL, false}, scanner->origin, err);
        npk_json_free(object);
        NPK_TRY(status);
    }
}

/* Gathers every member but "tensors" in `head`, and leaves *tensors in front of that one. */
static npk_status split_members(npk_json_scanner *scanner, npk_json *head, npk_text *key,
                                npk_json_scanner *tensors, npk_error *err)
{
    for (int count = 0; count <= MAX_MEMBERS; count++) {
        bool more;
        NPK_TRY(npk_json_step(scanner, '{', count == 0, key, &more, err));
        if (!more)
            return npk_json_scan_end(scanner, err);
        npk_json *value;
        if (npk_equal(npk_text_get(key), "tensors")) {
            *tensors = *scanner;
            NPK_TRY(npk_json_skip(scanner, NULL, err));
        } else {
            NPK_TRY(parse_next(scanner, &value, err));
            npk_json_put_shared(head, npk_text_get(key), value);
            npk_json_free(value);
        }
    }
    return npk_refuse(err, "%s has over %d keys", scanner->origin, MAX_MEMBERS);
}

static npk_status read_head(npk_manifest *manifest, fields *f, const char *origin, npk_error *err)
{
    const npk_json *head = f->object;
    uint64_t version = get_count(f, "format_version", 1, INT32_MAX);
    if (!f->bad_key && version > NPK_MANIFEST_VERSION)
        return npk_refuse(err,
                          "%s has version %" PRIu64 ", but this release reads up to %d; "
                          "upgrade npu-pack",
                          origin, version, NPK_MANIFEST_VERSION);
    manifest->version = (int)version;
    manifest->file_checksums = npk_json_get(head, "file_checksums");
    check(f, "file_checksums",
          version < 2 || npk_json_type_of(manifest->file_checksums) == NPK_JSON_OBJECT);
    manifest->source_name = get_string(f, "source");
    manifest->source_format = get_string(f, "source_format");
    manifest->family = get_string(f, "family");
    manifest->target = get_string(f, "target");
    manifest->encoding = get_string(f, "encoding");
    manifest->ffn = (uint32_t)get_count(f, "intermediate_size", 1, UINT32_MAX);
    if (npk_json_get(head, "vocab_size"))
        manifest->vocab = (uint32_t)get_count(f, "vocab_size", 1, UINT32_MAX);
    manifest->header_checksum = get_checksum(f, "header_checksum");
    manifest->clamped = get_count(f, "clamped", 0, INT64_MAX);
    if (npk_json_get(head, "adapters"))
        get_strings(f, "adapters", &manifest->adapters);
    get_strings(f, "files", &manifest->files);
    get_strings(f, "incomplete", &manifest->incomplete);
    f->object = npk_json_get(head, "fold");
    if (f->object) {
        manifest->fold_block = (uint32_t)get_count(f, "block", 1, UINT32_MAX);
        manifest->fold_checksum = get_checksum(f, "checksum");
    }
    return conclude(f, origin, err);
}

npk_status npk_manifest_parse(npk_arena *arena, const char *text, size_t size, const char *origin,
                              npk_manifest **out, npk_error *err)
{
    npk_json_scanner scanner = npk_json_scan(text, size, origin), tensors = {0};
    npk_json *head = npk_json_object();
    NPK_TRY(npk_json_own(arena, head, err));
    npk_text key = {0};
    npk_status status = split_members(&scanner, head, &key, &tensors, err);
    npk_text_free(&key);
    NPK_TRY(status);

    npk_manifest *manifest = npk_arena_alloc(arena, 1, sizeof *manifest);
    if (!manifest || !npk_json_is_whole(head))
        return npk_no_memory(err);
    NPK_TRY(read_head(manifest, &(fields){arena, head, NULL, false}, origin, err));
    if (!tensors.at)
        return conclude(&(fields){.bad_key = "tensors"}, origin, err);
    NPK_TRY(parse_tensors(manifest, arena, &tensors, err));
    *out = manifest;
    return NPK_OK;
}

npk_status npk_manifest_load(npk_arena *arena, const char *dir, npk_manifest **manifest,
                             npk_error *err)
{
    npk_path path;
    char *text;
    size_t size;
    *manifest = NULL;
    if (!npk_dir_has(dir, NPK_MANIFEST_FILE))
        return NPK_OK;
    NPK_TRY(npk_path_join(&path, dir, NPK_MANIFEST_FILE, err));
    NPK_TRY(npk_read_text(path.text, MAX_MANIFEST_BYTES, &text, &size, err));
    npk_status status = npk_manifest_parse(arena, text, size, path.text, manifest, err);
    free(text);
    return status;
}

static npk_json *head_json(const npk_manifest *manifest)
{
    npk_json *head = npk_json_object();
    npk_json_put_int(head, "format_version", NPK_MANIFEST_VERSION);
    npk_json_put_string(head, "program_version", NPK_VERSION);
    npk_json_put_shared(head, "options", manifest->options);
    npk_json_put_shared(head, "calibration", manifest->calibration);
    npk_json_put_string(head, "source", manifest->source_name);
    npk_json_put_optional(head, "source_repository", manifest->source_repository);
    npk_json_put_optional(head, "source_revision", manifest->source_revision);
    npk_json_put_string(head, "source_format", manifest->source_format);
    npk_json_put(head, "adapters", npk_json_strings(&manifest->adapters));
    npk_json_put_string(head, "family", manifest->family);
    npk_json_put_string(head, "target", manifest->target);
    npk_json_put_string(head, "encoding", manifest->encoding);
    npk_json_put_int(head, "intermediate_size", manifest->ffn);
    if (manifest->vocab)
        npk_json_put_int(head, "vocab_size", manifest->vocab);
    npk_json_put_null(head, "fold");
    if (manifest->fold_block) {
        npk_json *fold = npk_json_object();
        npk_json_put_int(fold, "block", manifest->fold_block);
        npk_json_put_checksum(fold, "checksum", manifest->fold_checksum);
        npk_json_put(head, "fold", fold);
    }
    npk_json_put_checksum(head, "header_checksum", manifest->header_checksum);
    npk_json_put_int(head, "clamped", manifest->clamped);
    npk_json_put(head, "files", npk_json_strings(&manifest->files));
    npk_json_put_shared(head, "file_checksums", manifest->file_checksums);
    npk_json_put(head, "incomplete", npk_json_strings(&manifest->incomplete));
    return head;
}

static npk_json *tensor_json(const npk_manifest_tensor *tensor)
{
    npk_json *object = npk_json_object();
    npk_json_put_string(object, "name", tensor->name);
    npk_json_put_string(object, "kind", tensor->kind);
    npk_json_put(object, "shape", npk_json_counts((uint64_t[]){tensor->rows, tensor->cols}, 2));
    npk_json_put_string(object, "source", tensor->source);
    npk_json_put_string(object, "source_type", tensor->source_type);
    if (tensor->source_digest)
        npk_json_put_checksum(object, "source_digest", tensor->source_digest);
    npk_json_put_string(object, "route", route_names[tensor->route]);
    if (tensor->route == NPK_ROUTE_REQUANT)
        npk_json_put_string(object, "quantiser", choice_names[tensor->choice]);
    if (tensor->balanced_by)
        npk_json_put_string(object, "balanced_by", tensor->balanced_by);
    npk_json_put(object, "error", npk_json_real(tensor->error, ERROR_DIGITS));
    npk_json_put_checksum(object, "checksum", tensor->checksum);
    npk_json_put_int(object, "piece_bytes", tensor->piece_bytes);
    return object;
}

static void print_and_free(npk_text *text, npk_json *tree, npk_json_style style)
{
    text->failed |= !tree;
    npk_json_print(text, tree, style);
    npk_json_free(tree);
}

npk_status npk_manifest_save(const npk_manifest *manifest, const char *dir, npk_error *err)
{
    npk_path path;
    NPK_TRY(npk_path_join(&path, dir, NPK_MANIFEST_FILE, err));
    npk_text text = {0};
    print_and_free(&text, head_json(manifest), NPK_JSON_INDENTED);
    if (!text.failed)
        text.length -= strlen("\n}\n"); /* reopened, for the tensors to follow one a line */
    npk_text_printf(&text, ",\n  \"tensors\": [");
    for (size_t i = 0; i < manifest->tensors.count; i++) {
        npk_text_printf(&text, "%s\n    ", i ? "," : "");
        print_and_free(&text, tensor_json(manifest->tensors.items[i]), NPK_JSON_COMPACT);
    }
    npk_text_printf(&text, "\n  ]\n}\n");
    npk_status status = npk_text_check(&text, err);
    if (status == NPK_OK)
        status = npk_write_whole(path.text, text.data, text.length, err);
    npk_text_free(&text);
    return status;
}
