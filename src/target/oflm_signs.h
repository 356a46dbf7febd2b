/* A folded ternary model as OpenFlowLM takes it.
 *
 * Its kernels rotate a matrix's input without signs, but for the output of attention. So the hidden
 * vector's signs go into the norms before it, and the feed-forward's into the rows of `up`. The
 * config keeps the block and the signs that are left. */
#ifndef NPK_TARGET_OFLM_SIGNS_H
#define NPK_TARGET_OFLM_SIGNS_H

#include "format/manifest.h"
#include "model/model.h"

/* Whether the model's matrices are stored rotated. Other folded models have to be unfolded. */
bool npk_oflm_keeps_rotation(const npk_model *model);

/* The target's `adapt`. Afterwards the model is no longer one that the forward pass can run. */
npk_status npk_oflm_fold_signs(npk_job *job, npk_model *model, npk_error *err);

/* The target's `restore`: a container's rotated matrices then unfold as they are read. */
npk_status npk_oflm_read_signs(npk_model *model, const npk_manifest *manifest, npk_error *err);

/* Of the signs in a config. *block is 0 if it has none. */
uint64_t npk_oflm_signs_checksum(const npk_json *config, uint32_t *block);

#endif
