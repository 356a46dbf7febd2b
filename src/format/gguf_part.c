/*     string   u64 length | bytes
 *     key      string | u32 kind | value; an array's value is u32 kind | u64 count | items
 *     tensor   string | u32 rank | u64 dims[rank] | u32 type | u64 offset within the data */
#include "format/gguf_part.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "format/foreign.h"
#include "format/limits.h"

enum { WINDOW_BYTES = 32 << 10, DEFAULT_ALIGNMENT = 32, SMALLEST_TENSOR_ENTRY = 24 };

typedef struct {
    npk_arena *arena;
    npk_gguf_budget *budget;
    npk_error *err;
    const npk_file *file;
    const char *path;
    const char *key; /* whose value is being read, or NULL */

    uint64_t at, window_start, window_end; /* offsets in the file */
    uint8_t window[WINDOW_BYTES];

    char *pool; /* strings are packed, since most are shorter than the arena's alignment */
    size_t pool_left;
} cursor;

/* Refuses unless `count` items of `size` bytes can follow. Comes before any allocation for them. */
static npk_status expect(const cursor *c, uint64_t count, uint64_t size)
{
    uint64_t bytes, end, present = npk_file_size(c->file);
    if (!npk_mul(count, size, &bytes) || !npk_add(c->at, bytes, &end))
        end = UINT64_MAX;
    if (end > NPK_MAX_HEADER_BYTES - c->budget->header_bytes)
        return npk_refuse(c->err,
                          "%s: %s%s at byte %" PRIu64 " takes the header past the limit of %d "
                          "bytes; the file is probably damaged",
                          c->path, c->key ? "the value of " : "a length",
                          c->key ? npk_quoted(c->key).text : "", c->at, NPK_MAX_HEADER_BYTES);
    if (end > present)
        return npk_refuse(c->err,
                          "%s is truncated inside its header: expected at least %" PRIu64
                          " bytes, found %" PRIu64 "; every tensor is affected. Download it again",
                          c->path, end, present);
    return NPK_OK;
}

static npk_status take(cursor *c, void *out, size_t size)
{
    NPK_TRY(expect(c, 1, size));
    uint64_t from = c->at;
    c->at += size;
    if (size > WINDOW_BYTES)
        return npk_file_read(c->file, from, out, size, c->err);
    if (c->at > c->window_end) {
        c->window_start = from;
        c->window_end = NPK_MIN(from + WINDOW_BYTES, npk_file_size(c->file));
        NPK_TRY(npk_file_read(c->file, from, c->window, c->window_end - from, c->err));
    }
    memcpy(out, c->window + (from - c->window_start), size);
    return NPK_OK;
}

static npk_status spend(const cursor *c, uint64_t *used, uint64_t count, int limit,
                        const char *what)
{
    if (count > (uint64_t)limit - *used)
        return npk_refuse(c->err, "%s: too many %s (%" PRIu64 "); the limit is %d", c->path, what,
                          NPK_MAX(count, count + *used), limit);
    *used += count;
    return NPK_OK;
}

static char *pool_alloc(cursor *c, size_t size)
{
    if (size > NPK_MAX_NAME_BYTES)
        return npk_arena_alloc(c->arena, size, 1);
    if (size > c->pool_left) {
        c->pool = npk_arena_alloc(c->arena, WINDOW_BYTES, 1);
        c->pool_left = c->pool ? WINDOW_BYTES : 0;
        if (!c->pool)
            return NULL;
    }
    c->pool += size;
    c->pool_left -= size;
    return c->pool - size;
}

static npk_status take_string(cursor *c, npk_gguf_string *string)
{
    uint64_t length;
    NPK_TRY(take(c, &length, sizeof length));
    NPK_TRY(expect(c, length, 1));
    char *text = pool_alloc(c, length + 1);
    *string = (npk_gguf_string){text, length};
    return text ? take(c, text, length) : npk_no_memory(c->err);
}

static npk_status take_name(cursor *c, const char *what, const char **name)
{
    npk_gguf_string string;
    uint64_t start = c->at;
    NPK_TRY(take_string(c, &string));
    if (string.length > NPK_MAX_NAME_BYTES)
        return npk_refuse(c->err, "%s: a %s has %zu bytes; the limit is %d", c->path, what,
                          string.length, NPK_MAX_NAME_BYTES);
    if (!string.length || strlen(string.text) != string.length)
        return npk_refuse(c->err,
                          "%s: the %s at byte %" PRIu64 " is empty or holds zeros. The file is "
                          "damaged or an unfinished download; download it again",
                          c->path, what, start);
    *name = string.text;
    return NPK_OK;
}

