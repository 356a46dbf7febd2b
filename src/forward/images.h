/* The images that a model directory's config names, mapped and ready to multiply by. */
#ifndef NPK_FORWARD_IMAGES_H
#define NPK_FORWARD_IMAGES_H

#include "kernel/weights.h"
#include "q4nx/image_plan.h"

typedef struct {
    const npk_image_spec *spec;
    npk_weights weights;
} npk_mapped_image;

/* Appends an npk_mapped_image, which lives in `arena`, for each; none if the config names none.
 * Images that are missing, or are not the container's weights in the stated layout, are refused. */
npk_status npk_images_map(npk_job *job, const npk_model *model, npk_arena *arena, npk_list *images,
                          npk_error *err);

#endif
