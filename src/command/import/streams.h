/* The residual streams of a whole corpus, and what a block's matrices are given. */
#ifndef NPK_COMMAND_IMPORT_STREAMS_H
#define NPK_COMMAND_IMPORT_STREAMS_H

#include "command/import/recipe.h"
#include "forward/layers.h"

typedef enum { NPK_EXACT, NPK_WRITTEN } npk_stream_id;

/* Whole texts that go through the net together. */
typedef struct {
    size_t first_text, texts, first_token, tokens;
} npk_batch;

typedef struct {
    npk_job *job;
    npk_net *net;
    npk_writer *writer;
    const npk_corpus *corpus;
    npk_stream_id last; /* the stream whose inputs are sampled; NPK_WRITTEN in the full recipe */
    bool may_balance_head;
    size_t rare_experts;

    npk_batch *batches, *batches_end;
    npk_run *runs[2]; /* of each text, in each stream */

    /* Each has a row for every token. */
    size_t count, width;
    float *streams[2], *misses; /* `width` wide */
    float *inputs;              /* as wide as the matrix in hand */
    float *weights;
    bool *is_first;
} npk_streams;

/* Everything lives in `arena`. Set the first five fields, but for `net`, and zero the rest. */
npk_status npk_streams_open(npk_streams *s, const npk_model *model, npk_arena *arena,
                            npk_error *err);

/* Puts a batch of a stream into the net, and normalises it for `block`. */
npk_status npk_streams_load(npk_streams *s, const npk_block *block, npk_stream_id stream,
                            const npk_batch *batch, npk_error *err);

/* Adds net->change to the batch, and takes it back. */
void npk_streams_keep(npk_streams *s, const npk_block *block, npk_stream_id stream,
                      const npk_batch *batch);

/* Takes a whole stream through a block. */
npk_status npk_streams_advance(npk_streams *s, const npk_block *block, npk_stream_id stream,
                               npk_error *err);

/* Writes the matrices of `linear` that still want a guide. If `written` is not NULL, it becomes
 * `linear` with those as they were written. */
npk_status npk_streams_fit(npk_streams *s, const npk_linear *linear, uint32_t expert,
                           const npk_sample *sample, bool full, npk_linear *written,
                           npk_error *err);

bool npk_streams_want(const npk_streams *s, const npk_linear *linear, uint32_t expert);

/* The weight of a token whose errors count against this row: one over its mean square. */
float npk_weight_against(const npk_streams *s, const float *row);

/* balance.c: rescales the columns of the matrices that read a block's norm, that norm, and the
 * inputs and misses in hand. The model computes what it did. */
npk_status npk_balance(npk_streams *s, const npk_block *block, npk_error *err);

/* recipe_experts.c */
npk_status npk_fit_experts(npk_streams *s, npk_block *block, npk_error *err);

#endif
