/* The config.json of an import, and what --like takes from an installed model. */
#ifndef NPK_COMMAND_IMPORT_CONFIG_H
#define NPK_COMMAND_IMPORT_CONFIG_H

#include "base/output.h"
#include "command/import/plan.h"

/* `like` may be NULL. Adds a notice for each thing in it that a runtime will not take. The caller
 * frees *out, whatever this returns. */
npk_status npk_import_config(npk_job *job, const npk_plan *plan, const npk_model *like,
                             npk_json **out, npk_error *err);

/* Adds a refusal for each way in which `like`'s kernels would not fit the plan. */
void npk_like_check(const npk_model *like, const npk_plan *plan, npk_notes *refusals);

/* The keys that name sealed kernels are copied from `donor`'s config, but they do not say which
 * version of t2s those kernels read. This refuses images of the other version, and if no images are
 * asked for, says which to stream. */
void npk_sealed_keys_check(npk_job *job, const npk_model *donor, npk_notes *refusals);

/* Links `like`'s kernels and towers into the work of `out`. */
npk_status npk_like_link(const npk_model *like, const npk_output *out, npk_error *err);

#endif
