/* The mark by which an export is told from a checkpoint, which it must never replace. */
#ifndef NPK_COMMAND_EXPORT_MARK_H
#define NPK_COMMAND_EXPORT_MARK_H

#include "base/output.h"

#define NPK_EXPORT_WEIGHTS "model.safetensors"

/* Whether the weights in `dir` are those that an export wrote there. */
npk_status npk_is_export(const char *dir, bool *is_export, npk_error *err);

/* Marks the finished folder, and commits it. */
npk_status npk_commit_export(npk_output *out, npk_error *err);

#endif
