#include "base/pieces.h"

#include <stdlib.h>

#include "base/checked.h"

/* Large enough to hide a system call, and small enough to stay in a core's second-level cache. */
enum { ITEM_BYTES = 256 << 10 };

npk_status npk_pieces_push(npk_pieces *all, npk_piece piece, npk_error *err)
{
    if (all->count == all->capacity) {
        size_t capacity = 2 * all->capacity + 1024;
        npk_piece *grown = realloc(all->pieces, capacity * sizeof *grown);
        if (!grown)
            return npk_no_memory(err);
        all->pieces = grown;
        all->capacity = capacity;
    }
    all->pieces[all->count++] = piece;
    return NPK_OK;
}

npk_status npk_pieces_add(npk_pieces *all, size_t owner, uint64_t units, size_t unit_bytes,
                          npk_error *err)
{
    if (units > UINT32_MAX)
        return npk_refuse(err, "a tensor has over 2^32 pieces");
    /* An even count, since a Ryzen AI pack keeps two bands in one unit. */
    size_t step = ITEM_BYTES / 2 / unit_bytes * 2;
    step = NPK_MAX(step, 2);
    for (uint64_t first = 0; first < units; first += step) {
        npk_piece piece = {(uint32_t)owner, (uint32_t)first,
                           (uint32_t)NPK_MIN(step, units - first)};
        NPK_TRY(npk_pieces_push(all, piece, err));
    }
    return NPK_OK;
}
