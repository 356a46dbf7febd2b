/* From any source to a complete model directory. */
#ifndef NPK_COMMAND_IMPORT_IMPORT_H
#define NPK_COMMAND_IMPORT_IMPORT_H

#include "base/job.h"
#include "target/target.h"

/* `dir` may be NULL for a dry run, and `target` for the options' or the model's own. On success the
 * caller frees *report. */
npk_status npk_import_model(npk_job *job, const char *source, const npk_target *target,
                            const char *dir, npk_json **report, npk_error *err);

/* The same, and then installs it as options->install. Without `dir`, only that copy is kept. */
npk_status npk_import_and_install(npk_job *job, const char *source, const char *dir,
                                  npk_json **report, npk_error *err);

#endif
