#include "command/import/recipe.h"

#include <string.h>

#include "base/checked.h"
#include "command/import/streams.h"

/* The share of first tokens. Every later token attends to their keys and values. */
#define FIRST_IN_MIXER  0.25f
#define FIRST_ELSEWHERE (1.0f / 512)

static npk_sample sample_of(const npk_streams *s, const npk_linear *linear, float first_share)
{
    return (npk_sample){
        .count = s->count,
        .cols = linear->cols,
        .inputs = s->inputs,
        .weights = s->weights,
        .is_first = s->is_first,
        .first_share = first_share,
        .misses = s->last == NPK_WRITTEN ? s->misses : NULL,
        .miss_cols = (uint32_t)s->width,
    };
}

/* The matrices that read the stream. Their inputs miss by what the two streams differ by. */
static npk_status fit_readers(npk_streams *s, const npk_block *block, float first_share,
                              npk_linear *written, npk_error *err)
{
    for (const npk_batch *batch = s->batches; batch < s->batches_end; batch++) {
        size_t at = batch->first_token * s->width, values = batch->tokens * s->width;
        NPK_TRY(npk_streams_load(s, block, s->last, batch, err));
        memcpy(s->inputs + at, s->net->normed, values * sizeof(float));
        if (s->last == NPK_EXACT)
            continue;
        NPK_TRY(npk_streams_load(s, block, NPK_EXACT, batch, err));
        for (size_t i = 0; i < values; i++)
            s->misses[at + i] = s->net->normed[i] - s->inputs[at + i];
    }
    for (size_t token = 0; token < s->count; token++)
        s->weights[token] = 1;
    if (s->last == NPK_WRITTEN)
        NPK_TRY(npk_balance(s, block, err));
    npk_sample sample = sample_of(s, &block->in, first_share);
    sample.misses_are_inputs = true;
    return npk_streams_fit(s, &block->in, 0, &sample, s->last == NPK_WRITTEN, written, err);
}

/* As far as net->change. Keeps what the last matrix was given, if this stream is the sampled one.
 */
static npk_status run_block(npk_streams *s, const npk_block *block, npk_stream_id stream,
                            const npk_batch *batch, npk_error *err)
{
    NPK_TRY(npk_streams_load(s, block, stream, batch, err));
    NPK_TRY(block->run(s->net, block, err));
    if (stream == s->last)
        memcpy(s->inputs + batch->first_token * block->out.cols, s->net->mixed,
               batch->tokens * block->out.cols * sizeof(float));
    return NPK_OK;
}

/* Leaves in `misses` what the last matrix should give: whatever takes the written stream to where
 * the exact one goes, unless a norm stands between. An error counts against the size of that
 * stream; but a block may blow a first token up, which must not hide the errors that it makes. */
static npk_status run_exact(npk_streams *s, const npk_block *block, const npk_batch *batch,
                            npk_error *err)
{
    const npk_net *net = s->net;
    size_t at = batch->first_token * s->width, values = batch->tokens * s->width;
    float *weights = s->weights + batch->first_token;
    NPK_TRY(run_block(s, block, NPK_EXACT, batch, err));
    for (size_t t = 0; t < batch->tokens; t++)
        weights[t] =
            npk_weight_against(s, (block->post_norm ? net->change : net->hidden) + t * s->width);
    if (s->last == NPK_WRITTEN)
        memcpy(s->misses + at, net->change, values * sizeof(float));
    for (size_t i = 0; s->last == NPK_WRITTEN && !block->post_norm && i < values; i++)
        s->misses[at + i] += net->hidden[i] - s->streams[NPK_WRITTEN][at + i];
    npk_streams_keep(s, block, NPK_EXACT, batch);
    for (size_t t = 0; t < batch->tokens && !block->post_norm; t++)
        if (!s->is_first[batch->first_token + t])
            weights[t] = npk_weight_against(s, net->hidden + t * s->width);
    return NPK_OK;
}

