/* Two ways to hold memory: an arena for what describes a file, a buffer for what flows through. */
#ifndef NPK_BASE_MEMORY_H
#define NPK_BASE_MEMORY_H

#include "base/error.h"

/* Many small things with one lifetime. Starts zeroed; not for use by several threads at once. */
typedef struct {
    struct npk_arena_block *blocks;
    struct npk_arena_cleanup *cleanups;
} npk_arena;

/* All return NULL when memory runs out or the size would wrap. New memory is zeroed. */
void *npk_arena_alloc(npk_arena *arena, size_t count, size_t item_size);
char *npk_arena_copy(npk_arena *arena, const char *text, size_t length);
char *npk_arena_printf(npk_arena *arena, const char *format, ...) NPK_PRINTF(2, 3);

/* Has npk_arena_free call `release(object)`, last registered first. On failure calls it now. */
npk_status npk_arena_own(npk_arena *arena, void (*release)(void *), void *object, npk_error *err);

/* The latest object that `arena` releases with `release`, and that passes `test`; or NULL. */
void *npk_arena_find(const npk_arena *arena, void (*release)(void *),
                     bool (*test)(const void *object, const void *context), const void *context);

void npk_arena_free(npk_arena *arena);

/* Scratch that only grows, aligned to 64 bytes. Starts zeroed. */
typedef struct {
    void *data;
    size_t capacity;
} npk_buffer;

/* Returns at least `size` bytes, or NULL. Growing loses the content. */
void *npk_buffer_reserve(npk_buffer *buffer, size_t size);
void npk_buffer_free(npk_buffer *buffer);

#endif
