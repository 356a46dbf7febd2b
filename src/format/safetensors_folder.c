/* Which files of a Hugging Face folder hold the weights. */
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/json_scan.h"
#include "base/notes.h"
#include "format/foreign.h"
#include "format/safetensors.h"

#define INDEX_NAME  "model.safetensors.index.json"
#define SINGLE_NAME "model.safetensors"
#define TORCH_NAME  "pytorch_model.bin"

typedef struct {
    const char *name;
    npk_list tensors; /* the names that the index places here */
} shard;

/* The index's weight_map. It is needed only while the folder is being opened. */
typedef struct {
    const char *single; /* the index is named after it */
    npk_arena arena;
    npk_path path;
    npk_list shards;
    npk_index shards_by_name, shards_by_tensor;
    npk_text key, value;
} weight_map;

static npk_status find_shard(weight_map *map, const char *name, shard **found, npk_error *err)
{
    *found = npk_index_get(&map->shards_by_name, name);
    if (*found)
        return NPK_OK;
    if (!npk_path_stays_inside(name))
        return npk_refuse(err, "%s names the shard %s, which is outside its folder", map->path.text,
                          npk_quoted(name).text);
    if (map->shards.count == NPK_MAX_FILES)
        return npk_refuse(err, "%s: too many shards; the limit is %d", map->path.text,
                          NPK_MAX_FILES);
    *found = npk_arena_alloc(&map->arena, 1, sizeof **found);
    const char *kept = npk_arena_copy(&map->arena, name, strlen(name));
    if (!*found || !kept)
        return npk_no_memory(err);
    (*found)->name = kept;
    NPK_TRY(npk_list_push(&map->shards, &map->arena, *found, err));
    return npk_index_put(&map->shards_by_name, &map->arena, kept, *found, err);
}

static npk_status read_placements(weight_map *map, npk_json_scanner *scanner, npk_error *err)
{
    for (size_t count = 0;; count++) {
        bool more;
        NPK_TRY(npk_json_step(scanner, '{', count == 0, &map->key, &more, err));
        if (!more)
            return NPK_OK;
        NPK_TRY(npk_json_scan_string(scanner, &map->value, err));
        if (count == NPK_MAX_TENSORS)
            return npk_refuse(err, "%s: too many tensors; the limit is %d", map->path.text,
                              NPK_MAX_TENSORS);
        if (map->key.length > NPK_MAX_NAME_BYTES || map->value.length > NPK_MAX_NAME_BYTES)
            return npk_refuse(err, "%s: a name is too long; the limit is %d bytes", map->path.text,
                              NPK_MAX_NAME_BYTES);
        shard *home;
        NPK_TRY(find_shard(map, npk_text_get(&map->value), &home, err));
        char *tensor = npk_arena_copy(&map->arena, npk_text_get(&map->key), map->key.length);
        NPK_TRY(npk_list_push(&home->tensors, &map->arena, tensor, err));
        NPK_TRY(npk_index_put(&map->shards_by_tensor, &map->arena, tensor, home, err));
    }
}

static npk_status scan_index(weight_map *map, npk_json_scanner *scanner, npk_error *err)
{
    for (bool more, first = true;; first = false) {
        NPK_TRY(npk_json_step(scanner, '{', first, &map->key, &more, err));
        if (!more)
            break;
        bool wanted = npk_equal(npk_text_get(&map->key), "weight_map") && !map->shards.count;
        NPK_TRY(wanted ? read_placements(map, scanner, err) : npk_json_skip(scanner, NULL, err));
    }
    if (!map->shards.count)
        return npk_refuse(err, "%s: expected a weight_map with at least one tensor",
                          map->path.text);
    return npk_json_scan_end(scanner, err);
}

static int compare_shards(const void *left, const void *right)
{
    return strcmp((*(const shard *const *)left)->name, (*(const shard *const *)right)->name);
}

static npk_status read_index(weight_map *map, const char *dir, npk_error *err)
{
    char *text;
    size_t size;
    NPK_TRY(npk_path_printf(&map->path, err, "%s/%s.index.json", dir, map->single));
    NPK_TRY(npk_read_text(map->path.text, NPK_MAX_INDEX_BYTES, &text, &size, err));
    npk_json_scanner scanner = npk_json_scan(text, size, map->path.text);
    npk_status status = scan_index(map, &scanner, err);
    free(text);
    if (status == NPK_OK)
        qsort(map->shards.items, map->shards.count, sizeof(void *), compare_shards);
    return status;
}

static npk_status refuse_missing_shards(const weight_map *map, const char *dir, npk_error *err)
{
    npk_notes missing = {0};
    npk_status status = NPK_OK;
    for (size_t i = 0; status == NPK_OK && i < map->shards.count; i++) {
        const shard *wanted = map->shards.items[i];
        npk_path path;
        status = npk_path_join(&path, dir, wanted->name, err);
        npk_entry_kind kind = npk_os_kind(path.text);
        if (kind == NPK_MISSING || kind == NPK_DANGLING)
            npk_notes_add(&missing, wanted->name, "the index lists this shard, but it is %s",
                          kind == NPK_MISSING ? "missing; download it"
                                              : "a link to a file that is gone; download it again");
    }
    if (status == NPK_OK)
        status = npk_notes_refuse(&missing, dir, err);
    npk_notes_free(&missing);
    return status;
}

