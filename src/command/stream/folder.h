/* Which files in an image folder are ours, when it is replaced. */
#ifndef NPK_COMMAND_STREAM_FOLDER_H
#define NPK_COMMAND_STREAM_FOLDER_H

#include "base/output.h"

/* Commits a new image folder. Of the old one, all that its index does not list is kept. */
npk_status npk_image_folder_commit(npk_output *out, npk_error *err);

#endif
