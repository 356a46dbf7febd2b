/* How a marked (1.9) .fconst block is ordered against that of its plain (1.8) twin.
 *
 * From `prefix` on, `n_tiles` pieces of `tile` bytes are rotated by `rot` pieces. A row is a
 * measurement of a pair of packs, since a wrong one leaves the file looking intact. */
#ifndef NPK_FORMAT_FCONST_ORDER_H
#define NPK_FORMAT_FCONST_ORDER_H

#include "base/collections.h"

typedef struct {
    uint64_t hidden, heads, layers; /* the key */
    uint64_t prefix, n_tiles, rot, tile;
    const char *origin; /* the model it was measured on, or "<file>, line <n>" */
} npk_fconst_order;

/* Rows with the same prefix, shift and span are the same permutation. */
static inline uint64_t npk_fconst_shift(const npk_fconst_order *order)
{
    return order->rot * order->tile;
}

static inline uint64_t npk_fconst_span(const npk_fconst_order *order)
{
    return order->n_tiles * order->tile;
}

/* Appends the rows of `text` to `rows`. A line is "hidden heads layers prefix n_tiles rot tile",
 * and '#' starts a comment. */
npk_status npk_fconst_orders_parse(const char *text, size_t size, const char *origin,
                                   npk_arena *arena, npk_list *rows, npk_error *err);

/* Appends the built-in rows, and then those of the file `path` unless it is NULL. */
npk_status npk_fconst_orders_load(const char *path, npk_arena *arena, npk_list *rows,
                                  npk_error *err);

bool npk_fconst_same_key(const npk_fconst_order *a, const npk_fconst_order *b);

/* The row with the key of `key`, or NULL. Two that differ are refused. */
npk_status npk_fconst_order_find(const npk_list *rows, const npk_fconst_order *key,
                                 const npk_fconst_order **row, npk_error *err);

typedef struct {
    char text[160];
} npk_fconst_line;

/* A row as the file of --rules spells it. */
npk_fconst_line npk_fconst_order_line(const npk_fconst_order *order);

#endif
