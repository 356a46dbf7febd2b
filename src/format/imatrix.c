#include "format/imatrix.h"

#include <math.h>
#include <string.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "base/files.h"
#include "format/gguf.h"
#include "format/limits.h"

enum { WORD = 4, MAX_NAME = 1024 };

static npk_status add(npk_arena *arena, npk_index *entries, const char *name, size_t length,
                      npk_imatrix_entry entry, npk_error *err)
{
    npk_imatrix_entry *kept = npk_arena_alloc(arena, 1, sizeof *kept);
    if (!kept || !(entry.name = npk_arena_copy(arena, name, length)))
        return npk_no_memory(err);
    *kept = entry;
    return npk_index_put(entries, arena, entry.name, kept, err);
}

static npk_status not_one(const char *path, npk_error *err)
{
    return npk_refuse(err, "%s is not a whole importance file; llama-imatrix makes one", path);
}

static npk_status open_gguf(npk_arena *arena, const char *path, npk_index *entries, npk_error *err)
{
    static const char suffix[] = ".in_sum2";
    npk_gguf *gguf;
    NPK_TRY(npk_gguf_open(arena, path, NPK_GGUF_ANY_GROUP, &gguf, err));
    for (const npk_gguf_tensor *t = gguf->tensors; t < gguf->tensors + gguf->tensor_count; t++)
        if (npk_ends_with(t->name, suffix) && npk_equal(t->type_name, "F32"))
            NPK_TRY(add(arena, entries, t->name, strlen(t->name) - strlen(suffix),
                        (npk_imatrix_entry){NULL, t->file, t->offset, t->weights}, err));
    return entries->count ? NPK_OK : not_one(path, err);
}

npk_status npk_imatrix_open(npk_arena *arena, const char *path, npk_index *entries, npk_error *err)
{
    npk_file *file;
    char bytes[MAX_NAME + 2 * WORD];
    NPK_TRY(npk_file_open_in(arena, path, &file, err));
    uint64_t size = npk_file_size(file), at = WORD;
    if (size < WORD)
        return not_one(path, err);
    NPK_TRY(npk_file_read(file, 0, bytes, WORD, err));
    if (memcmp(bytes, "GGUF", WORD) == 0)
        return open_gguf(arena, path, entries, err);
    uint32_t left = npk_load_u32(bytes);
    if (!left || left > NPK_MAX_TENSORS)
        return not_one(path, err);
    for (; left; left--) {
        if (!npk_fits(at, WORD, size))
            return not_one(path, err);
        NPK_TRY(npk_file_read(file, at, bytes, WORD, err));
        size_t length = npk_load_u32(bytes);
        if (length > MAX_NAME || !npk_fits(at + WORD, length + 2 * WORD, size))
            return not_one(path, err);
        NPK_TRY(npk_file_read(file, at + WORD, bytes, length + 2 * WORD, err));
        npk_imatrix_entry entry = {NULL, file, at + length + 3 * WORD,
                                   npk_load_u32(bytes + length + WORD)};
        if (!npk_fits(entry.offset, entry.count * WORD, size))
            return not_one(path, err);
        NPK_TRY(add(arena, entries, bytes, length, entry, err));
        at = entry.offset + entry.count * WORD;
    }
    return NPK_OK;
}

npk_status npk_imatrix_read(const npk_imatrix_entry *entry, uint64_t first, size_t count, float *to,
                            npk_error *err)
{
    NPK_TRY(npk_file_read(entry->file, entry->offset + first * WORD, to, count * WORD, err));
    for (size_t i = 0; i < count; i++)
        if (!isfinite(to[i]) || to[i] < 0)
            return npk_refuse(err, "%s: %s holds %g, which is no sum of squares",
                              npk_file_path(entry->file), entry->name, (double)to[i]);
    return NPK_OK;
}
