/* What a q4_1 kernel approximates: the decoded weights times the activations, summed in double. */
#ifndef NPK_COMMAND_LAB_SUMS_Q4_1_H
#define NPK_COMMAND_LAB_SUMS_Q4_1_H

#include "base/job.h"
#include "command/lab/device_check.h"

/* `rows` and `cols` are whole tiles, x is [count][cols], and each array of `to` is [count][rows].
 * A sum's size is its magnitude, or the root of its terms' squares if that is more, since rounding
 * does not shrink when terms cancel. The other order is q4_1/col. Refuses parameters that are not
 * finite. */
npk_status npk_q4_1_sums(npk_job *job, const uint8_t *chunks, uint32_t rows, uint32_t cols,
                         const float *x, size_t count, npk_right_sums to, npk_error *err);

#endif
