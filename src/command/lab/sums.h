/* The exact sums that a kernel must return, from files to a file or against a device's. */
#ifndef NPK_COMMAND_LAB_SUMS_H
#define NPK_COMMAND_LAB_SUMS_H

#include "base/job.h"
#include "codec/image.h"

typedef struct {
    const char *weights, *format;
    uint32_t rows, cols;     /* N and K; an image's may be 0 */
    const char *activations; /* int8 [M][K] */
    uint32_t m;              /* or 0, for as many as the file holds */
    const char *output;      /* int64 [M][N]; may be NULL */
    const char *expect;      /* a device's output; may be NULL */
    const char *expect_type; /* as npk_device_check_begin takes it */
} npk_sums_request;

/* A difference from `expect` is no failure: the report's `ok` is false, and `expect` says more. */
npk_status npk_sums(npk_job *job, const npk_sums_request *request, npk_json **report,
                    npk_error *err);

#endif