static npk_status take_strings(cursor *c, uint64_t count, npk_gguf_value *value)
{
    NPK_TRY(spend(c, &c->budget->strings, count, NPK_GGUF_MAX_STRINGS, "strings"));
    NPK_TRY(expect(c, count, sizeof(uint64_t)));
    npk_gguf_string *strings = npk_arena_alloc(c->arena, count, sizeof *strings);
    if (!strings)
        return npk_no_memory(c->err);
    for (size_t i = 0; i < count; i++)
        NPK_TRY(take_string(c, &strings[i]));
    value->strings = strings;
    return NPK_OK;
}

static npk_status take_numbers(cursor *c, uint64_t count, npk_gguf_value *value)
{
    size_t size = npk_gguf_item_size(value->kind);
    NPK_TRY(expect(c, count, size));
    uint8_t *numbers = npk_arena_alloc(c->arena, count, size);
    value->numbers = numbers;
    return numbers ? take(c, numbers, count * size) : npk_no_memory(c->err);
}

static npk_status take_value(cursor *c, bool is_array, int depth, npk_gguf_value *value)
{
    uint32_t kind;
    uint64_t count = 1;
    NPK_TRY(take(c, &kind, sizeof kind));
    if (kind == NPK_GGUF_ARRAY && !is_array)
        return take_value(c, true, depth, value);
    if (kind > NPK_GGUF_F64)
        return npk_refuse(c->err, "%s: key %s has the value type %u; expected 0 to %d", c->path,
                          npk_quoted(c->key).text, kind, NPK_GGUF_F64);
    if (is_array)
        NPK_TRY(take(c, &count, sizeof count));
    *value = (npk_gguf_value){c->key, (npk_gguf_kind)kind, is_array, count, NULL, NULL};
    if (kind != NPK_GGUF_ARRAY)
        return kind == NPK_GGUF_STRING ? take_strings(c, count, value)
                                       : take_numbers(c, count, value);

    if (depth == NPK_GGUF_MAX_NESTING)
        return npk_refuse(c->err, "%s: key %s nests arrays too deeply; the limit is %d", c->path,
                          npk_quoted(c->key).text, NPK_GGUF_MAX_NESTING);
    NPK_TRY(spend(c, &c->budget->keys, count, NPK_GGUF_MAX_KEYS, "keys and nested arrays"));
    for (size_t i = 0; i < count; i++) {
        npk_gguf_value dropped;
        NPK_TRY(take_value(c, true, depth + 1, &dropped));
    }
    return NPK_OK;
}

static npk_status take_key(cursor *c, npk_gguf *part)
{
    npk_gguf_value *value = npk_arena_alloc(c->arena, 1, sizeof *value);
    NPK_TRY(npk_list_push(&part->values, c->arena, value, c->err));
    NPK_TRY(take_name(c, "key", &c->key));
    if (npk_gguf_find(part, c->key))
        return npk_refuse(c->err, "%s: key %s is given twice", c->path, npk_quoted(c->key).text);
    NPK_TRY(take_value(c, false, 1, value));
    c->key = NULL;
    return npk_index_put(&part->values_by_key, c->arena, value->key, value, c->err);
}

static npk_status take_tensor(cursor *c, npk_gguf_tensor *tensor)
{
    NPK_TRY(take_name(c, "tensor name", &tensor->name));
    NPK_TRY(take(c, &tensor->rank, sizeof tensor->rank));
    if (tensor->rank > NPK_GGUF_MAX_RANK)
        return npk_refuse(c->err, "%s: tensor %s has %u dimensions; the limit is %d", c->path,
                          npk_quoted(tensor->name).text, tensor->rank, NPK_GGUF_MAX_RANK);
    NPK_TRY(take(c, tensor->dims, tensor->rank * sizeof *tensor->dims));
    NPK_TRY(take(c, &tensor->type_id, sizeof tensor->type_id));
    NPK_TRY(take(c, &tensor->offset, sizeof tensor->offset));
    tensor->file = c->file;

    /* With these bounds no later sum or product can wrap. */
    const uint64_t largest = UINT64_C(1) << 52;
    bool possible = tensor->offset <= largest;
    tensor->weights = 1;
    for (uint32_t i = 0; i < NPK_GGUF_MAX_RANK; i++) {
        if (i >= tensor->rank)
            tensor->dims[i] = 1;
        possible = possible && tensor->dims[i] <= largest &&
                   npk_mul(tensor->weights, tensor->dims[i], &tensor->weights);
    }
    if (!possible || tensor->weights > largest)
        return npk_refuse(c->err, "%s: tensor %s has an impossibly large shape or offset", c->path,
                          npk_quoted(tensor->name).text);
    return NPK_OK;
}

