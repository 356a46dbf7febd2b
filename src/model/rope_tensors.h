/* RoPE scaling in its two forms. Hugging Face states it in the config; a container, like a GGUF,
 * carries it as tensors with a divisor for each frequency. */
#ifndef NPK_MODEL_ROPE_TENSORS_H
#define NPK_MODEL_ROPE_TENSORS_H

#include "model/model.h"

#define NPK_ROPE_DIVISORS "rope_freqs.weight"

/* Adds the tensors that the model's config implies. */
npk_status npk_rope_add_tensors(npk_model *model, npk_error *err);

/* Puts what the model's tensors imply, and its config does not say, into `config`. *stated is false
 * if the divisors follow no rule that the runtimes know. With `stated` NULL they are then written
 * as a "longrope" with equal lists and no gain, which transformers takes. */
npk_status npk_rope_state(const npk_model *model, npk_json *config, bool *stated, npk_error *err);

/* The model's arithmetic under the config that npk_rope_state gives. It lives in `arena`. */
npk_status npk_rope_stated_arch(const npk_model *model, npk_arena *arena, bool *stated,
                                npk_arch *arch, npk_error *err);

/* Whether the model has such tensors, and they hold the divisors of `rope`. */
npk_status npk_rope_matches_tensors(const npk_rope *rope, const npk_model *model, bool *matches,
                                    npk_error *err);

#endif
