/* Continues a prompt. */
#ifndef NPK_COMMAND_RUN_GENERATE_H
#define NPK_COMMAND_RUN_GENERATE_H

#include "base/job.h"
#include "npupack/run.h"

/* The caller frees *report. */
npk_status npk_generate_text(npk_job *job, const npk_generate_request *request, npk_json **report,
                             npk_error *err);

#endif
