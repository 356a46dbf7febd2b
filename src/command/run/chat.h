/* Answers through a model's own template. */
#ifndef NPK_COMMAND_RUN_CHAT_H
#define NPK_COMMAND_RUN_CHAT_H

#include "base/job.h"
#include "npupack/run.h"

/* The caller frees *report. */
npk_status npk_chat_with(npk_job *job, const npk_chat_request *request, npk_json **report,
                         npk_error *err);

#endif
