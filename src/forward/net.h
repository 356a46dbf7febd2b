/* The forward pass, a batch of tokens at a time.
 *
 * A position's logits have the same bits whatever the batches, the threads and the CPU level. */
#ifndef NPK_FORWARD_NET_H
#define NPK_FORWARD_NET_H

#include "model/model.h"

/* The most tokens in a batch, and how many rows of logits callers take at once to stay small. */
enum { NPK_NET_BATCH = 128, NPK_LOGIT_ROWS = 32 };

typedef struct npk_net npk_net;

typedef enum {
    NPK_PACKED,   /* a container's bytes in place, by int8 activations; any other model in float */
    NPK_IN_FLOAT, /* weights are decoded as they are needed */
    NPK_AS_FLM    /* see forward/npu_arithmetic.h */
} npk_arithmetic;

/* `as` is "flm" or NULL. */
npk_status npk_arithmetic_choose(const npk_model *model, bool in_float, const char *as,
                                 npk_arithmetic *arithmetic, npk_error *err);

/* Refuses a model with tensors that cannot be had, or an activation that we do not know. */
npk_status npk_net_check(const npk_model *model, npk_error *err);

/* The most positions that the model's config allows. */
uint32_t npk_net_context(const npk_model *model);

/* Keeps a cache for `positions` tokens. *out lives in `arena`, and borrows `job` and `model`. */
npk_status npk_net_open(npk_job *job, const npk_model *model, uint32_t positions,
                        npk_arithmetic arithmetic, npk_arena *arena, npk_net **out, npk_error *err);

/* What is multiplied: "float", "chunks", "t2", or an image layout. */
const char *npk_net_weights(const npk_net *net);

/* Gets ready for a text of `length` tokens, of which the first `known` are those that were fed.
 * Returns how many it keeps. That is none if it would have to rewind a recurrent layer, or if the
 * length changes the RoPE of all. */
uint32_t npk_net_resume(npk_net *net, size_t known, size_t length);

/* Appends a batch of 1 to NPK_NET_BATCH tokens: npk_net_embed, then npk_net_layer for each layer
 * in turn. */
npk_status npk_net_feed(npk_net *net, const uint32_t *tokens, uint32_t count, npk_error *err);
npk_status npk_net_embed(npk_net *net, const uint32_t *tokens, uint32_t count, npk_error *err);
npk_status npk_net_layer(npk_net *net, uint32_t index, npk_error *err);

/* The batch as the last of those calls left it: float [count][hidden]. */
const float *npk_net_hidden(const npk_net *net);

/* float [count][vocab] for tokens from `first` of the batch. NaN or infinity in them is refused. */
npk_status npk_net_logits(npk_net *net, uint32_t first, uint32_t count, float *logits,
                          npk_error *err);

#endif
