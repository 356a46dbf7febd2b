/* One matrix from one format to another. */
#ifndef NPUPACK_CONVERT_H
#define NPUPACK_CONVERT_H

#include "npupack/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Start from NPK_CONVERSION_INIT; later releases only append fields.
 *
 * "f32", "q4_1", "t2", "pb16i", "t2s1" and "t2s2" are read and written; "f16", "bf16", "ptq1_0",
 * "pq2_0", "q2_0", "q2_0_g128", "q1_0", "tq1_0", "tq2_0" and "i2_s" are only read. A .npy file of
 * any dtype is read as "f32", and "f32" is written as one if `output` ends so. An extension of
 * `output` that contradicts `to` is wrong usage. An image's side table is its path with the
 * extension changed to ".ref". */
typedef struct {
    size_t size; /* sizeof(npk_conversion) as the caller was compiled */
    const char *input, *output;
    const char *from, *to; /* either may be NULL where the file or its extension tells */
    const char *tensor;    /* NULL, or its name if `input` is a model */
    uint32_t k, n;         /* the length of a row, and the rows; 0 where the input tells */
} npk_conversion;

/* clang-format off */
#define NPK_CONVERSION_INIT {sizeof(npk_conversion), NULL, NULL, NULL, NULL, NULL, 0, 0}
/* clang-format on */

/* Rows stay in the input's order. Of the options it heeds force, pad, clamp, round_scale and
 * q2_0_group. Unless `report` is NULL, *report gets JSON text to release with npk_report_free,
 * or NULL on failure. */
NPK_API npk_status npk_convert(const npk_conversion *conversion, const npk_options *options,
                               char **report, npk_error *err);

#ifdef __cplusplus
}
#endif

#endif
