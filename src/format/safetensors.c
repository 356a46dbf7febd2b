#include "format/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "base/files.h"
#include "base/json_scan.h"
#include "format/foreign.h"
#include "format/regions.h"

enum { LENGTH_BYTES = 8 };

typedef struct {
    npk_safetensors *set;
    npk_arena *arena;
    const npk_file *file;
    const char *path;
    uint64_t data_start;
    npk_json_scanner scanner;
    npk_text word;        /* the last key or string read */
    const char *metadata; /* the text of __metadata__, or NULL */
    npk_error *err;
} parser;

size_t npk_safetensors_item_size(const char *dtype)
{
    static const struct {
        const char *name;
        size_t size;
    } dtypes[] = {{"BF16", 2}, {"I8", 1},      {"F32", 4},     {"F16", 2},
                  {"U8", 1},   {"F64", 8},     {"I16", 2},     {"U16", 2},
                  {"I32", 4},  {"U32", 4},     {"I64", 8},     {"U64", 8},
                  {"BOOL", 1}, {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"F8_E8M0", 1}};
    for (size_t i = 0; i < NPK_COUNT(dtypes); i++)
        if (strcmp(dtypes[i].name, dtype) == 0)
            return dtypes[i].size;
    return 0;
}

bool npk_safetensors_starts(const uint8_t head[NPK_SAFETENSORS_HEAD_BYTES])
{
    uint8_t first = head[LENGTH_BYTES];
    return npk_load_u64(head) >> 40 == 0 && first && strchr("{[ \t\r\n", first);
}

static npk_status keep_word(parser *p, const char *what, const char **kept)
{
    const char *word = npk_text_get(&p->word);
    if (p->word.length > NPK_MAX_NAME_BYTES)
        return npk_refuse(p->err, "%s: a %s has %zu bytes; the limit is %d", p->path, what,
                          p->word.length, NPK_MAX_NAME_BYTES);
    if (strlen(word) != p->word.length)
        return npk_refuse(p->err, "%s: the %s that starts with %s holds a NUL character", p->path,
                          what, npk_quoted(word).text);
    *kept = npk_arena_copy(p->arena, word, p->word.length);
    return *kept ? NPK_OK : npk_no_memory(p->err);
}

static npk_status read_counts(parser *p, const char *name, const char *key, uint64_t *counts,
                              uint32_t limit, uint32_t *length)
{
    *length = 0;
    for (bool more, first = true;; first = false) {
        NPK_TRY(npk_json_step(&p->scanner, '[', first, NULL, &more, p->err));
        if (!more)
            return NPK_OK;
        if (*length == limit)
            return npk_refuse(p->err, "%s: tensor %s has too many numbers in %s; the limit is %u",
                              p->path, npk_quoted(name).text, key, limit);
        npk_status status = npk_json_scan_count(&p->scanner, &counts[(*length)++], p->err);
        if (status != NPK_OK)
            return npk_refuse(p->err, "%s: tensor %s: expected whole numbers from 0 up in %s",
                              p->path, npk_quoted(name).text, key);
    }
}

static npk_status check_size(const parser *p, const npk_safetensors_entry *entry)
{
    uint64_t item_size = npk_safetensors_item_size(entry->dtype), items = 1, expected;
    bool fits = true;
    for (uint32_t i = 0; i < entry->rank; i++)
        fits = fits && npk_mul(items, entry->shape[i], &items);
    if (!fits || items > INT64_MAX || !npk_mul(items, item_size, &expected))
        return npk_refuse(p->err, "%s: tensor %s has an impossibly large shape", p->path,
                          npk_quoted(entry->name).text);
    if (item_size && expected != entry->size)
        return npk_refuse(p->err,
                          "%s: tensor %s has %" PRIu64 " bytes, but its shape in %s takes %" PRIu64
                          "; the header is damaged",
                          p->path, npk_quoted(entry->name).text, entry->size, entry->dtype,
                          expected);
    return NPK_OK;
}

