/* The parts of info's report. */
#ifndef NPK_COMMAND_INFO_PARTS_H
#define NPK_COMMAND_INFO_PARTS_H

#include "source/listing.h"

/* dims.c: puts "dims", "dims_inferred" and "dims_missing" into `report`. */
void npk_put_dims(npk_json *report, const npk_json *stated, const npk_json *config);

/* census.c: puts the counts of the 1bit engine's report into the listing's section. */
npk_status npk_put_census(const npk_listing *listing, npk_error *err);

/* tables.c: puts "weights", "bits_per_weight", "bytes_by_role" and "groups" into `report`, and
 * with options.list_tensors "tensors". */
npk_status npk_put_tables(npk_json *report, const npk_listing *listing, npk_error *err);

/* Sums by name, kept in the order in which the names came. Starts zeroed. */
typedef struct {
    npk_list sums;
    npk_index by_name;
} npk_tally;

/* Copies `name`. A tensor without bytes may claim any number of rows, so sums saturate. */
npk_status npk_tally_add(npk_tally *tally, npk_arena *arena, const char *name, uint64_t amount,
                         npk_error *err);
npk_json *npk_tally_json(const npk_tally *tally);
uint64_t npk_saturated_sum(uint64_t a, uint64_t b); /* at most INT64_MAX */

#endif
