/* The sums that a kernel must return, from files to a file or against a device's. */
#ifndef NPK_COMMAND_LAB_SUMS_H
#define NPK_COMMAND_LAB_SUMS_H

#include "base/job.h"
#include "codec/image.h"

/* Of a sum's size, as npk_q4_1_sums gives it. It leaves room for rounding each group to bf16. */
#define NPK_Q4_1_TOLERANCE 0.1

typedef struct {
    const char *weights, *format; /* `format` may be NULL if the extension tells it */
    uint32_t rows, cols;          /* N and K; an image's may be 0 */
    const char *activations;      /* [M][K], by the extension; or else int8, and bf16 for q4_1 */
    uint32_t m;                   /* or 0, for as many as the file holds */
    const char *output;           /* int64 [M][N], or f32 for q4_1; may be NULL */
    const char *expect;           /* a device's output; may be NULL */
    const char *expect_type;      /* as npk_device_check_begin takes it */
    double tolerance;             /* q4_1 only; below 0 for the default */
} npk_sums_request;

/* A difference from `expect` is no failure: the report's `ok` is false, and `expect` says more. */
npk_status npk_sums(npk_job *job, const npk_sums_request *request, npk_json **report,
                    npk_error *err);

#endif