static npk_status fit_block(npk_streams *s, const npk_block *block, npk_error *err)
{
    bool full = s->last == NPK_WRITTEN;
    npk_block written = *block;
    NPK_TRY(fit_readers(s, block, block->kind == NPK_BLOCK_MIXER ? FIRST_IN_MIXER : FIRST_ELSEWHERE,
                        full ? &written.in : NULL, err));
    for (const npk_batch *batch = s->batches; batch < s->batches_end; batch++) {
        NPK_TRY(run_exact(s, block, batch, err));
        if (full)
            NPK_TRY(run_block(s, &written, NPK_WRITTEN, batch, err));
        for (size_t i = 0; full && i < batch->tokens * s->width; i++)
            s->misses[batch->first_token * s->width + i] -= s->net->change[i];
    }
    npk_sample sample = sample_of(s, &block->out, FIRST_ELSEWHERE);
    NPK_TRY(npk_streams_fit(s, &block->out, 0, &sample, full, full ? &written.out : NULL, err));
    for (const npk_batch *batch = s->batches; full && batch < s->batches_end; batch++) {
        NPK_TRY(npk_streams_load(s, block, NPK_WRITTEN, batch, err));
        NPK_TRY(npk_linear_apply(s->net, &written.out,
                                 s->inputs + batch->first_token * block->out.cols,
                                 (uint32_t)batch->tokens, s->net->change, err));
        npk_streams_keep(s, block, NPK_WRITTEN, batch);
    }
    return NPK_OK;
}

static npk_status fit_model(npk_streams *s, const npk_model *model, npk_arena *arena,
                            npk_error *err)
{
    NPK_TRY(npk_streams_open(s, model, arena, err));
    npk_net *net = s->net;
    npk_block *end = net->blocks + model->dims.layers * net->blocks_per_layer;
    for (npk_block *block = net->blocks; block < end; block++) {
        if (block->kind == NPK_BLOCK_EXPERTS)
            NPK_TRY(npk_fit_experts(s, block, err));
        else if (npk_streams_want(s, &block->in, 0) || npk_streams_want(s, &block->out, 0))
            NPK_TRY(fit_block(s, block, err));
        else
            for (npk_stream_id stream = NPK_EXACT; stream <= s->last; stream++)
                NPK_TRY(npk_streams_advance(s, block, stream, err));
    }
    npk_block head = {.norm_name = NPK_FINAL_NORM, .norm = net->final_norm, .in = net->head};
    return fit_readers(s, &head, FIRST_ELSEWHERE, NULL, err);
}

npk_status npk_follow_recipe(npk_job *job, const npk_plan *plan, npk_writer *writer,
                             const npk_corpus *corpus, bool full, size_t *rare_experts,
                             npk_error *err)
{
    npk_arena arena = {0};
    npk_streams s = {job, NULL, writer, corpus, .last = full ? NPK_WRITTEN : NPK_EXACT};
    s.may_balance_head = !plan->model->tied || plan->encoding->target->reads_tied_head;
    npk_status status = fit_model(&s, plan->model, &arena, err);
    *rare_experts = s.rare_experts;
    npk_arena_free(&arena);
    return status;
}

npk_recipe_cost npk_full_recipe_cost(const npk_model *model)
{
    const npk_dims *dims = &model->dims;
    double hidden = dims->hidden, widest = hidden, lent = 0;
    npk_recipe_cost cost = {0};
    for (size_t i = 0; i < model->tensors.count; i++) {
        const npk_tensor *tensor = model->tensors.items[i];
        if (!npk_rule_is_matrix(tensor->rule) || npk_name_is_draft(tensor->name))
            continue;
        bool routed = npk_rule_is_routed(tensor->rule);
        double cols = tensor->cols, weights = tensor->rows * cols;
        double used = 2 * weights * (routed ? model->arch.active_experts / dims->experts : 1);
        widest = fmax(widest, cols);
        cost.forward_flops += used;
        cost.fixed_flops += weights * (3 * cols + 5000); /* feedback, offsets and the search */
        if (tensor->layer < 0)
            continue;
        /* Two streams, and the moments; matrices that read the stream share theirs. */
        bool adds = tensor->rule->rows == NPK_HIDDEN && tensor->rule->cols != NPK_HIDDEN;
        cost.flops_per_token += adds     ? 4 * used + cols * cols
                                : routed ? 4 * used
                                         : 2 * used + 1.2 * cols * cols;
        cost.fixed_flops += adds ? cols * cols * (cols / 3 + hidden) : 0;
    }
    if (dims->kv_shared_layers) /* two layers keep their caches, for both streams */
        lent = 8.0 * dims->kv_heads * (dims->head_dim + dims->global_head_dim);
    double experts = dims->experts ? dims->experts + hidden : 0;
    cost.bytes_per_token = sizeof(float) * (3 * hidden + widest + lent + experts);
    cost.fixed_bytes = sizeof(float) * ((widest + 2 * hidden) * (widest + 1024) +
                                        5.0 * NPK_LARGEST_BATCH * widest) +
                       (double)npk_net_text_bytes(model, NPK_LARGEST_BATCH) + (128 << 20);
    return cost;
}
