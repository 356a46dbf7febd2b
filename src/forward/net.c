#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "codec/floats.h"
#include "forward/layers.h"
#include "model/family.h"
#include "target/target.h"

enum { MAX_CONTEXT = 1 << 24, DEFAULT_CONTEXT = 4096 };

npk_status npk_arithmetic_choose(const npk_model *model, bool in_float, const char *as,
                                 npk_arithmetic *arithmetic, npk_error *err)
{
    *arithmetic = as ? NPK_AS_FLM : in_float ? NPK_IN_FLOAT : NPK_PACKED;
    if (as && (!npk_equal(as, "flm") || in_float))
        return npk_fail(err, NPK_ERR_USAGE, "--as is '%s'; expected flm, and no --float", as);
    if (as && (!model->container || !npk_equal(model->encoding->target->name, as)))
        return npk_refuse(err,
                          "%s is not a model that FastFlowLM reads; import it with --target flm",
                          model->path);
    return NPK_OK;
}

npk_status npk_net_check(const npk_model *model, npk_error *err)
{
    if (model->arch.activation != model->family->activation)
        return npk_refuse(err, "%s: hidden_act is '%.40s'; expected %s", model->path,
                          model->arch.activation_name,
                          npk_activation_name(model->family->activation));
    return npk_notes_refuse(&model->refusals, model->path, err);
}

uint32_t npk_net_context(const npk_model *model)
{
    return (uint32_t)(model->arch.context >= 1 ? NPK_MIN(model->arch.context, MAX_CONTEXT)
                                               : DEFAULT_CONTEXT);
}

npk_status npk_block_mix(npk_net *net, const npk_block *block, npk_error *err)
{
    net->block = block;
    NPK_TRY(npk_linear_apply(net, &block->in, net->normed, net->count, net->wide, err));
    float *mixed = net->mixed;
    npk_status status = NPK_OK;
    net->row = 0;
    for (size_t i = 0; i < net->run_count && status == NPK_OK; i++) {
        net->run = net->runs[i];
        status = block->combine(net, block->state, err);
        net->row += net->run.count;
        net->mixed += (size_t)net->run.count * block->out.cols;
        for (size_t part = 0; part < block->in.count; part++)
            net->parts[part].at = npk_row(net->parts[part], net->run.count);
    }
    net->mixed = mixed;
    return status;
}

static npk_status run_plain(npk_net *net, const npk_block *block, npk_error *err)
{
    NPK_TRY(npk_block_mix(net, block, err));
    return npk_linear_apply(net, &block->out, net->mixed, net->count, net->change, err);
}

static npk_status open_block(npk_net *net, int layer, const npk_block_recipe *recipe,
                             npk_block *block, npk_error *err)
{
    typedef npk_status opener(npk_net *, int, npk_block *, npk_error *);
    static opener *const mixers[] = {
        [NPK_LAYER_ATTENTION] = npk_attention_open,
        [NPK_LAYER_SLIDING] = npk_attention_open,
        [NPK_LAYER_DELTA_NET] = npk_delta_net_open,
        [NPK_LAYER_CONVOLUTION] = npk_convolution_open,
    };
    opener *const openers[] = {
        [NPK_BLOCK_MIXER] = mixers[net->dims->layer_kinds[layer]],
        [NPK_BLOCK_FEED_FORWARD] = npk_feed_forward_open,
        [NPK_BLOCK_EXPERTS] = npk_experts_open,
        [NPK_BLOCK_LAYER_INPUT] = npk_layer_input_open,
    };
    block->kind = recipe->kind;
    block->norm_name = recipe->norm;
    block->run = run_plain;
    NPK_TRY(openers[recipe->kind](net, layer, block, err));
    if (recipe == &net->model->family->recipe[net->blocks_per_layer - 1])
        NPK_TRY(npk_net_floats(net, layer, "layer_output_scale.weight", &block->stream_gain, err));
    NPK_TRY(npk_net_floats(net, layer, recipe->post_norm, &block->post_norm, err));
    return npk_net_floats(net, layer, recipe->norm, &block->norm, err);
}

static npk_status open_layers(npk_net *net, npk_error *err)
{
    const npk_block_recipe *recipe = net->model->family->recipe;
    while (recipe[net->blocks_per_layer].kind)
        net->blocks_per_layer++;
    npk_block *block = net->blocks =
        npk_arena_alloc(net->arena, net->dims->layers * net->blocks_per_layer, sizeof *block);
    if (!block)
        return npk_no_memory(err);
    for (int layer = 0; layer < (int)net->dims->layers; layer++)
        for (size_t i = 0; i < net->blocks_per_layer; i++)
            NPK_TRY(open_block(net, layer, &recipe[i], block++, err));
    return NPK_OK;
}

