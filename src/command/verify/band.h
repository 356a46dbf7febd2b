/* Compares one band of a container's tensor with its source. */
#ifndef NPK_COMMAND_VERIFY_BAND_H
#define NPK_COMMAND_VERIFY_BAND_H

#include "q4nx/container.h"

/* A part of a slot beside the source's tensor, which it holds from the slot's first_row on. */
typedef struct {
    const npk_slot *slot;
    uint32_t part, rows;
    const npk_tensor *want;
    const npk_tensor *want_bias; /* of fused experts, whose chunks hold it too; or NULL */
} npk_pairing;

/* Start from zero; sums over bands are made by npk_difference_add. */
typedef struct {
    npk_loss loss;

    /* Where the source determines the stored value, up to rounding to bf16: how many such weights
     * or groups there are, how many of them are off, and where the first is. */
    uint64_t determined, off;
    uint32_t off_row, off_col;
    uint64_t biases_off;
    uint64_t digest; /* of the source's rows */

    /* The row with the most squared error beyond a quarter of its own squared norm. */
    double excess;
    uint32_t worst_row;
} npk_difference;

void npk_difference_add(npk_difference *sum, const npk_difference *later);

typedef struct {
    npk_reader reader;
    npk_buffer got, want, got_groups, want_groups;
} npk_comparer;

void npk_comparer_free(npk_comparer *comparer);

npk_status npk_compare_band(npk_comparer *comparer, const npk_pairing *pairing, uint32_t band,
                            npk_difference *sum, npk_error *err);

#endif
