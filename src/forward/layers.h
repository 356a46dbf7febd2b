/* What the files of the forward pass share. */
#ifndef NPK_FORWARD_LAYERS_H
#define NPK_FORWARD_LAYERS_H

#include "base/parallel.h"
#include "forward/net.h"
#include "forward/projection.h"
#include "forward/rope.h"
#include "kernel/ops.h"

/* Matrices that share an input, and their biases. */
typedef struct {
    npk_projection *projection;
    const float *biases[NPK_MAX_PROJECTED]; /* NULL for none */
    uint32_t rows[NPK_MAX_PROJECTED];
} npk_linear;

/* The first half of a layer, in which tokens see each other: `in`, then `mix`, then `out`. */
typedef struct {
    npk_linear in, out;
    npk_status (*mix)(npk_net *net, void *state, npk_error *err); /* net->parts to net->mixed */
    void *state;
} npk_mixer;

struct npk_net {
    npk_job *job;
    const npk_model *model;
    const npk_dims *dims;
    const npk_ops *ops;
    npk_arena *arena;
    npk_reader reader;
    npk_projector *projector;
    npk_rope rope;
    float epsilon;

    const npk_tensor *embedding;
    struct npk_layer *layers;
    const float *final_norm;
    npk_linear head;

    uint32_t positions;    /* that the caches hold */
    uint32_t first, count; /* the batch's first position, and its length */

    /* Each has a row for every token of a batch. */
    float *hidden, *normed, *change; /* the residual stream, a layer's input, and what it adds */
    float *wide;                     /* holds `parts` */
    float *mixed;
    float *turns;                      /* for RoPE */
    npk_rows parts[NPK_MAX_PROJECTED]; /* the outputs of the matrices that took `normed` */

    float *scratch;                              /* [threads][scratch_floats] */
    size_t scratch_floats, widest, widest_mixed; /* raised as layers open */
};

typedef struct {
    const char *name; /* after "model.layers.<layer>.", without ".weight"; NULL ends a list */
    uint64_t rows;
} npk_matrix_spec;

/* These check each shape, and take layer -1 for a name that is whole. */
npk_status npk_linear_open(npk_net *net, int layer, const npk_matrix_spec *specs, uint64_t cols,
                           npk_linear *linear, npk_error *err);

/* A small tensor as floats. If it is optional and missing, *values is NULL. */
npk_status npk_net_floats(npk_net *net, int layer, const char *name, uint64_t count, bool required,
                          const float **values, npk_error *err);

/* Zeroed and aligned to a cache line, or NULL. Pages that are never touched cost nothing. */
float *npk_net_allocate(npk_net *net, uint64_t rows, uint64_t cols);

static inline npk_status npk_net_parallel(npk_net *net, size_t count, npk_work_fn work,
                                          void *context, npk_error *err)
{
    return npk_parallel_for(&net->job->pool, net->job->options.threads, count, work, context, err);
}

npk_status npk_attention_open(npk_net *net, int layer, npk_mixer *mixer, npk_error *err);
npk_status npk_delta_net_open(npk_net *net, int layer, npk_mixer *mixer, npk_error *err);

#endif
