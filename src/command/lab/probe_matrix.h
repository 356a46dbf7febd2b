/* Test matrices in each format, made a band at a time. */
#ifndef NPK_COMMAND_LAB_PROBE_MATRIX_H
#define NPK_COMMAND_LAB_PROBE_MATRIX_H

#include "codec/chunks.h"
#include "codec/image.h"

/* A format of the lab's commands. `layout` is NULL for t2, and `kind` for all but q4_1. */
typedef struct {
    const char *name;
    const npk_layout *layout;
    const npk_chunk_kind *kind;
} npk_lab_format;

#define NPK_LAB_FORMATS "t2 t2s2 t2s1 pb16i q4_1"

npk_status npk_lab_format_named(const char *name, npk_lab_format *format, npk_error *err);
uint64_t npk_lab_bytes(npk_lab_format format, uint32_t rows, uint32_t cols);

/* Codes of equal odds under scales of either sign from 2^-7 to 2^-4, which every image holds.
 * `cols` is whole tiles. */
void npk_probe_random_band(uint64_t seed, uint32_t band, uint32_t cols, uint8_t *t2);

/* Every code is `code` and every scale 1, which an image stores as the multiplier 1024. */
void npk_probe_uniform_band(int code, uint32_t cols, uint8_t *t2);

/* q4_1 chunks: codes of equal odds, scales from 2^-7 to 2^-4, and zeros of -4 to -16 scales. */
void npk_probe_random_q4_1(uint64_t seed, uint32_t band, uint32_t cols, uint8_t *chunks);

/* Every code is `code` under the scale 1 and the zero 0. */
void npk_probe_uniform_q4_1(int code, uint32_t cols, uint8_t *chunks);

/* As npk_image_locate; `scale_offset` is of the bf16 scale, whose zero lies 512 bytes on. */
npk_position npk_q4_1_locate(uint32_t cols, uint32_t n, uint32_t k);

#endif
