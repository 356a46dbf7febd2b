/* Measuring how a marked (1.9) pack is ordered against its plain (1.8) twin. */
#ifndef NPK_COMMAND_LAB_TWIN_H
#define NPK_COMMAND_LAB_TWIN_H

#include "base/job.h"

typedef struct {
    const char *plain_dir, *marked_dir;
    bool check_row; /* compare with the table's rows, job->options.rules included */
    bool controls;  /* also count what four wrong orders leave */
} npk_twin_request;

/* The caller frees *report. A failed row check is NPK_ERR_CHECK, and still has a report. */
npk_status npk_twin(npk_job *job, const npk_twin_request *request, npk_json **report,
                    npk_error *err);

#endif
