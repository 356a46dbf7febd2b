/* Checks a container by reading it back. No encoder runs, so a writer's mistake cannot agree with
 * itself. */
#ifndef NPK_COMMAND_VERIFY_VERIFY_H
#define NPK_COMMAND_VERIFY_VERIFY_H

#include "base/job.h"
#include "model/model.h"

/* `against` may be NULL. Succeeds whenever the checks could run; the report's "ok" has the verdict,
 * and the caller frees *out. */
npk_status npk_verify_path(npk_job *job, const char *path, const char *against, npk_json **out,
                           npk_error *err);

/* Refuses a container whose own bytes show a fault, which anything made from it would hide under
 * new checksums. It reads the whole file. A model of any other format passes. */
npk_status npk_verify_before_use(npk_job *job, npk_model *model, npk_error *err);

/* NPK_OK, or NPK_ERR_CHECK with a sentence that names the report's first problem. */
npk_status npk_verify_verdict(const npk_json *report, npk_error *err);

#endif
