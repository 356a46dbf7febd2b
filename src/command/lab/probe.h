/* Inputs and answers for someone who is testing a kernel on a device. */
#ifndef NPK_COMMAND_LAB_PROBE_H
#define NPK_COMMAND_LAB_PROBE_H

#include "base/job.h"
#include "codec/image.h"

typedef enum {
    NPK_PROBE_RANDOM,  /* by the seed */
    NPK_PROBE_UNIFORM, /* `code` everywhere */
    NPK_PROBE_SINGLE   /* `code` at (n, k), and 0 elsewhere */
} npk_probe_pattern;

/* Each of the three parts is optional. */
typedef struct {
    uint32_t rows, cols; /* activations alone need no `rows` */
    uint64_t seed;

    const char *output,
        *format; /* by default the extension's, or else t2s2; an image gets its .ref */
    npk_probe_pattern pattern;
    int code;

    const char *activations; /* [m][cols], by the extension; or else int8, and bf16 for q4_1 */
    uint32_t m;
    const char *activation_pattern; /* "random" (or NULL), "ones", "lowest" or "index" */

    bool locate; /* report where (n, k) lies in each layout */
    uint32_t n, k;
} npk_probe_request;

npk_status npk_probe(npk_job *job, const npk_probe_request *request, npk_json **report,
                     npk_error *err);

#endif
