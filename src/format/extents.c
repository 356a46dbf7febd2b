#include "format/extents.h"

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

npk_status npk_extents_add(npk_list *all, npk_arena *arena, const npk_file *file, size_t count,
                           npk_extents **extents, npk_error *err)
{
    npk_extent *items = npk_arena_alloc(arena, count, sizeof *items);
    *extents = npk_arena_alloc(arena, 1, sizeof **extents);
    if (!items || !*extents)
        return npk_no_memory(err);
    **extents = (npk_extents){file, items, count};
    return npk_list_push(all, arena, *extents, err);
}

static int compare_extents(const void *left, const void *right)
{
    const npk_extent *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->size > b->size) - (a->size < b->size);
}

void npk_extents_sort(npk_extents *extents)
{
    qsort(extents->items, extents->count, sizeof *extents->items, compare_extents);
}

npk_status npk_extents_check(const npk_extents *extents, npk_error *err)
{
    const char *path = npk_file_path(extents->file);
    uint64_t present = npk_file_size(extents->file), end = 0;
    const npk_extent *previous = NULL, *first_cut = NULL;
    for (size_t i = 0; i < extents->count; i++) {
        const npk_extent *extent = &extents->items[i];
        if (!extent->size)
            continue;
        if (previous && extent->offset < end)
            return npk_refuse(err,
                              "%s: tensor %s starts at byte %" PRIu64 ", inside tensor %s, which "
                              "ends at byte %" PRIu64 "; the header is damaged",
                              path, npk_quoted(extent->name).text, extent->offset,
                              npk_quoted(previous->name).text, end);
        previous = extent;
        end = extent->offset + extent->size;
        if (!first_cut && end > present)
            first_cut = extent;
    }
    if (!first_cut)
        return NPK_OK;
    return npk_refuse(err,
                      "%s is truncated: expected %" PRIu64 " bytes, found %" PRIu64 "; the first "
                      "tensor affected is %s. Download it again",
                      path, end, present, npk_quoted(first_cut->name).text);
}

/* Counts the zeros that end `extent`, giving up soon after LONGEST_PADDING. */
static npk_status count_final_zeros(const npk_file *file, const npk_extent *extent, uint64_t *zeros,
                                    npk_error *err)
{
    uint8_t bytes[SCAN_BYTES];
    for (*zeros = 0; *zeros < extent->size && *zeros <= LONGEST_PADDING;) {
        uint64_t left = extent->size - *zeros;
        size_t step = NPK_MIN(left, sizeof bytes), kept = step;
        NPK_TRY(npk_file_read(file, extent->offset + left - step, bytes, step, err));
        while (kept && !bytes[kept - 1])
            kept--;
        *zeros += step - kept;
        if (kept)
            break;
    }
    return NPK_OK;
}

/* A bias or a norm may well be zero, and a matrix may end in some whole rows of zeros. A download
 * stops where it likes. */
static bool are_suspicious(const npk_extent *extent, uint64_t zeros)
{
    if (zeros > LONGEST_PADDING)
        return true;
    if (extent->rows < 2 || extent->size < NPK_MAX(extent->rows, SMALLEST_MATRIX))
        return false;
    if (zeros == extent->size)
        return true;
    uint64_t row = extent->size / extent->rows;
    bool starts_inside_a_row = zeros % row > CHANCE_ZEROS;
    return zeros >= SHORTEST_TAIL && zeros > row &&
           (starts_inside_a_row || zeros > extent->size / 4 * 3);
}

static npk_status check_tail(const npk_extents *extents, npk_error *err)
{
    const npk_extent *first = NULL;
    uint64_t total = 0;
    bool suspicious = false;
    for (size_t i = extents->count; i-- > 0 && total <= LONGEST_PADDING;) {
        const npk_extent *extent = &extents->items[i];
        uint64_t zeros;
        NPK_TRY(count_final_zeros(extents->file, extent, &zeros, err));
        suspicious |= are_suspicious(extent, zeros);
        total += zeros;
        if (zeros > CHANCE_ZEROS)
            first = extent;
        if (zeros < extent->size)
            break;
    }
    if (!suspicious || !first)
        return NPK_OK;
    bool gave_up = total > LONGEST_PADDING;
    return npk_refuse(err,
                      "%s has its full length, but the last %" PRIu64 " bytes%s are zeros, from "
                      "tensor %s%s on. It looks like an unfinished download; download it again",
                      npk_file_path(extents->file), total, gave_up ? " or more" : "",
                      npk_quoted(first->name).text, gave_up ? " or an earlier one" : "");
}

npk_status npk_extents_check_tails(const npk_list *all, npk_error *err)
{
    for (size_t i = 0; i < all->count; i++)
        NPK_TRY(check_tail(all->items[i], err));
    return NPK_OK;
}
