/* One group of a band: trying grids on it, with feedback from column to column. */
#ifndef NPK_QUANTISE_WALK_H
#define NPK_QUANTISE_WALK_H

#include "codec/chunk_tile.h"
#include "quantise/guide.h"

typedef struct {
    const npk_chunk_kind *kind;
    const npk_guide *guide;
    size_t first;         /* of the group's columns, in the guide's order */
    const float *weights; /* [cols][NPK_CHUNK_ROWS], in the source's order */
    float
        *errors; /* [NPK_GROUP][NPK_CHUNK_ROWS]: gives what earlier groups ask of it, and gets d */
    npk_chunk_tile *tile; /* that holds the group. For q4_k, its factors are set. */
    npk_row_loss *loss;
} npk_walk;

void npk_walk_group_avx2(const npk_walk *walk);
void npk_walk_group_avx512(const npk_walk *walk);

#endif
