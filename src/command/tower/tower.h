/* The command `tower`: converts a vision tower, or checks a file against one. */
#ifndef NPK_COMMAND_TOWER_TOWER_H
#define NPK_COMMAND_TOWER_TOWER_H

#include "base/job.h"
#include "npupack/tower.h"

/* *report is set on success, and with NPK_ERR_CHECK. */
npk_status npk_tower_command(npk_job *job, const npk_tower_request *asked, npk_json **report,
                             npk_error *err);

#endif
