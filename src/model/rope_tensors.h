/* RoPE scaling in its two forms. Hugging Face states it in the config; a container, like a GGUF,
 * carries it as tensors with a divisor for each frequency. */
#ifndef NPK_MODEL_ROPE_TENSORS_H
#define NPK_MODEL_ROPE_TENSORS_H

#include "model/model.h"

#define NPK_ROPE_DIVISORS "rope_freqs.weight"

/* Spells out `rope_parameters` as the older keys, which the runtimes read: rope_theta,
 * rope_scaling (absent if there is none), partial_rotary_factor and rope_local_base_freq. */
void npk_rope_flatten(npk_json *config);

/* Adds the tensors that the model's config implies. */
npk_status npk_rope_add_tensors(npk_model *model, npk_error *err);

/* Puts the `rope_scaling` that the model's tensors imply into a `config` that has none. */
npk_status npk_rope_state(const npk_model *model, npk_json *config, npk_error *err);

/* Whether the model has such tensors, and they hold the divisors of `rope`. */
npk_status npk_rope_matches_tensors(const npk_rope *rope, const npk_model *model, bool *matches,
                                    npk_error *err);

#endif
