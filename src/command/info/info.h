/* Describes a model from its headers. docs/commands.md lists the keys of the report. */
#ifndef NPK_COMMAND_INFO_INFO_H
#define NPK_COMMAND_INFO_INFO_H

#include "base/job.h"

/* Any input that npk_sniff knows. One that is whole but cannot be imported is described too, with
 * `importable` false and the reason in `refusal`. The caller frees *report. */
npk_status npk_info(npk_job *job, const char *path, npk_json **report, npk_error *err);

#endif
