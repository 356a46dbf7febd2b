/* The forward pass, a batch of tokens at a time.
 *
 * A position's logits have the same bits whatever the batches, the threads and the CPU level. */
#ifndef NPK_FORWARD_NET_H
#define NPK_FORWARD_NET_H

#include "model/model.h"

/* The tokens in a usual batch and in the largest, and how many rows of logits callers take at once
 * to stay small. */
enum { NPK_NET_BATCH = 128, NPK_LARGEST_BATCH = 512, NPK_LOGIT_ROWS = 64 };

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

typedef struct {
    uint32_t positions; /* that a text's cache holds */
    uint32_t texts;     /* 0 for one */
    uint32_t batch;     /* 0 for NPK_NET_BATCH */
    bool by_layer; /* each text goes through a layer whole, so a cache serves one after the other */
} npk_net_room;

/* *out lives in `arena`, and borrows `job` and `model`. */
npk_status npk_net_open(npk_job *job, const npk_model *model, npk_net_room room,
                        npk_arithmetic arithmetic, npk_arena *arena, npk_net **out, npk_error *err);

/* An estimate from above of what one text's caches take. */
uint64_t npk_net_text_bytes(const npk_model *model, uint32_t positions);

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

/* A batch may hold a run of tokens from each of several texts. */
typedef struct {
    uint32_t text, first, count;
} npk_run;

/* Makes these runs the batch, and borrows them. With `tokens`, it is embedded too. */
npk_status npk_net_place(npk_net *net, const npk_run *runs, size_t count, const uint32_t *tokens,
                         npk_error *err);

/* The batch as the last of those calls left it: float [count][hidden]. */
const float *npk_net_hidden(const npk_net *net);

/* float [count][vocab] for tokens from `first` of the batch. NaN or infinity in them is refused. */
npk_status npk_net_logits(npk_net *net, uint32_t first, uint32_t count, float *logits,
                          npk_error *err);

#endif