static npk_status read_fields(parser *p, npk_safetensors_entry *entry)
{
    uint64_t offsets[2] = {0};
    uint32_t offset_count = 0;
    bool has_shape = false;
    for (bool more, first = true;; first = false) {
        NPK_TRY(npk_json_step(&p->scanner, '{', first, &p->word, &more, p->err));
        if (!more)
            break;
        const char *key = npk_text_get(&p->word);
        if (npk_equal(key, "dtype")) {
            NPK_TRY(npk_json_scan_string(&p->scanner, &p->word, p->err));
            NPK_TRY(keep_word(p, "dtype", &entry->dtype));
        } else if (npk_equal(key, "shape")) {
            NPK_TRY(read_counts(p, entry->name, key, entry->shape, NPK_MAX_RANK, &entry->rank));
            has_shape = true;
        } else if (npk_equal(key, "data_offsets")) {
            NPK_TRY(read_counts(p, entry->name, key, offsets, 2, &offset_count));
        } else {
            NPK_TRY(npk_json_skip(&p->scanner, NULL, p->err));
        }
    }
    if (!entry->dtype || !has_shape)
        return npk_refuse(p->err, "%s: tensor %s has no %s", p->path, npk_quoted(entry->name).text,
                          entry->dtype ? "shape" : "dtype");
    if (offset_count != 2 || offsets[0] > offsets[1])
        return npk_refuse(p->err,
                          "%s: tensor %s: expected data_offsets [begin, end], in that order",
                          p->path, npk_quoted(entry->name).text);
    entry->offset = p->data_start + offsets[0];
    entry->size = offsets[1] - offsets[0];
    return check_size(p, entry);
}

static npk_status read_entry(parser *p)
{
    npk_safetensors *set = p->set;
    if (set->entries.count == NPK_MAX_TENSORS)
        return npk_refuse(p->err, "%s: too many tensors; the limit is %d", p->path,
                          NPK_MAX_TENSORS);
    npk_safetensors_entry *entry = npk_arena_alloc(p->arena, 1, sizeof *entry);
    if (!entry)
        return npk_no_memory(p->err);
    entry->file = p->file;
    NPK_TRY(keep_word(p, "tensor name", &entry->name));
    NPK_TRY(read_fields(p, entry));

    const npk_safetensors_entry *twin = npk_safetensors_find(set, entry->name);
    if (twin && twin->file == p->file)
        return npk_refuse(p->err, "%s: tensor %s is listed twice", p->path,
                          npk_quoted(entry->name).text);
    NPK_TRY(npk_list_push(&set->entries, p->arena, entry, p->err));
    return npk_index_put(&set->by_name, p->arena, entry->name, entry, p->err);
}

static npk_status read_metadata(parser *p)
{
    const char *start;
    NPK_TRY(npk_json_skip(&p->scanner, &start, p->err));
    if (p->metadata || p->set->files.count > 1 || *start != '{')
        return NPK_OK;
    size_t size = (size_t)(p->scanner.at - start);
    if (size > NPK_MAX_METADATA_BYTES)
        return npk_refuse(p->err, "%s: __metadata__ has %zu bytes; the limit is %d", p->path, size,
                          NPK_MAX_METADATA_BYTES);
    p->metadata = npk_arena_copy(p->arena, start, size);
    return p->metadata ? NPK_OK : npk_no_memory(p->err);
}

/* Comes after the header's text is freed, since a tree is large too. */
static npk_status parse_metadata(const parser *p)
{
    npk_json *tree;
    NPK_TRY(npk_json_parse(p->metadata, strlen(p->metadata), p->path, &tree, p->err));
    p->set->metadata = tree;
    return npk_json_own(p->arena, tree, p->err);
}

static npk_status read_members(parser *p)
{
    for (bool more, first = true;; first = false) {
        NPK_TRY(npk_json_step(&p->scanner, '{', first, &p->word, &more, p->err));
        if (!more)
            return npk_json_scan_end(&p->scanner, p->err);
        bool is_metadata = npk_equal(npk_text_get(&p->word), "__metadata__");
        NPK_TRY(is_metadata ? read_metadata(p) : read_entry(p));
    }
}

static npk_status read_length(const parser *p, uint64_t *length)
{
    uint8_t head[NPK_SAFETENSORS_HEAD_BYTES] = {0};
    uint64_t present = npk_file_size(p->file);
    NPK_TRY(npk_file_read(p->file, 0, head, NPK_MIN(present, sizeof head), p->err));
    *length = npk_load_u64(head);
    if (!npk_safetensors_starts(head))
        return npk_refuse_foreign(p->file, "a safetensors file or Q4NX container", p->err);
    if (!*length)
        return npk_refuse(p->err, "%s: the header's length is 0; the file is damaged", p->path);
    if (*length > NPK_MAX_HEADER_BYTES - p->set->header_bytes)
        return npk_refuse(p->err, "%s: the header has %" PRIu64 " bytes; the limit is %d", p->path,
                          p->set->header_bytes + *length, NPK_MAX_HEADER_BYTES);
    if (!npk_fits(LENGTH_BYTES, *length, present))
        return npk_refuse(p->err,
                          "%s is truncated inside its header: expected at least %" PRIu64
                          " bytes, found %" PRIu64 "; every tensor is affected. Download it again",
                          p->path, LENGTH_BYTES + *length, present);
    return NPK_OK;
}

