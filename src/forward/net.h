/* The forward pass of the families that have a recipe, a batch of tokens at a time.
 *
 * A position's logits have the same bits whatever the batches, the threads and the CPU level. */
#ifndef NPK_FORWARD_NET_H
#define NPK_FORWARD_NET_H

#include "model/model.h"

/* The most tokens in a batch, and how many rows of logits callers take at once to stay small. */
enum { NPK_NET_BATCH = 128, NPK_LOGIT_ROWS = 32 };

typedef struct npk_net npk_net;

/* Refuses other families, and a model with tensors that cannot be had. */
npk_status npk_net_check(const npk_model *model, npk_error *err);

/* The most positions that the model's config allows. */
uint32_t npk_net_context(const npk_model *model);

/* Keeps a cache for `positions` tokens. A Q4NX model's packed bytes are multiplied in place, unless
 * `in_float`; any other model's weights are decoded as they are needed. *out lives in `arena`, and
 * borrows `job` and `model`. */
npk_status npk_net_open(npk_job *job, const npk_model *model, uint32_t positions, bool in_float,
                        npk_arena *arena, npk_net **out, npk_error *err);

/* What is multiplied: "float", "chunks", "t2", or an image layout. */
const char *npk_net_weights(const npk_net *net);

/* Forgets every token. */
void npk_net_reset(npk_net *net);

/* Appends a batch of 1 to NPK_NET_BATCH tokens: npk_net_embed, then npk_net_layer for each layer
 * in turn. */
npk_status npk_net_feed(npk_net *net, const uint32_t *tokens, uint32_t count, npk_error *err);
npk_status npk_net_embed(npk_net *net, const uint32_t *tokens, uint32_t count, npk_error *err);
npk_status npk_net_layer(npk_net *net, uint32_t index, npk_error *err);

/* The bytes that feeding this many tokens adds to the job's progress: each layer's output. */
uint64_t npk_net_progress(const npk_model *model, size_t tokens);

/* The batch as the last of those calls left it: float [count][hidden]. */
const float *npk_net_hidden(const npk_net *net);

/* float [count][vocab] for tokens from `first` of the batch. NaN or infinity in them is refused. */
npk_status npk_net_logits(npk_net *net, uint32_t first, uint32_t count, float *logits,
                          npk_error *err);

#endif
