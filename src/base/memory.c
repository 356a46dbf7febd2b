#include "base/memory.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/os.h"

enum { BLOCK_BYTES = 64 << 10, ARENA_ALIGNMENT = 16, CACHE_LINE = 64 };

struct npk_arena_block {
    struct npk_arena_block *next;
    size_t used, capacity;
    _Alignas(ARENA_ALIGNMENT) unsigned char data[];
};

struct npk_arena_cleanup {
    struct npk_arena_cleanup *next;
    void (*release)(void *);
    void *object;
};

void *npk_arena_alloc(npk_arena *arena, size_t count, size_t item_size)
{
    uint64_t size;
    if (!npk_mul(count, item_size, &size) || size > SIZE_MAX / 2)
        return NULL;
    size = NPK_ROUND_UP(size, ARENA_ALIGNMENT);

    struct npk_arena_block *block = arena->blocks;
    if (!block || size > block->capacity - block->used) {
        /* A large object gets a block of its own, behind the one that is still filling. */
        bool large = block && size > BLOCK_BYTES / 4;
        struct npk_arena_block **link = large ? &block->next : &arena->blocks;
        size_t capacity = large ? size : NPK_MAX(size, BLOCK_BYTES);
        block = calloc(1, sizeof *block + capacity);
        if (!block)
            return NULL;
        block->capacity = capacity;
        block->next = *link;
        *link = block;
    }
    block->used += size;
    return block->data + block->used - size;
}

char *npk_arena_copy(npk_arena *arena, const char *text, size_t length)
{
    char *copy = npk_arena_alloc(arena, length + 1, 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

char *npk_arena_printf(npk_arena *arena, const char *format, ...)
{
    char usual[256];
    va_list args;
    va_start(args, format);
    int length = npk_os_format(usual, sizeof usual, format, args);
    va_end(args);
    if (length >= 0 && (size_t)length < sizeof usual)
        return npk_arena_copy(arena, usual, (size_t)length);
    char *text = length < 0 ? NULL : npk_arena_alloc(arena, (size_t)length + 1, 1);
    if (text) {
        va_start(args, format);
        npk_os_format(text, (size_t)length + 1, format, args);
        va_end(args);
    }
    return text;
}

npk_status npk_arena_own(npk_arena *arena, void (*release)(void *), void *object, npk_error *err)
{
    struct npk_arena_cleanup *cleanup = npk_arena_alloc(arena, 1, sizeof *cleanup);
    if (!cleanup) {
        release(object);
        return npk_no_memory(err);
    }
    *cleanup = (struct npk_arena_cleanup){arena->cleanups, release, object};
    arena->cleanups = cleanup;
    return NPK_OK;
}

void *npk_arena_find(const npk_arena *arena, void (*release)(void *),
                     bool (*test)(const void *object, const void *context), const void *context)
{
    for (struct npk_arena_cleanup *cleanup = arena->cleanups; cleanup; cleanup = cleanup->next)
        if (cleanup->release == release && test(cleanup->object, context))
            return cleanup->object;
    return NULL;
}

void npk_arena_free(npk_arena *arena)
{
    for (struct npk_arena_cleanup *cleanup = arena->cleanups; cleanup; cleanup = cleanup->next)
        cleanup->release(cleanup->object);
    for (struct npk_arena_block *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *arena = (npk_arena){0};
}

void *npk_buffer_reserve(npk_buffer *buffer, size_t size)
{
    if (buffer->data && size <= buffer->capacity)
        return buffer->data;
    npk_buffer_free(buffer);
    if (size > SIZE_MAX / 2)
        return NULL;
    size_t capacity = (size / CACHE_LINE + 1) * CACHE_LINE;
    buffer->data = npk_os_alloc_aligned(CACHE_LINE, capacity);
    buffer->capacity = buffer->data ? capacity : 0;
    return buffer->data;
}

void npk_buffer_free(npk_buffer *buffer)
{
    npk_os_free_aligned(buffer->data);
    *buffer = (npk_buffer){0};
}
