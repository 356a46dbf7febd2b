/* A model's weights, read as floats from any input that `import` takes.
 *
 * Tensors have a model directory's names, such as "model.layers.0.mlp.up_proj.weight", and the same
 * meaning whatever they are read from: rows in Hugging Face order, norms as plain multipliers, and
 * no padding, scaling of the embedding or Hadamard fold. A vector is one row, and stacked experts
 * are one tall matrix. Many threads may read one open model. */
#ifndef NPUPACK_MODEL_H
#define NPUPACK_MODEL_H

#include "npupack/core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct npk_model npk_model;

/* Reads headers only. On failure *model is NULL. A model with tensors that cannot be read is
 * refused, unless options->allow_incomplete leaves those out. */
NPK_API npk_status npk_model_open(const char *path, const npk_options *options, npk_model **model,
                                  npk_error *err);
NPK_API void npk_model_close(npk_model *model); /* NULL is allowed */

NPK_API size_t npk_model_tensor_count(const npk_model *model); /* 0 for NULL */

/* Valid until the model is closed. NULL if there is no such tensor. */
NPK_API const char *npk_model_tensor_name(const npk_model *model, size_t index);

NPK_API npk_status npk_model_tensor_shape(const npk_model *model, const char *name, uint32_t *rows,
                                          uint32_t *cols, npk_error *err);

/* Fills `out`, float [count][cols], with the rows from `first` on. */
NPK_API npk_status npk_model_read_rows(const npk_model *model, const char *name, uint32_t first,
                                       uint32_t count, float *out, npk_error *err);

#ifdef __cplusplus
}
#endif
#endif
