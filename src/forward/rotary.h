/* Applies RoPE, with each head's halves paired as Hugging Face orders them. */
#ifndef NPK_FORWARD_ROTARY_H
#define NPK_FORWARD_ROTARY_H

#include "model/model.h"

typedef struct {
    uint32_t pairs;      /* the first 2 * pairs values of a head turn */
    double *frequencies; /* [pairs], in radians a position */
    double gain;         /* of sines and cosines */
} npk_rotary;

/* `divisors` is the model's tensor of them, or NULL. */
npk_status npk_rotary_open(npk_rotary *rotary, const npk_model *model, const float *divisors,
                           npk_arena *arena, npk_error *err);

/* `turns` is float [2 * pairs]: the cosines, then the sines. */
void npk_rotary_turns(const npk_rotary *rotary, uint32_t position, float *turns);
void npk_rotary_apply(const npk_rotary *rotary, const float *turns, float *head);

#endif
