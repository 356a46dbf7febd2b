#include "base/collections.h"

#include <string.h>

#include "base/checksum.h"

enum { FIRST_CAPACITY = 16 };

struct npk_index_entry {
    const char *name;
    void *value;
};

npk_status npk_list_push(npk_list *list, npk_arena *arena, void *item, npk_error *err)
{
    if (!item)
        return npk_no_memory(err);
    if (list->count == list->capacity) {
        size_t capacity = list->capacity ? 2 * list->capacity : FIRST_CAPACITY;
        void **items = npk_arena_alloc(arena, capacity, sizeof *items);
        if (!items)
            return npk_no_memory(err);
        if (list->count)
            memcpy(items, list->items, list->count * sizeof *items);
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = item;
    return NPK_OK;
}

/* The entry that holds `name`, or the empty one where it belongs. */
static struct npk_index_entry *probe(const npk_index *index, const char *name)
{
    for (size_t at = npk_hash(name, strlen(name));; at++) {
        struct npk_index_entry *entry = &index->entries[at & (index->capacity - 1)];
        if (!entry->name || strcmp(entry->name, name) == 0)
            return entry;
    }
}

npk_status npk_index_reserve(npk_index *index, npk_arena *arena, size_t count, npk_error *err)
{
    if (2 * count <= index->capacity)
        return NPK_OK;
    npk_index grown = {NULL, index->count, FIRST_CAPACITY};
    while (grown.capacity < 2 * count)
        grown.capacity *= 2;
    grown.entries = npk_arena_alloc(arena, grown.capacity, sizeof *grown.entries);
    if (!grown.entries)
        return npk_no_memory(err);
    for (size_t i = 0; i < index->capacity; i++)
        if (index->entries[i].name)
            *probe(&grown, index->entries[i].name) = index->entries[i];
    *index = grown;
    return NPK_OK;
}

npk_status npk_index_put(npk_index *index, npk_arena *arena, const char *name, void *value,
                         npk_error *err)
{
    NPK_TRY(npk_index_reserve(index, arena, index->count + 1, err));
    struct npk_index_entry *entry = probe(index, name);
    index->count += !entry->name;
    *entry = (struct npk_index_entry){name, value};
    return NPK_OK;
}

void *npk_index_get(const npk_index *index, const char *name)
{
    return index->count ? probe(index, name)->value : NULL;
}
