/* Arithmetic on sizes, including those read from files. */
#ifndef NPK_BASE_CHECKED_H
#define NPK_BASE_CHECKED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NPK_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Each argument is evaluated twice. */
#define NPK_MIN(a, b)             ((a) < (b) ? (a) : (b))
#define NPK_MAX(a, b)             ((a) > (b) ? (a) : (b))
#define NPK_DIV_UP(value, unit)   ((value) / (unit) + ((value) % (unit) != 0))
#define NPK_ROUND_UP(value, unit) (NPK_DIV_UP(value, unit) * (unit))

/* Both return false when the result would wrap. */
static inline bool npk_add(uint64_t a, uint64_t b, uint64_t *sum)
{
    return !__builtin_add_overflow(a, b, sum);
}

static inline bool npk_mul(uint64_t a, uint64_t b, uint64_t *product)
{
    return !__builtin_mul_overflow(a, b, product);
}

/* Whether [offset, offset + size) lies within [0, limit). */
static inline bool npk_fits(uint64_t offset, uint64_t size, uint64_t limit)
{
    return offset <= limit && size <= limit - offset;
}

#endif
