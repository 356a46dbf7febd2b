/* Which images the engine asks of a model, and the tensor rows that each holds. */
#ifndef NPK_Q4NX_IMAGE_PLAN_H
#define NPK_Q4NX_IMAGE_PLAN_H

#include "codec/image.h"
#include "model/model.h"

enum { NPK_IMAGE_MAX_PARTS = 3 };

/* Rows [first_row, first_row + rows) of `tensor` are the image's rows from `image_row` on. */
typedef struct {
    const npk_tensor *tensor;
    uint32_t first_row, rows, image_row;
} npk_image_part;

/* The files are <stem><layout->extension> and <stem>.ref. */
typedef struct {
    char stem[48];       /* "blk_3_attn_q_h0_weight" */
    uint32_t rows, cols; /* padding included */
    npk_image_part parts[NPK_IMAGE_MAX_PARTS];
    uint32_t part_count;
} npk_image_spec;

/* Appends an npk_image_spec to `images` for each image, layer by layer and the head last. A matrix
 * that can have none goes into `refusals` instead. */
npk_status npk_image_plan(const npk_model *model, npk_arena *arena, npk_list *images,
                          npk_notes *refusals, npk_error *err);

/* The part that has band `band` of the image, or NULL if that band is padding. */
const npk_image_part *npk_image_part_at(const npk_image_spec *image, uint32_t band);

/* That band as t2 tiles, from the tensors. */
npk_status npk_image_read_t2(const npk_image_spec *image, npk_reader *reader, uint32_t band,
                             uint8_t *tiles, npk_error *err);

/* Whether the engine's kernel for this image returns its sums in two planes, as mode 1 needs. */
bool npk_image_has_two_planes(const char *stem);

/* Warns of `count` images that have mode 1 without such a kernel, if there are any. */
void npk_image_note_overflow(npk_job *job, size_t count, const char *first_stem);

#endif