static npk_status take_version(cursor *c, uint32_t *version)
{
    char magic[4] = {0};
    if (npk_file_size(c->file) >= sizeof magic)
        NPK_TRY(take(c, magic, sizeof magic));
    if (memcmp(magic, "GGUF", sizeof magic) != 0)
        return npk_refuse_foreign(c->file, "a GGUF", c->err);
    NPK_TRY(take(c, version, sizeof *version));
    if (*version && !(*version & 0xFFFF))
        return npk_refuse(c->err,
                          "%s is a big-endian GGUF; expected little-endian. Download that, or use "
                          "llama.cpp's gguf-convert-endian",
                          c->path);
    if (*version != 2 && *version != 3)
        return npk_refuse(c->err, "%s is a GGUF of version %u; expected version 2 or 3%s", c->path,
                          *version, *version == 1 ? ". Download a newer conversion" : "");
    return NPK_OK;
}

/* Reads the alignment, and makes the offsets count from the start of the file. */
static npk_status place_tensors(const cursor *c, npk_gguf *part)
{
    const npk_gguf_value *stated = npk_gguf_find(part, "general.alignment");
    int64_t alignment = stated ? npk_gguf_get_int(part, stated->key, 0) : DEFAULT_ALIGNMENT;
    if (alignment < 1 || alignment > NPK_GGUF_MAX_ALIGNMENT || alignment & (alignment - 1))
        return npk_refuse(c->err,
                          "%s: general.alignment is %" PRId64 "; expected a power of two up to %d",
                          c->path, alignment, NPK_GGUF_MAX_ALIGNMENT);
    part->alignment = (uint32_t)alignment;
    for (size_t i = 0; i < part->tensor_count; i++) {
        npk_gguf_tensor *tensor = &part->tensors[i];
        if (tensor->offset % part->alignment)
            return npk_refuse(c->err,
                              "%s: tensor %s has the offset %" PRIu64 "; expected a multiple of "
                              "the alignment, %u",
                              c->path, npk_quoted(tensor->name).text, tensor->offset,
                              part->alignment);
        tensor->offset += NPK_ROUND_UP(c->at, part->alignment);
    }
    return NPK_OK;
}

npk_status npk_gguf_read_part(npk_arena *arena, const char *path, npk_gguf_budget *budget,
                              npk_gguf *part, npk_error *err)
{
    npk_file *file;
    NPK_TRY(npk_file_open_in(arena, path, &file, err));
    *part = (npk_gguf){.path = npk_file_path(file)};
    NPK_TRY(npk_list_push(&part->files, arena, file, err));
    cursor c = {.arena = arena, .budget = budget, .err = err, .file = file, .path = path};

    uint64_t tensors, keys;
    NPK_TRY(take_version(&c, &part->version));
    NPK_TRY(take(&c, &tensors, sizeof tensors));
    NPK_TRY(take(&c, &keys, sizeof keys));
    NPK_TRY(spend(&c, &budget->tensors, tensors, NPK_MAX_TENSORS, "tensors"));
    NPK_TRY(spend(&c, &budget->keys, keys, NPK_GGUF_MAX_KEYS, "keys"));
    for (size_t i = 0; i < keys; i++)
        NPK_TRY(take_key(&c, part));

    NPK_TRY(expect(&c, tensors, SMALLEST_TENSOR_ENTRY));
    part->tensors = npk_arena_alloc(arena, tensors, sizeof *part->tensors);
    if (!part->tensors)
        return npk_no_memory(err);
    part->tensor_count = tensors;
    for (size_t i = 0; i < tensors; i++)
        NPK_TRY(take_tensor(&c, &part->tensors[i]));
    budget->header_bytes += c.at;
    return place_tensors(&c, part);
}
