/* A list and an index by name, both living in an arena. Both start zeroed. */
#ifndef NPK_BASE_COLLECTIONS_H
#define NPK_BASE_COLLECTIONS_H

#include "base/memory.h"

typedef struct {
    void **items;
    size_t count, capacity;
} npk_list;

/* Fails for want of memory if `item` is NULL, so the result of an allocation can be passed
 * unchecked. */
npk_status npk_list_push(npk_list *list, npk_arena *arena, void *item, npk_error *err);

/* A slot is 0, or has an entry's number from 1 in its low bits and part of its hash in the rest.
 * So a vocabulary's slots fit a cache, and other names are passed without being read. */
typedef struct {
    uint32_t *slots;
    struct npk_index_entry *entries;
    size_t count, capacity; /* of entries, and of slots */
} npk_index;

/* Adds or replaces. `name` is borrowed. */
npk_status npk_index_put(npk_index *index, npk_arena *arena, const char *name, void *value,
                         npk_error *err);
/* Makes room for `count` names in all, which spares a large index its growing. */
npk_status npk_index_reserve(npk_index *index, npk_arena *arena, size_t count, npk_error *err);
void *npk_index_get(const npk_index *index, const char *name);

#endif
