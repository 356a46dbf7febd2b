/* The sign table of a model whose weights are folded with a Hadamard transform.
 *
 *     | "HAD1" | u32 count | count x (u32 width, u32 offset) | float32 signs |
 *
 * `offset` counts floats from the first sign. A matrix takes the vector as wide as its rows. */
#ifndef NPK_FORMAT_HAD1_H
#define NPK_FORMAT_HAD1_H

#include "base/memory.h"

#define NPK_HAD1_FILE "hadamard.had1"

enum { NPK_HAD1_MAX_VECTORS = 16, NPK_HAD1_MAX_WIDTH = 1 << 18 };

typedef struct npk_had1 {
    uint32_t count;
    uint32_t widths[NPK_HAD1_MAX_VECTORS];
    const float *signs[NPK_HAD1_MAX_VECTORS]; /* each +1 or -1 */
} npk_had1;

/* These three copy what they keep into `arena`, and refuse any value but +1 and -1. */

/* `values` holds the vectors end to end; NULL makes every sign +1. */
npk_status npk_had1_build(npk_arena *arena, const uint32_t *widths, size_t count,
                          const float *values, size_t value_count, const npk_had1 **table,
                          npk_error *err);
npk_status npk_had1_parse(npk_arena *arena, const void *data, size_t size, const npk_had1 **table,
                          npk_error *err);
npk_status npk_had1_load(npk_arena *arena, const char *path, const npk_had1 **table,
                         npk_error *err);

/* NULL if there is no vector of that width. */
const float *npk_had1_find(const npk_had1 *table, uint32_t width);

/* The file's size, its bytes, and a new, flushed file of them. */
size_t npk_had1_size(const npk_had1 *table);
void npk_had1_serialise(const npk_had1 *table, uint8_t *out);
npk_status npk_had1_save(const npk_had1 *table, const char *path, npk_error *err);

#endif
