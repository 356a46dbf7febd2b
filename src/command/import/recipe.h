/* Runs a corpus through a model a block at a time, and writes each matrix once its inputs are
 * known.
 *
 * The quick recipe needs the source's residual stream alone. The full one carries a second, through
 * the matrices as they were written, and has each matrix steer that stream back to the first. */
#ifndef NPK_COMMAND_IMPORT_RECIPE_H
#define NPK_COMMAND_IMPORT_RECIPE_H

#include "command/import/corpus.h"
#include "command/import/write.h"

/* *rare_experts counts those that saw too few tokens for the full recipe. */
npk_status npk_follow_recipe(npk_job *job, const npk_plan *plan, npk_writer *writer,
                             const npk_corpus *corpus, bool full, size_t *rare_experts,
                             npk_error *err);

/* What the full recipe takes at most, and its products' floating-point operations. */
typedef struct {
    double fixed_bytes, bytes_per_token;
    double fixed_flops, flops_per_token;
    double forward_flops; /* of one token through the whole model */
} npk_recipe_cost;

npk_recipe_cost npk_full_recipe_cost(const npk_model *model);

#endif
