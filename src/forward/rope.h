/* Rotary position embedding, with each head's halves paired as Hugging Face orders them. */
#ifndef NPK_FORWARD_ROPE_H
#define NPK_FORWARD_ROPE_H

#include "model/model.h"

typedef struct {
    uint32_t pairs;      /* the first 2 * pairs values of a head turn */
    double *frequencies; /* [pairs], in radians a position */
    double gain;         /* of sines and cosines; 1 but for YaRN */
} npk_rope;

/* Knows plain, linear, llama3 and YaRN scaling. `divisors` is a GGUF's rope_freqs, or NULL; it
 * holds npk_rope_pairs() values. */
npk_status npk_rope_read(npk_rope *rope, const npk_model *model, const float *divisors,
                         npk_arena *arena, npk_error *err);
uint32_t npk_rope_pairs(const npk_model *model); /* 0 if the config makes no sense */

/* `turns` is float [2 * pairs]: the cosines, then the sines. */
void npk_rope_turns(const npk_rope *rope, uint32_t position, float *turns);
void npk_rope_apply(const npk_rope *rope, const float *turns, float *head);

#endif
