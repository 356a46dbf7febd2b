/* Test matrices, made a t2 band at a time. */
#ifndef NPK_COMMAND_LAB_PROBE_MATRIX_H
#define NPK_COMMAND_LAB_PROBE_MATRIX_H

#include "codec/t2.h"

/* Codes of equal odds under scales of either sign from 2^-7 to 2^-4, which every image holds.
 * `cols` is whole tiles. */
void npk_probe_random_band(uint64_t seed, uint32_t band, uint32_t cols, uint8_t *t2);

/* Every code is `code` and every scale 1, which an image stores as the multiplier 1024. */
void npk_probe_uniform_band(int code, uint32_t cols, uint8_t *t2);

#endif
