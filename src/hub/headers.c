/* A model on the hub without its weights: files of the true lengths, in which only the headers are
 * real. Every reader takes them as it would the download. */
#include <stdlib.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "base/files.h"
#include "format/gguf.h"
#include "format/limits.h"
#include "hub/repository.h"

/* A GGUF does not say how long its header is, so we ask for a little more until it parses. */
enum {
    FIRST_BYTES = 64 << 10,
    LEAST_STEP = 512 << 10,
    MAX_HEADER = 64 << 20,
    SMALL_TENSOR = 64 << 10
};

typedef struct {
    const npk_hub_file *remote;
    npk_path path;
    npk_file *file;
    uint64_t fetched;
} outline;

static void remove_folder(void *dir)
{
    npk_remove_tree(dir, NULL);
}

static void close_file(void *file)
{
    npk_file_close(file);
}

static npk_status fetch_until(npk_repository *r, outline *o, uint64_t end, npk_error *err)
{
    uint64_t from = o->fetched;
    o->fetched = NPK_MAX(from, NPK_MIN(end, o->remote->size));
    return npk_repository_fetch(r, o->remote, from, o->fetched, o->file, err);
}

static bool lies_in(const npk_gguf_tensor *tensor, const outline *o)
{
    return npk_equal(npk_path_file_name(npk_file_path(tensor->file)),
                     npk_path_file_name(o->path.text));
}

/* Whether the header that `gguf` was read from lies within what was fetched. */
static bool is_fetched(const npk_gguf *gguf, const outline *o)
{
    for (const npk_gguf_tensor *t = gguf->tensors; t < gguf->tensors + gguf->tensor_count; t++)
        if (t->offset <= o->fetched && lies_in(t, o))
            return true;
    return o->fetched == o->remote->size;
}

/* RoPE's factors are tensors, and part of the config. */
static npk_status fetch_rope(npk_repository *r, const npk_gguf *gguf, const outline *o,
                             npk_error *err)
{
    for (const npk_gguf_tensor *t = gguf->tensors; t < gguf->tensors + gguf->tensor_count; t++)
        if (npk_starts_with(t->name, "rope_") && t->size <= SMALL_TENSOR && lies_in(t, o))
            NPK_TRY(
                npk_repository_fetch(r, o->remote, t->offset, t->offset + t->size, o->file, err));
    return NPK_OK;
}

/* One try with what there is. The keys, and so most of the header, are in the first part. */
static npk_status try_gguf(npk_repository *r, outline *parts, size_t count, npk_arena *arena,
                           bool *done, npk_error *err)
{
    npk_gguf *gguf;
    npk_status status = npk_gguf_open(arena, parts->path.text, NPK_GGUF_ANY_GROUP, &gguf, err);
    if (status != NPK_ERR_INPUT)
        NPK_TRY(status);
    *done = status == NPK_OK;
    for (size_t i = 0; *done && i < count; i++)
        *done = is_fetched(gguf, &parts[i]);
    for (size_t i = 0; i < count; i++) {
        uint64_t step = i ? parts[i].fetched / 8 : NPK_MAX(parts[i].fetched / 8, LEAST_STEP);
        NPK_TRY(*done ? fetch_rope(r, gguf, &parts[i], err)
                      : fetch_until(r, &parts[i], parts[i].fetched + step, err));
    }
    return NPK_OK;
}

/* A file that never parses is left for its reader to refuse. */
static npk_status outline_gguf(npk_repository *r, outline *parts, size_t count, npk_error *err)
{
    char magic[4] = "";
    npk_file_read(parts->file, 0, magic, sizeof magic, NULL);
    bool done = memcmp(magic, "GGUF", sizeof magic) != 0;
    for (int rounds = 0; !done && parts->fetched < MAX_HEADER && rounds < 64; rounds++) {
        npk_arena arena = {0};
        npk_status status = try_gguf(r, parts, count, &arena, &done, err);
        npk_arena_free(&arena);
        NPK_TRY(status);
    }
    return NPK_OK;
}

static npk_status outline_file(npk_repository *r, outline *o, const char *dir, npk_error *err)
{
    const char *name = npk_path_file_name(o->remote->name);
    npk_path parent;
    uint8_t length[sizeof(uint64_t)] = {0};
    if (npk_starts_with(name, "pytorch_model") && npk_ends_with(name, ".bin"))
        return npk_refuse(err,
                          "%s has only PyTorch's files, whose list of tensors cannot be fetched "
                          "alone; import it to download them",
                          r->given);
    NPK_TRY(npk_path_join(&o->path, dir, o->remote->name, err));
    NPK_TRY(npk_path_parent(&parent, o->path.text, err));
    NPK_TRY(npk_make_dirs(parent.text, err));
    NPK_TRY(npk_file_create(o->path.text, &o->file, err));
    NPK_TRY(npk_arena_own(&r->arena, close_file, o->file, err));
    npk_file_allow_holes(o->file);
    if (o->remote->size)
        NPK_TRY(npk_file_write(o->file, o->remote->size - 1, length, 1, err));
    if (!npk_hub_is_weights(o->remote)) {
        bool unread = r->job->need == NPK_NEEDS_HEADERS &&
                      npk_matches_any(name, "tokenizer.* vocab.json merges.txt README.md");
        return unread ? NPK_OK : fetch_until(r, o, MAX_HEADER, err);
    }
    NPK_TRY(fetch_until(r, o, FIRST_BYTES, err));
    if (npk_ends_with(name, ".gguf") || o->fetched < sizeof length)
        return NPK_OK;
    NPK_TRY(npk_file_read(o->file, 0, length, sizeof length, err));
    return npk_load_u64(length) > MAX_HEADER
               ? NPK_OK
               : fetch_until(r, o, sizeof length + npk_load_u64(length), err);
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const outline *)left)->remote->name, ((const outline *)right)->remote->name);
}

npk_status npk_repository_outline(npk_repository *r, const npk_list *files, npk_path *dir,
                                  npk_error *err)
{
    const char *temporary = npk_os_env(npk_os.temporary_variable);
    char *own =
        npk_arena_printf(&r->job->arena, "%s/npu-pack-headers-%llx", temporary ? temporary : "/tmp",
                         (unsigned long long)npk_os_unique_number());
    outline *all = npk_arena_alloc(&r->arena, NPK_MIN(files->count, NPK_MAX_FILES), sizeof *all);
    if (!own || !all)
        return npk_no_memory(err);
    if (files->count > NPK_MAX_FILES)
        return npk_refuse(err, "%s has too many shards; the limit is %d", r->given, NPK_MAX_FILES);
    NPK_TRY(npk_os_make_dir(own, err));
    NPK_TRY(npk_arena_own(&r->job->arena, remove_folder, own, err));
    npk_job_begin(r->job, "headers", 0);
    for (size_t i = 0; i < files->count; i++)
        all[i].remote = files->items[i];
    qsort(all, files->count, sizeof *all, by_name);
    for (size_t i = 0; i < files->count; i++)
        NPK_TRY(outline_file(r, &all[i], own, err));
    if (npk_ends_with(all->remote->name, ".gguf"))
        NPK_TRY(outline_gguf(r, all, files->count, err));
    return npk_path_printf(dir, err, "%s", own);
}
