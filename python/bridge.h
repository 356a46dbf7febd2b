/* What the Python module calls beside the public API. The two ship together, so this may change. */
#ifndef NPK_PYTHON_BRIDGE_H
#define NPK_PYTHON_BRIDGE_H

#include "npupack/npupack.h"

/* A notice, or else progress. */
typedef struct {
    const char *notice, *stage;
    uint64_t done, total;
} npk_python_event;

typedef struct {
    char **operands; /* "--" and then each one; NULL ends both lists */
    char **flags;    /* a word each: "--name", "--name=value" or "-xvalue" */
    bool (*listen)(const npk_python_event *event); /* false cancels, and is not asked again */
} npk_python_request;

/* Runs one of the program's commands as under --json, but prints nothing and catches no signal.
 * *report is NULL or to be released with npk_report_free, whatever the status. */
NPK_API npk_status npk_python_command(const char *name, const npk_python_request *request,
                                      char **report, npk_error *err);

/* npk_model_open, with its options given as flags. */
NPK_API npk_status npk_python_model_open(const npk_python_request *request, npk_model **model,
                                         npk_error *err);

/* The size of a t2 matrix; refuses one that is not whole tiles. */
NPK_API npk_status npk_python_t2_size(size_t k, size_t n, size_t *size, npk_error *err);

/* Lays out codes[n][k] and fp16 scales[n][k / 128] as t2, for a shape that has a size. */
NPK_API npk_status npk_python_t2(const int8_t *codes, const uint16_t *scales, size_t k, size_t n,
                                 uint8_t *tiles, npk_error *err);

#endif