static npk_status add_named(npk_safetensors *set, npk_arena *arena, const char *name,
                            npk_error *err)
{
    npk_path path;
    NPK_TRY(npk_path_join(&path, set->path, name, err));
    return npk_safetensors_add_file(set, arena, path.text, err);
}

/* Adds a shard, less the tensors that the index places in another. */
static npk_status add_shard(npk_safetensors *set, npk_arena *arena, const weight_map *map,
                            const shard *added, npk_error *err)
{
    size_t kept = set->entries.count;
    NPK_TRY(add_named(set, arena, added->name, err));
    const npk_file *file = set->files.items[set->files.count - 1];
    for (size_t i = 0; i < added->tensors.count; i++) {
        const char *name = added->tensors.items[i];
        const npk_safetensors_entry *entry = npk_safetensors_find(set, name);
        if ((!entry || entry->file != file) && npk_index_get(&map->shards_by_tensor, name) == added)
            return npk_refuse(err,
                              "%s lacks tensor %s, which the index places there. The files may "
                              "be of different revisions; download the folder again",
                              npk_file_path(file), npk_quoted(name).text);
    }
    for (size_t i = kept; i < set->entries.count; i++) {
        npk_safetensors_entry *entry = set->entries.items[i];
        const shard *home = npk_index_get(&map->shards_by_tensor, entry->name);
        if (!home || home == added)
            set->entries.items[kept++] = entry;
    }
    set->entries.count = kept;
    return NPK_OK;
}

/* Points each name at the entry that was kept, which a later shard's copy may have displaced. */
static npk_status index_kept_entries(npk_safetensors *set, npk_arena *arena, npk_error *err)
{
    set->by_name = (npk_index){0};
    for (size_t i = 0; i < set->entries.count; i++) {
        npk_safetensors_entry *entry = set->entries.items[i];
        const npk_safetensors_entry *earlier = npk_safetensors_find(set, entry->name);
        if (earlier)
            return npk_refuse(err, "tensor %s is in both %s and %s, and the index names neither",
                              npk_quoted(entry->name).text, npk_file_path(earlier->file),
                              npk_file_path(entry->file));
        NPK_TRY(npk_index_put(&set->by_name, arena, entry->name, entry, err));
    }
    return NPK_OK;
}

static npk_status add_shards(npk_safetensors *set, npk_arena *arena, weight_map *map,
                             npk_error *err)
{
    NPK_TRY(read_index(map, set->path, err));
    /* Saving a model as one file can leave an older index behind, which transformers ignores. */
    if (npk_dir_has(set->path, map->single) && !npk_index_get(&map->shards_by_name, map->single))
        return add_named(set, arena, map->single, err);
    NPK_TRY(refuse_missing_shards(map, set->path, err));
    for (size_t i = 0; i < map->shards.count; i++)
        NPK_TRY(add_shard(set, arena, map, map->shards.items[i], err));
    return index_kept_entries(set, arena, err);
}

static npk_status add_indexed(npk_safetensors *set, npk_arena *arena, const char *single,
                              npk_error *err)
{
    weight_map map = {.single = single};
    npk_status status = add_shards(set, arena, &map, err);
    npk_text_free(&map.key);
    npk_text_free(&map.value);
    npk_arena_free(&map.arena);
    return status;
}

static npk_status add_only_file(npk_safetensors *set, npk_arena *arena, npk_error *err)
{
    npk_list names = {0};
    const char *only = NULL;
    size_t count = 0;
    NPK_TRY(npk_os_list(set->path, arena, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        if (npk_has_extension(names.items[i], ".safetensors") &&
            !npk_starts_with(names.items[i], "adapter_model.")) {
            only = names.items[i];
            count++;
        }
    }
    if (!only && npk_dir_has(set->path, TORCH_NAME ".index.json"))
        return add_indexed(set, arena, TORCH_NAME, err);
    if (!only && npk_dir_has(set->path, TORCH_NAME))
        return add_named(set, arena, TORCH_NAME, err);
    if (!only)
        return npk_refuse(err, "%s holds no .safetensors file; download the weights", set->path);
    bool is_shard = strstr(only, "-of-") && !strstr(only, "-of-00001.");
    if (count > 1 || is_shard)
        return npk_refuse(err, "%s holds shards, but no " INDEX_NAME " to list them; download it",
                          set->path);
    return add_named(set, arena, only, err);
}

npk_status npk_safetensors_open_folder(npk_arena *arena, const char *dir, npk_safetensors **set,
                                       npk_error *err)
{
    *set = npk_safetensors_new(arena, dir);
    if (!*set)
        return npk_no_memory(err);
    if (npk_dir_has(dir, INDEX_NAME))
        return add_indexed(*set, arena, SINGLE_NAME, err);
    return npk_dir_has(dir, SINGLE_NAME) ? add_named(*set, arena, SINGLE_NAME, err)
                                         : add_only_file(*set, arena, err);
}
