/* Rules: how a marked (1.9) .fconst block is ordered against that of its plain (1.8) twin.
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
} npk_twin_rule;

/* Rows with the same prefix, shift and span are the same permutation. */
static inline uint64_t npk_twin_shift(const npk_twin_rule *rule)
{
    return rule->rot * rule->tile;
}

static inline uint64_t npk_twin_span(const npk_twin_rule *rule)
{
    return rule->n_tiles * rule->tile;
}

/* Appends the rows of `text` to `rows`. A line is "hidden heads layers prefix n_tiles rot tile",
 * and '#' starts a comment. */
npk_status npk_rules_parse(const char *text, size_t size, const char *origin, npk_arena *arena,
                           npk_list *rows, npk_error *err);

/* Appends the built-in rows, and then those of the file `path` unless it is NULL. */
npk_status npk_rules_load(const char *path, npk_arena *arena, npk_list *rows, npk_error *err);

bool npk_rules_same_key(const npk_twin_rule *a, const npk_twin_rule *b);

/* The row with the key of `key`, or NULL. Two that differ are refused. */
npk_status npk_rules_find(const npk_list *rows, const npk_twin_rule *key, const npk_twin_rule **row,
                          npk_error *err);

typedef struct {
    char text[160];
} npk_rule_line;

/* A row as a rules file spells it. */
npk_rule_line npk_rules_line(const npk_twin_rule *rule);

#endif
