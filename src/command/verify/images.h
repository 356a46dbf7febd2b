/* Checks the images of a model directory by reading them back. */
#ifndef NPK_COMMAND_VERIFY_IMAGES_H
#define NPK_COMMAND_VERIFY_IMAGES_H

#include "model/model.h"

/* Checks the images that `dir`/config.json names, and those in the other image folders of `dir`:
 * checksums, side tables, modes, reserved codes, and that config and kernels are of their version.
 * `model` is the open directory, or NULL; where it has t2 chunks, every weight and all padding are
 * compared with them. Each problem's subject is an image's stem or a file's name.
 *
 * Adds the key "images" to `report`, if given: a list of {layout, count, bytes, compared}, which is
 * empty for a directory without images. Fails only if the checking itself cannot go on. */
npk_status npk_images_verify(npk_job *job, const char *dir, const npk_model *model,
                             npk_notes *problems, npk_json *report, npk_error *err);

#endif