static npk_status check_regions(const parser *p, size_t first)
{
    npk_regions *regions;
    size_t count = p->set->entries.count - first;
    NPK_TRY(npk_regions_add(&p->set->regions, p->arena, p->file, count, &regions, p->err));
    for (size_t i = 0; i < count; i++) {
        npk_safetensors_entry *entry = p->set->entries.items[first + i];
        uint64_t rows = entry->rank > 1 ? entry->shape[0] : 1;
        regions->items[i] = (npk_region){entry->name, entry->offset, entry->size, rows, entry};
    }
    npk_regions_sort(regions);
    return npk_regions_check(regions, p->err);
}

npk_status npk_safetensors_add_file(npk_safetensors *set, npk_arena *arena, const char *path,
                                    npk_error *err)
{
    npk_file *file;
    NPK_TRY(npk_file_open_in(arena, path, &file, err));
    NPK_TRY(npk_list_push(&set->files, arena, file, err));
    if (npk_ends_with(path, ".bin")) {
        NPK_TRY(npk_refuse_failed_download(path, "a PyTorch checkpoint", err));
        return npk_torch_add_tensors(set, arena, file, err);
    }
    parser p = {.set = set, .arena = arena, .file = file, .path = path, .err = err};
    uint64_t length;
    NPK_TRY(read_length(&p, &length));
    set->header_bytes += length;
    p.data_start = LENGTH_BYTES + length;

    size_t first = set->entries.count;
    char *header = malloc(length);
    npk_status status =
        header ? npk_file_read(file, LENGTH_BYTES, header, length, err) : npk_no_memory(err);
    if (status == NPK_OK) {
        p.scanner = npk_json_scan(header, length, path);
        status = read_members(&p);
    }
    free(header);
    npk_text_free(&p.word);
    NPK_TRY(status);
    NPK_TRY(check_regions(&p, first));
    return p.metadata ? parse_metadata(&p) : NPK_OK;
}

npk_safetensors *npk_safetensors_new(npk_arena *arena, const char *path)
{
    npk_safetensors *set = npk_arena_alloc(arena, 1, sizeof *set);
    if (set)
        set->path = npk_arena_copy(arena, path, strlen(path));
    return set && set->path ? set : NULL;
}

npk_status npk_safetensors_open(npk_arena *arena, const char *path, npk_safetensors **set,
                                npk_error *err)
{
    *set = npk_safetensors_new(arena, path);
    return *set ? npk_safetensors_add_file(*set, arena, path, err) : npk_no_memory(err);
}

const npk_safetensors_entry *npk_safetensors_find(const npk_safetensors *set, const char *name)
{
    return npk_index_get(&set->by_name, name);
}

npk_status npk_safetensors_check_tail(const npk_safetensors *set, npk_error *err)
{
    return npk_regions_check_tails(&set->regions, err);
}

static void write_shape(npk_text *text, const npk_safetensors_entry *entry)
{
    npk_text_add(text, "[", 1);
    for (uint32_t i = 0; i < entry->rank; i++)
        npk_text_printf(text, "%s%" PRIu64, i ? "," : "", entry->shape[i]);
    npk_text_add(text, "]", 1);
}

void npk_safetensors_shape_text(npk_text *text, const npk_safetensors_entry *entry)
{
    write_shape(text, entry);
    npk_text_printf(text, " %s", entry->dtype);
}

static void write_entry(npk_text *text, const npk_safetensors_entry *entry)
{
    npk_text_quote(text, entry->name, strlen(entry->name));
    npk_text_printf(text, ":{\"dtype\":\"%s\",\"shape\":", entry->dtype);
    write_shape(text, entry);
    npk_text_printf(text, ",\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", entry->offset,
                    entry->offset + entry->size);
}

void npk_safetensors_write_header(npk_text *text, const npk_safetensors_entry *entries,
                                  size_t count, const npk_json *metadata, size_t multiple)
{
    static const uint8_t room_for_length[LENGTH_BYTES];
    npk_text_add(text, room_for_length, LENGTH_BYTES);
    size_t start = text->length;
    npk_text_add(text, "{", 1);
    for (size_t i = 0; i < count; i++) {
        if (i)
            npk_text_add(text, ",", 1);
        write_entry(text, &entries[i]);
    }
    if (metadata) {
        npk_text_printf(text, "%s\"__metadata__\":", count ? "," : "");
        npk_json_print(text, metadata, NPK_JSON_COMPACT);
    }
    npk_text_add(text, "}", 1);
    size_t length = text->length - start, padded = NPK_ROUND_UP(length, multiple);
    npk_text_printf(text, "%*s", (int)(padded - length), "");
    if (!text->failed)
        npk_store_u64(text->data + start - LENGTH_BYTES, padded);
}