static npk_status open_ends(npk_net *net, npk_error *err)
{
    static const char *const head[] = {"lm_head", NULL};
    const npk_model *model = net->model;
    net->embedding = npk_model_find(model, NPK_EMBEDDING);
    if (!net->embedding)
        return npk_refuse(err, "%s has no tensor " NPK_EMBEDDING, model->path);

    NPK_TRY(npk_net_floats(net, -1, NPK_FINAL_NORM, &net->final_norm, err));
    NPK_TRY(npk_linear_open(net, -1, head, &net->head, err));
    return npk_positions_open(net, err);
}

static npk_status allocate_batch(npk_net *net, npk_error *err)
{
    uint32_t batch = net->room.batch;
    net->hidden = npk_net_allocate(net, batch, net->dims->hidden);
    net->normed = npk_net_allocate(net, batch, net->dims->hidden);
    net->change = npk_net_allocate(net, batch, net->dims->hidden);
    net->wide = npk_net_allocate(net, batch, net->widest);
    net->mixed = npk_net_allocate(net, batch, net->widest_mixed);
    net->gathered = npk_net_allocate(net, batch, net->dims->hidden);
    net->routing = npk_net_allocate(net, batch, net->dims->experts + 1);
    net->scratch_floats = NPK_ROUND_UP(net->scratch_floats, NPK_CACHE_LINE);
    net->scratch = npk_net_allocate(net, (uint64_t)net->job->options.threads, net->scratch_floats);
    bool whole = net->hidden && net->normed && net->change && net->wide && net->mixed &&
                 net->gathered && net->routing && net->scratch;
    return whole ? NPK_OK : npk_no_memory(err);
}

static void free_reader(void *reader)
{
    npk_reader_free(reader);
}

npk_status npk_net_open(npk_job *job, const npk_model *model, npk_net_room room,
                        npk_arithmetic arithmetic, npk_arena *arena, npk_net **out, npk_error *err)
{
    NPK_TRY(npk_net_check(model, err));
    npk_net *net = *out = npk_arena_alloc(arena, 1, sizeof *net);
    if (!net)
        return npk_no_memory(err);
    *net = (npk_net){
        .job = job,
        .model = model,
        .dims = &model->dims,
        .ops = npk_ops_for(job->cpu),
        .arena = arena,
        .reader = {.cpu = job->cpu, .clamp = model->options.clamp},
        .epsilon = (float)model->arch.epsilon,
        .arithmetic = arithmetic,
        .room = room,
    };
    net->room.texts = NPK_MAX(room.texts, 1);
    net->room.batch = room.batch ? room.batch : NPK_MIN(room.positions, NPK_NET_BATCH);
    NPK_TRY(npk_arena_own(arena, free_reader, &net->reader, err));
    NPK_TRY(npk_projector_open(job, model, arithmetic, arena, &net->projector, err));
    NPK_TRY(open_ends(net, err));
    NPK_TRY(open_layers(net, err));
    return allocate_batch(net, err);
}

uint64_t npk_net_text_bytes(const npk_model *model, uint32_t positions)
{
    const npk_dims *dims = &model->dims;
    uint64_t floats = dims->vocab;
    for (int layer = 0; layer < (int)dims->layers; layer++) {
        npk_layer_kind kind = dims->layer_kinds[layer];
        if (kind == NPK_LAYER_ATTENTION || kind == NPK_LAYER_SLIDING)
            floats += 2 * npk_extent_length(NPK_KEYS, dims, layer) * positions;
        else
            floats += (uint64_t)dims->value_heads * dims->key_dim * dims->value_dim +
                      dims->conv_kernel *
                          (npk_extent_length(NPK_DELTA_CHANNELS, dims, layer) + dims->hidden);
    }
    return floats * sizeof(float);
}

const char *npk_net_weights(const npk_net *net)
{
    return npk_projector_weights(net->projector);
}

uint32_t npk_net_resume(npk_net *net, size_t known, size_t length)
{
    bool long_text = (double)length > net->rotaries[0].longest_short;
    uint32_t fed = net->only_run.first + net->only_run.count;
    if (long_text != net->long_text || (known < fed && net->dims->conv_kernel))
        known = 0;
    net->long_text = long_text;
    net->only_run = (npk_run){.first = (uint32_t)NPK_MIN(known, fed)};
    return net->only_run.first;
}

const float *npk_net_hidden(const npk_net *net)
{
    return net->hidden;
}

static void scale_stream(npk_net *net, float gain)
{
    for (size_t i = 0; i < (size_t)net->count * net->dims->hidden; i++)
        net->hidden[i] *= gain;
}

static npk_status set_turns(void *context, size_t token, int worker, npk_error *err)
{
    (void)worker, (void)err;
    npk_net *net = context;
    for (size_t i = 0; i < NPK_COUNT(net->rotaries); i++)
        npk_rotary_set(&net->rotaries[i], net->row + token, net->run.first + (uint32_t)token,
                       net->long_text);
    return NPK_OK;
}

