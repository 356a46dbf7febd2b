/* The inputs of `convert` that are read as floats, and their way into t2. */
#ifndef NPK_COMMAND_CONVERT_NUMBERS_H
#define NPK_COMMAND_CONVERT_NUMBERS_H

#include <stdatomic.h>

#include "format/bare/array.h"
#include "model/tensor.h"

/* A bare file as a store: an array, or bands of q4_1 chunks. Set `array`, and the store's shape. */
typedef struct {
    npk_store store;
    npk_array array;
    atomic_bool *narrowed; /* set once an item has been rounded to a float */
} npk_bare_store;

extern const npk_store_ops npk_array_store_ops, npk_q4_1_store_ops;

/* Rows from `first` on as a padded t2 band. Refuses a group of 128 with two magnitudes, and unless
 * `round_scale` one that is no fp16. */
npk_status npk_floats_to_t2(const float *rows, uint32_t first, uint32_t count, uint32_t cols,
                            bool round_scale, uint8_t *t2, npk_loss *loss, npk_error *err);

#endif
