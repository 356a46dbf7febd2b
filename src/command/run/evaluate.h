/* What packing cost: a directory and its source, run on the same tokens. */
#ifndef NPK_COMMAND_RUN_EVALUATE_H
#define NPK_COMMAND_RUN_EVALUATE_H

#include "text/language.h"

enum { NPK_EVAL_WINDOW = 2048 };

typedef struct {
    const char *source;
    npk_passage passage; /* all zero for the built-in text */
    uint32_t window;     /* tokens, after which both start afresh; 0 for NPK_EVAL_WINDOW */
    bool in_float, by_layer;
    double max_kl; /* negative for no limit */
} npk_evaluation;

/* The caller frees *report. With a limit, the status is NPK_ERR_CHECK, and there is a report, if
 * the divergence is above it or the two tokenizers disagree. */
npk_status npk_evaluate(npk_job *job, const char *path, const npk_evaluation *request,
                        npk_json **report, npk_error *err);

#endif
