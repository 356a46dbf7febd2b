/* Applies RoPE, with each head's halves paired as Hugging Face orders them. */
#ifndef NPK_FORWARD_ROTARY_H
#define NPK_FORWARD_ROTARY_H

#include "model/model.h"

typedef struct {
    uint32_t pairs;         /* the first 2 * pairs values of a head turn; 0 if it is not in use */
    double *frequencies[2]; /* [pairs], in radians a position: for short texts and for long ones */
    double longest_short;   /* in tokens; infinity if the two are alike */
    double gain;            /* of sines and cosines */
    float *turns;           /* for each token of a batch, the cosines and then the sines */
} npk_rotary;

/* `divisors` is the model's tensor of them, or NULL. `turns` is left to the caller. */
npk_status npk_rotary_open(npk_rotary *rotary, const npk_model *model, const npk_rope *rope,
                           uint32_t head_dim, const float *divisors, npk_arena *arena,
                           npk_error *err);

void npk_rotary_set(npk_rotary *rotary, size_t token, uint32_t position, bool long_text);
void npk_rotary_apply(const npk_rotary *rotary, size_t token, float *head);

#endif
