/* Where a file's tensors lie, and the checks on that which every format shares. */
#ifndef NPK_FORMAT_EXTENTS_H
#define NPK_FORMAT_EXTENTS_H

#include "base/os.h"

typedef struct {
    const char *name;
    uint64_t offset, size; /* their sum does not wrap */
    uint64_t rows;         /* at most 1 for a vector */
    void *tensor;          /* the format's own record */
} npk_extent;

typedef struct {
    const npk_file *file;
    npk_extent *items;
    size_t count;
} npk_extents;

/* Makes room for `count` extents of `file`, and appends the whole to `all`. */
npk_status npk_extents_add(npk_list *all, npk_arena *arena, const npk_file *file, size_t count,
                           npk_extents **extents, npk_error *err);

/* By offset, as the checks below need them. */
void npk_extents_sort(npk_extents *extents);

/* Refuses tensors that overlap, and a file that ends before they do. */
npk_status npk_extents_check(const npk_extents *extents, npk_error *err);

/* Refuses a file whose last weights are zeros that padding does not explain. `all` is a list of
 * npk_extents. A sound file costs one small read. */
npk_status npk_extents_check_tails(const npk_list *all, npk_error *err);

#endif
