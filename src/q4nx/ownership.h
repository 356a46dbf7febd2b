/* Which files of a model directory or an image folder we wrote, judged by their bytes. */
#ifndef NPK_Q4NX_OWNERSHIP_H
#define NPK_Q4NX_OWNERSHIP_H

#include "base/output.h"

/* Each commits `out` over what may be an earlier output of its kind. */
npk_status npk_commit_model_dir(npk_output *out, npk_error *err);
npk_status npk_commit_image_folder(npk_output *out, npk_error *err);

#endif
