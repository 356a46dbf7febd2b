/* The receipt in an installed model's folder: which files are ours, and what they came from. */
#ifndef NPK_COMMAND_INSTALL_RECEIPT_H
#define NPK_COMMAND_INSTALL_RECEIPT_H

#include "base/job.h"
#include "base/json.h"
#include "base/output.h"

#define NPK_RECEIPT_FILE "npu-pack-install.json"

/* Writes the receipt of the finished folder, and commits that. */
npk_status npk_commit_install(npk_output *out, const char *source, const char *tag, npk_json *files,
                              npk_error *err);

/* Removes the files of the receipt, and `dir` itself if that leaves it empty. */
npk_status npk_install_remove_files(npk_job *job, const char *dir, npk_error *err);

/* Tells of each installed copy of the model directory that `out` is about to replace. */
npk_status npk_notice_stale_installs(npk_job *job, const npk_output *out, npk_error *err);

#endif
