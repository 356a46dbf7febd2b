/* Chooses a token from the logits. */
#ifndef NPK_FORWARD_SAMPLER_H
#define NPK_FORWARD_SAMPLER_H

#include "kernel/ops.h"

/* The filters apply in this order, as in transformers. Each is off at 0. */
typedef struct {
    double temperature; /* 0 takes the likeliest token */
    uint32_t top_k;
    double top_p, min_p;
    uint64_t seed;
} npk_sampling;

/* `draw` numbers the choices of a text. Uses up `logits`; top-k and top-p need as much `spare`
 * room. */
uint32_t npk_sample_token(const npk_ops *ops, const npk_sampling *sampling, uint64_t draw,
                          float *logits, float *spare, uint32_t vocab);

#endif