npk_status npk_net_place(npk_net *net, const npk_run *runs, size_t count, const uint32_t *tokens,
                         npk_error *err)
{
    npk_rotary *rotaries_end = net->rotaries + NPK_COUNT(net->rotaries);
    net->runs = runs;
    net->run_count = count;
    net->count = 0;
    for (const npk_run *run = runs; run < runs + count; net->count += run++->count) {
        if (!run->count || run->count > net->room.batch - net->count ||
            run->count > net->room.positions - run->first)
            return npk_fail(err, NPK_ERR_USAGE, "a batch of %u tokens does not fit at position %u",
                            run->count, run->first);
        net->run = *run;
        net->row = net->count;
        NPK_TRY(npk_net_parallel(net, run->count, set_turns, net, err));
    }
    for (npk_rotary *rotary = net->rotaries; rotary < rotaries_end; rotary++)
        npk_net_store(net, rotary->turns, (size_t)net->count * 2 * rotary->pairs);
    if (!tokens)
        return NPK_OK;
    for (uint32_t i = 0; i < net->count; i++) {
        if (tokens[i] >= net->dims->vocab)
            return npk_refuse_token_id(net->model, tokens[i], net->dims->vocab, err);
        NPK_TRY(npk_tensor_floats(net->embedding, &net->reader, tokens[i], 1,
                                  net->hidden + (size_t)i * net->dims->hidden, err));
    }
    if (net->model->family->scales_embedding)
        scale_stream(net, sqrtf((float)net->dims->hidden));
    return net->layer_inputs ? npk_layer_inputs_make(net, tokens, err) : NPK_OK;
}

npk_status npk_net_embed(npk_net *net, const uint32_t *tokens, uint32_t count, npk_error *err)
{
    net->only_run = (npk_run){0, net->only_run.first + net->only_run.count, count};
    return npk_net_place(net, &net->only_run, 1, tokens, err);
}

/* Of rows as wide as the stream. Without weights they are copied. */
static void normalise(const npk_net *net, float *to, const float *from, const float *weights,
                      size_t count)
{
    size_t width = net->dims->hidden;
    if (!weights)
        memcpy(to, from, count * width * sizeof *to);
    for (size_t at = 0; weights && at < count * width; at += width)
        net->ops->rms_norm(to + at, from + at, weights, net->epsilon, width);
}

void npk_block_normalise(npk_net *net, const npk_block *block)
{
    normalise(net, net->normed, net->hidden, block->norm, net->count);
}

void npk_block_add(npk_net *net, const npk_block *block)
{
    size_t values = (size_t)net->count * net->dims->hidden;
    if (block->post_norm)
        normalise(net, net->change, net->change, block->post_norm, net->count);
    for (size_t i = 0; i < values; i++)
        net->hidden[i] += net->change[i];
    if (block->stream_gain)
        scale_stream(net, *block->stream_gain);
    npk_net_store(net, net->hidden, values);
}

npk_status npk_net_layer(npk_net *net, uint32_t index, npk_error *err)
{
    for (size_t part = 0; part < net->blocks_per_layer; part++) {
        const npk_block *block = &net->blocks[index * net->blocks_per_layer + part];
        npk_block_normalise(net, block);
        NPK_TRY(block->run(net, block, err));
        npk_block_add(net, block);
    }
    return npk_job_advance(net->job, 0, 0, err); /* a chance to cancel */
}

npk_status npk_net_feed(npk_net *net, const uint32_t *tokens, uint32_t count, npk_error *err)
{
    NPK_TRY(npk_net_embed(net, tokens, count, err));
    for (uint32_t i = 0; i < net->dims->layers; i++)
        NPK_TRY(npk_net_layer(net, i, err));
    return NPK_OK;
}

npk_status npk_net_logits(npk_net *net, uint32_t first, uint32_t count, float *logits,
                          npk_error *err)
{
    size_t values = (size_t)count * net->dims->hidden, total = (size_t)count * net->dims->vocab;

    normalise(net, net->normed, net->hidden + (size_t)first * net->dims->hidden, net->final_norm,
              count);
    NPK_TRY(npk_linear_apply(net, &net->head, net->normed, count, logits, err));

    /* Rounding to int8 makes 0 of a NaN, so the head's input is looked at too. */
    if (npk_floats_first_nonfinite(net->job->cpu, net->normed, values) < values ||
        npk_floats_first_nonfinite(net->job->cpu, logits, total) < total)
        return npk_refuse(err, "%s computes NaN or infinity; 'npu-pack verify' looks for the cause",
                          net->model->path);
    if (net->model->arch.logit_cap > 0)
        npk_soft_cap(net, logits, total, (float)net->model->arch.logit_cap);
    return NPK_OK;
}
