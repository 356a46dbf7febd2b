/* Cuts a list of tensors into work items, so that one parallel loop covers them all. */
#ifndef NPK_BASE_PIECES_H
#define NPK_BASE_PIECES_H

#include "base/memory.h"

typedef struct {
    uint32_t owner;        /* the tensor's index */
    uint32_t first, count; /* of its units: bands, or checksum pieces */
} npk_piece;

/* Starts zeroed; free `pieces`. */
typedef struct {
    npk_piece *pieces;
    size_t count, capacity;
} npk_pieces;

npk_status npk_pieces_push(npk_pieces *all, npk_piece piece, npk_error *err);

/* Appends items for `units` units of `unit_bytes` each. */
npk_status npk_pieces_add(npk_pieces *all, size_t owner, uint64_t units, size_t unit_bytes,
                          npk_error *err);

#endif
