/* Checks a container by reading it back. No encoder runs, so a writer's mistake cannot agree with
 * itself. */
#ifndef NPK_COMMAND_VERIFY_VERIFY_H
#define NPK_COMMAND_VERIFY_VERIFY_H

#include "base/job.h"
#include "model/model.h"

/* `against` may be NULL. NPK_ERR_CHECK means that *out lists problems. The caller frees it. */
npk_status npk_verify_path(npk_job *job, const char *path, const char *against, npk_json **out,
                           npk_error *err);

/* diff.c: the command `diff`. NPK_ERR_CHECK means that *out lists differences. */
npk_status npk_diff_models(npk_job *job, const char *first, const char *second, npk_json **out,
                           npk_error *err);

/* Refuses a container whose own bytes show a fault, which anything made from it would hide under
 * new checksums. It reads the whole file. A model of any other format passes. */
npk_status npk_verify_before_use(npk_job *job, npk_model *model, npk_error *err);

/* Refuses a directory in which `verify` would find a problem that install does not mend. The caller
 * frees *model whatever this returns; it is NULL for a kind of model that we do not know. */
npk_status npk_verify_before_install(npk_job *job, const char *dir, npk_model **model,
                                     npk_error *err);

#endif
