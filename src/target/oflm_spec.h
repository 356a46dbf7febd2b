/* OpenFlowLM compiles a set of kernels for each model, from a recipe and a spec: its sizes and
 * arithmetic. A set is found again by the hash of that spec. */
#ifndef NPK_TARGET_OFLM_SPEC_H
#define NPK_TARGET_OFLM_SPEC_H

#include "model/model.h"

typedef struct {
    const char *family;     /* ours */
    const char *name;       /* in a spec */
    const char *model_type; /* that selects it, */
    const char *other_type; /* as this one does too */
    const char *chat;       /* an entry's details.family */
    npk_rope_type scaling;  /* the one kind that it has; NPK_ROPE_UNKNOWN if it ignores any */
    const char *attention;  /* the shapes that were checked on an NPU */
} npk_oflm_recipe;

const npk_oflm_recipe *npk_oflm_recipe_for(const npk_family *family); /* or NULL */

/* The target's `admit` and `fit`. */
npk_status npk_oflm_admit(const npk_model *model, npk_error *err);
void npk_oflm_fit(const npk_model *model, const npk_model *like, npk_sizes *sizes);

/* Fails, with a clause that says why, if the recipe would not build this shape unless forced. */
npk_status npk_oflm_check_shape(const npk_model *model, npk_sizes sizes, npk_error *err);

/* Spells out the four numbers of Llama's RoPE scaling, which a spec takes as they are written. */
void npk_oflm_spell_scaling(npk_json *scaling, const npk_rope *rope);

typedef struct {
    char text[72]; /* "sha256:" and 64 digits */
} npk_oflm_hash;

/* `tokens` counts the tokenizer's ids. */
npk_status npk_oflm_spec_hash(const npk_model *model, npk_sizes sizes, size_t tokens,
                              npk_oflm_hash *hash, npk_error *err);

#endif
