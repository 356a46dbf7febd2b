/* What packing cost: a directory and its source, run on the same tokens. */
#ifndef NPK_COMMAND_RUN_EVALUATE_H
#define NPK_COMMAND_RUN_EVALUATE_H

#include "base/job.h"
#include "npupack/run.h"

/* The caller frees *report. With a limit, the status is NPK_ERR_CHECK, and there is a report, if
 * the divergence is above it or the two tokenizers disagree. */
npk_status npk_evaluate_model(npk_job *job, const npk_evaluate_request *request, npk_json **report,
                              npk_error *err);

#endif
