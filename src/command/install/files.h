/* An installed model's folder: links to the user's files and the base's towers, and a config of its
 * own. */
#ifndef NPK_COMMAND_INSTALL_FILES_H
#define NPK_COMMAND_INSTALL_FILES_H

#include "base/job.h"
#include "command/install/base.h"

/* Makes or replaces `dir` in one step, and appends the name of each file in it to `files`. */
npk_status npk_install_write_files(npk_job *job, const npk_flm_model *model,
                                   const npk_install_base *base, const char *dir, const char *tag,
                                   npk_json *files, npk_error *err);

#endif
