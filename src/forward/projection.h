/* Matrices that share an input, multiplied from wherever the model keeps them. */
#ifndef NPK_FORWARD_PROJECTION_H
#define NPK_FORWARD_PROJECTION_H

#include "forward/net.h"
#include "kernel/ops.h"
#include "model/model.h"

enum { NPK_MAX_PROJECTED = 4 };

/* One model's mapped files and scratch, which its projections share. */
typedef struct npk_projector npk_projector;
typedef struct npk_projection npk_projection;

/* Everything lives in `arena`. */
npk_status npk_projector_open(npk_job *job, const npk_model *model, npk_arithmetic arithmetic,
                              npk_arena *arena, npk_projector **projector, npk_error *err);
const char *npk_projector_weights(const npk_projector *projector); /* as npk_net_weights */

npk_status npk_projection_open(npk_projector *projector, const npk_tensor *const *matrices,
                               size_t count, npk_projection **out, npk_error *err);

/* The floats that one token's outputs take: the matrices' rows, and any padding between them. */
size_t npk_projection_width(const npk_projection *projection);

/* x is float [count][cols], and y has room for count times the width. parts[i] is set to where in
 * y the outputs of matrix i are; those of a lone matrix are y itself, as float [count][rows]. In a
 * folded model, the ternary matrices see x rotated. */
npk_status npk_projection_apply(const npk_projection *projection, const float *x, uint32_t count,
                                float *y, npk_rows *parts, npk_error *err);

#endif
