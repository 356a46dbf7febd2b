/* What the files of the forward pass share. */
#ifndef NPK_FORWARD_LAYERS_H
#define NPK_FORWARD_LAYERS_H

#include "base/parallel.h"
#include "forward/net.h"
#include "forward/projection.h"
#include "forward/rotary.h"
#include "kernel/ops.h"
#include "model/family.h"

enum { NPK_CACHE_LINE = 64 };

/* Matrices that share an input, and their biases. */
typedef struct {
    npk_projection *projection;
    const npk_tensor *matrices[NPK_MAX_PROJECTED];
    size_t count;
    const float *biases[NPK_MAX_PROJECTED]; /* NULL for none */
    uint32_t rows[NPK_MAX_PROJECTED], cols;
} npk_linear;

/* One part of a layer. It adds post_norm(run(norm(x))) to the residual stream x. Unless it sets its
 * own, `run` is out(combine(in(x))). */
typedef struct npk_block {
    npk_block_kind kind;
    const char *norm_name;         /* of `norm`'s rule */
    const float *norm, *post_norm; /* each may be NULL */
    const float *stream_gain;      /* then multiplies the whole stream; or NULL */
    npk_status (*run)(npk_net *net, const struct npk_block *block,
                      npk_error *err); /* net->normed to net->change */
    npk_linear in, out;
    npk_status (*combine)(npk_net *net, void *state,
                          npk_error *err); /* a run of net->parts to net->mixed */
    void *state;
} npk_block;

typedef struct {
    npk_linear in, out;
} npk_expert;

/* The `state` of a block of experts. */
typedef struct {
    npk_linear router;
    npk_expert *all; /* the routed ones, then the shared one */
    uint32_t count;
    const float *shared_gate; /* [hidden], or NULL */
} npk_mixture;

typedef struct npk_layer_inputs npk_layer_inputs;

struct npk_net {
    npk_job *job;
    const npk_model *model;
    const npk_dims *dims;
    const npk_ops *ops;
    npk_arena *arena;
    npk_reader reader;
    npk_projector *projector;
    npk_arithmetic arithmetic;
    npk_rotary rotaries[2]; /* the second is for layers with a window, if they have their own */
    bool long_text;         /* which of LongRoPE's lists is in use */
    float epsilon;

    const npk_tensor *embedding;
    npk_layer_inputs *layer_inputs; /* or NULL */
    const npk_block *block;         /* the one that is running */
    npk_block *blocks;              /* [layers][blocks_per_layer] */
    size_t blocks_per_layer;
    const float *final_norm;
    npk_linear head;

    npk_net_room room;
    const npk_run *runs; /* of the batch */
    size_t run_count;
    npk_run only_run;
    uint32_t count; /* of the batch's tokens */
    npk_run run;    /* the one that is being worked on, */
    size_t row;     /* and where in the batch it starts */

    /* Each has a row for every token of a batch. */
    float *hidden, *normed, *change; /* the residual stream, a block's input, and what it adds */
    float *wide;                     /* holds `parts` */
    float *mixed;
    float *gathered, *routing;         /* an expert's tokens; the weights of all experts */
    npk_rows parts[NPK_MAX_PROJECTED]; /* the outputs of the matrices that took `normed` */

    float *scratch;                              /* [threads][scratch_floats] */
    size_t scratch_floats, widest, widest_mixed; /* raised as blocks open */
};

/* Tensors are named as their rules are, and layer -1 holds those that occur once. An open model
 * has all that its family requires, in the right shapes. */

/* `stems` ends with NULL. Each is the name of a matrix without ".weight". */
npk_status npk_linear_open(npk_net *net, int layer, const char *const *stems, npk_linear *linear,
                           npk_error *err);

npk_status npk_linear_of(npk_net *net, const npk_tensor *const *matrices, size_t count,
                         npk_linear *linear, npk_error *err); /* sets no bias */

/* Sets net->parts to where in y the outputs are. */
npk_status npk_linear_apply(npk_net *net, const npk_linear *linear, float *x, uint32_t count,
                            float *y, npk_error *err);

/* A small tensor as floats. *values is NULL if the model does not have it. */
npk_status npk_net_read(npk_net *net, const npk_tensor *tensor, const float **values,
                        npk_error *err);
npk_status npk_net_floats(npk_net *net, int layer, const char *name, const float **values,
                          npk_error *err);

/* Zeroed and aligned to a cache line, or NULL. Pages that are never touched cost nothing. */
float *npk_net_allocate(npk_net *net, uint64_t rows, uint64_t cols);

static inline npk_status npk_net_parallel(npk_net *net, size_t count, npk_work_fn work,
                                          void *context, npk_error *err)
{
    return npk_parallel_for(&net->job->pool, net->job->options.threads, count, work, context, err);
}

/* How many caches a mixer keeps. Text i uses cache i modulo that. */
static inline uint32_t npk_net_caches(const npk_net *net)
{
    return net->room.by_layer ? 1 : net->room.texts;
}

/* The steps of a block, for a caller that looks between them. */
void npk_block_normalise(npk_net *net, const npk_block *block); /* net->hidden to net->normed */
npk_status npk_block_mix(npk_net *net, const npk_block *block, npk_error *err); /* to net->mixed */
void npk_block_add(npk_net *net, const npk_block *block); /* net->change to net->hidden */

/* From net->normed to net->routing, which has experts + 1 weights for each token. */
npk_status npk_route_tokens(npk_net *net, const npk_mixture *mixture, npk_error *err);
/* From `count` rows of net->gathered to net->mixed. */
npk_status npk_expert_mix(npk_net *net, const npk_expert *expert, uint32_t count, npk_error *err);

/* Rounds values as they would be stored. Only a simulation of the NPU does. */
void npk_net_store(const npk_net *net, float *values, size_t count);

/* x = cap * tanh(x / cap) */
void npk_soft_cap(const npk_net *net, float *x, size_t count, float cap);

/* out = up * activation(gate). Uses up `gate`. */
void npk_gate(const npk_net *net, float *out, const float *up, float *gate, size_t count);

npk_status npk_positions_open(npk_net *net, npk_error *err);
npk_status npk_layer_inputs_make(npk_net *net, const uint32_t *tokens, npk_error *err);

/* Each sets all of a block but its norms. */
npk_status npk_convolution_open(npk_net *net, int layer, npk_block *block, npk_error *err);
npk_status npk_experts_open(npk_net *net, int layer, npk_block *block, npk_error *err);
npk_status npk_layer_input_open(npk_net *net, int layer, npk_block *block, npk_error *err);
npk_status npk_attention_open(npk_net *net, int layer, npk_block *block, npk_error *err);
npk_status npk_delta_net_open(npk_net *net, int layer, npk_block *block, npk_error *err);
npk_status npk_feed_forward_open(npk_net *net, int layer, npk_block *block, npk_error *err);

#endif
