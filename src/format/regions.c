#include "format/regions.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "format/foreign.h"

enum {
    SCAN_BYTES = 16 << 10,
    SMALLEST_MATRIX = 256, /* below this many bytes, zeros prove nothing */
    SHORTEST_TAIL = 4096,
    CHANCE_ZEROS = 32,         /* with which a row of real weights may end */
    LONGEST_PADDING = 64 << 20 /* four thousand unused rows of a wide embedding */
};

npk_status npk_regions_add(npk_list *all, npk_arena *arena, const npk_file *file, size_t count,
                           npk_regions **regions, npk_error *err)
{
    npk_region *items = npk_arena_alloc(arena, count, sizeof *items);
    *regions = npk_arena_alloc(arena, 1, sizeof **regions);
    if (!items || !*regions)
        return npk_no_memory(err);
    **regions = (npk_regions){file, items, count};
    return npk_list_push(all, arena, *regions, err);
}

static int compare_regions(const void *left, const void *right)
{
    const npk_region *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->size > b->size) - (a->size < b->size);
}

void npk_regions_sort(npk_regions *regions)
{
    qsort(regions->items, regions->count, sizeof *regions->items, compare_regions);
}

npk_status npk_regions_check(const npk_regions *regions, npk_error *err)
{
    const char *path = npk_file_path(regions->file);
    uint64_t present = npk_file_size(regions->file), end = 0;
    const npk_region *previous = NULL, *first_cut = NULL;
    for (size_t i = 0; i < regions->count; i++) {
        const npk_region *region = &regions->items[i];
        if (!region->size)
            continue;
        if (previous && region->offset < end)
            return npk_refuse(err,
                              "%s: tensor %s starts at byte %" PRIu64 ", inside tensor %s, which "
                              "ends at byte %" PRIu64 "; the header is damaged",
                              path, npk_quoted(region->name).text, region->offset,
                              npk_quoted(previous->name).text, end);
        previous = region;
        end = region->offset + region->size;
        if (!first_cut && end > present)
            first_cut = region;
    }
    if (!first_cut)
        return NPK_OK;
    return npk_refuse(err,
                      "%s is truncated: expected %" PRIu64 " bytes, found %" PRIu64 "; the first "
                      "tensor affected is %s. Download it again",
                      path, end, present, npk_quoted(first_cut->name).text);
}

/* Counts the zeros that end `region`, giving up soon after LONGEST_PADDING. */
static npk_status count_final_zeros(const npk_file *file, const npk_region *region, uint64_t *zeros,
                                    npk_error *err)
{
    uint8_t bytes[SCAN_BYTES];
    for (*zeros = 0; *zeros < region->size && *zeros <= LONGEST_PADDING;) {
        uint64_t left = region->size - *zeros;
        size_t step = NPK_MIN(left, sizeof bytes), kept = step;
        NPK_TRY(npk_file_read(file, region->offset + left - step, bytes, step, err));
        while (kept && !bytes[kept - 1])
            kept--;
        *zeros += step - kept;
        if (kept)
            break;
    }
    return NPK_OK;
}

/* A bias or a norm may be all zeros, and a matrix may end in whole rows of them. Zeros that start
 * in the middle of a row are the mark of a download that stopped. */
static bool are_suspicious(const npk_region *region, uint64_t zeros)
{
    if (zeros > LONGEST_PADDING)
        return true;
    if (region->rows < 2 || region->size < NPK_MAX(region->rows, SMALLEST_MATRIX))
        return false;
    if (zeros == region->size)
        return true;
    uint64_t row = region->size / region->rows;
    bool starts_inside_a_row = zeros % row > CHANCE_ZEROS;
    return zeros >= SHORTEST_TAIL && zeros > row &&
           (starts_inside_a_row || zeros > region->size / 4 * 3);
}

static npk_status check_tail(const npk_regions *regions, npk_error *err)
{
    const npk_region *first = NULL;
    uint64_t total = 0;
    bool suspicious = false;
    for (size_t i = regions->count; i-- > 0 && total <= LONGEST_PADDING;) {
        const npk_region *region = &regions->items[i];
        uint64_t zeros;
        NPK_TRY(count_final_zeros(regions->file, region, &zeros, err));
        suspicious |= are_suspicious(region, zeros);
        total += zeros;
        if (zeros > CHANCE_ZEROS)
            first = region;
        if (zeros < region->size)
            break;
    }
    if (!suspicious || !first)
        return NPK_OK;
    bool gave_up = total > LONGEST_PADDING;
    return npk_refuse(err,
                      "%s has its full length, but the last %" PRIu64 " bytes%s are zeros, from "
                      "tensor %s%s on. It looks like an unfinished download; download it again",
                      npk_file_path(regions->file), total, gave_up ? " or more" : "",
                      npk_quoted(first->name).text, gave_up ? " or an earlier one" : "");
}

npk_status npk_regions_check_tails(const npk_list *all, npk_error *err)
{
    for (size_t i = 0; i < all->count; i++)
        NPK_TRY(check_tail(all->items[i], err));
    return NPK_OK;
}
