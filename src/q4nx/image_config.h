/* What a model directory says about its images and kernels. */
#ifndef NPK_Q4NX_IMAGE_CONFIG_H
#define NPK_Q4NX_IMAGE_CONFIG_H

#include "base/job.h"
#include "base/path.h"
#include "codec/image.h"

typedef struct {
    const npk_layout *layout; /* NULL if the config names no images */
    const char *recorded;     /* the config's path, borrowed from it; "" if there is none */
    npk_path dir;             /* DIR/<layout>/ if that exists, or else the recorded path */
    bool found;               /* `dir` exists */
    bool stale;               /* it does, but the engine would not find it by the recorded path */
} npk_images_place;

/* `config` is that of the model directory `dir`. Refuses a layout with a version that it has not.
 */
npk_status npk_images_locate(const char *dir, const npk_json *config, npk_images_place *place,
                             npk_error *err);

/* Refuses a path that the engine's config reader would misread. */
npk_status npk_images_check_path(const char *path, npk_error *err);

/* Makes `config` name these images and no others. */
void npk_images_configure(npk_json *config, const npk_layout *layout, const char *path);
void npk_images_unconfigure(npk_json *config); /* no images at all */

/* Adds a problem for each way in which images of `layout` would meet a kernel of another version:
 * by the sealed-kernel keys of `config`, which may be NULL, by plan.json's kernels.tag, or by the
 * names in kernels/ and kernels-m16/. *found is whether there is a kernel for `layout` at all. */
npk_status npk_images_check_kernels(const char *dir, const npk_json *config,
                                    const npk_layout *layout, npk_notes *problems, bool *found,
                                    npk_error *err);

/* A notice for each sealed kernel that only another layout would use. */
void npk_images_note_idle_keys(npk_job *job, const npk_json *config, const npk_layout *layout);

#endif
