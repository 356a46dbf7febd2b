/* An installed model's folder: links to the user's files and the base's towers, a config of its
 * own, and a receipt that says which files are ours. */
#ifndef NPK_COMMAND_INSTALL_FILES_H
#define NPK_COMMAND_INSTALL_FILES_H

#include "base/job.h"
#include "command/install/base.h"

#define NPK_RECEIPT_FILE "npu-pack-install.json"

/* Makes or replaces `dir` in one step, and appends the name of each file in it to `files`. */
npk_status npk_install_write_files(npk_job *job, const npk_flm_model *model,
                                   const npk_install_base *base, const char *dir, npk_json *files,
                                   npk_error *err);

/* Removes the files of the receipt, and `dir` itself if that leaves it empty. */
npk_status npk_install_remove_files(npk_job *job, const char *dir, npk_error *err);

#endif
