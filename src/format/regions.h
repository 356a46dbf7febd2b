/* Where a file's tensors lie, and the checks on that which every format shares. */
#ifndef NPK_FORMAT_REGIONS_H
#define NPK_FORMAT_REGIONS_H

#include "base/os.h"

typedef struct {
    const char *name;
    uint64_t offset, size; /* their sum does not wrap */
    uint64_t rows;         /* at most 1 for a vector */
    void *tensor;          /* the format's own record */
} npk_region;

typedef struct {
    const npk_file *file;
    npk_region *items;
    size_t count;
} npk_regions;

/* Makes room for `count` regions of `file`, and appends the whole to `all`. */
npk_status npk_regions_add(npk_list *all, npk_arena *arena, const npk_file *file, size_t count,
                           npk_regions **regions, npk_error *err);

/* By offset, as the checks below need them. */
void npk_regions_sort(npk_regions *regions);

/* Refuses tensors that overlap, and a file that ends before they do. */
npk_status npk_regions_check(const npk_regions *regions, npk_error *err);

/* Refuses a file whose last weights are zeros that padding does not explain. `all` is a list of
 * npk_regions. A sound file costs one small read. */
npk_status npk_regions_check_tails(const npk_list *all, npk_error *err);

#endif
