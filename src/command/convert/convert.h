/* One matrix from one format to another. */
#ifndef NPK_COMMAND_CONVERT_CONVERT_H
#define NPK_COMMAND_CONVERT_CONVERT_H

#include "base/job.h"
#include "npupack/convert.h"

/* On success the caller frees *report. */
npk_status npk_convert_tensor(npk_job *job, const npk_conversion *conversion, npk_json **report,
                              npk_error *err);

#endif
