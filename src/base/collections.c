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

static struct npk_index_entry *entry_in(const npk_index *index, uint32_t slot)
{
    return &index->entries[(slot & (index->capacity - 1)) - 1];
}

/* The slot that leads to `name`, or the empty one where it belongs. *tag is what a slot for that
 * name has in its upper bits. */
static uint32_t *probe(const npk_index *index, const char *name, uint32_t *tag)
{
    uint32_t mask = (uint32_t)index->capacity - 1, hash = (uint32_t)npk_hash(name, strlen(name));
    *tag = hash & ~mask;
    for (uint32_t at = hash;; at++) {
        uint32_t *slot = &index->slots[at & mask];
        if (!*slot || ((*slot & ~mask) == *tag && strcmp(entry_in(index, *slot)->name, name) == 0))
            return slot;
    }
}

static void put_entry(npk_index *index, struct npk_index_entry entry)
{
    uint32_t tag, *slot = probe(index, entry.name, &tag);
    if (!*slot)
        *slot = tag | (uint32_t)++index->count;
    *entry_in(index, *slot) = entry;
}

npk_status npk_index_reserve(npk_index *index, npk_arena *arena, size_t count, npk_error *err)
{
    if (count <= index->capacity / 2)
        return NPK_OK;
    if (count > INT32_MAX)
        return npk_no_memory(err);
    npk_index grown = {.capacity = FIRST_CAPACITY};
    while (grown.capacity / 2 < count)
        grown.capacity *= 2;
    grown.slots = npk_arena_alloc(arena, grown.capacity, sizeof *grown.slots);
    grown.entries = npk_arena_alloc(arena, grown.capacity / 2, sizeof *grown.entries);
    if (!grown.slots || !grown.entries)
        return npk_no_memory(err);
    for (size_t i = 0; i < index->count; i++)
        put_entry(&grown, index->entries[i]);
    *index = grown;
    return NPK_OK;
}

npk_status npk_index_put(npk_index *index, npk_arena *arena, const char *name, void *value,
                         npk_error *err)
{
    NPK_TRY(npk_index_reserve(index, arena, index->count + 1, err));
    put_entry(index, (struct npk_index_entry){name, value});
    return NPK_OK;
}

void *npk_index_get(const npk_index *index, const char *name)
{
    uint32_t tag, slot = index->count ? *probe(index, name, &tag) : 0;
    return slot ? entry_in(index, slot)->value : NULL;
}
