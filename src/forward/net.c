#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "codec/floats.h"
#include "forward/layers.h"
#include "model/family.h"
#include "model/rope_tensors.h"

enum { CACHE_LINE = 64, MAX_CONTEXT = 1 << 24, DEFAULT_CONTEXT = 4096 };

static bool can_run(const npk_family *family)
{
    return family->recipe != NULL;
}

npk_status npk_net_check(const npk_model *model, npk_error *err)
{
    if (!can_run(model->family))
        return npk_refuse(err,
                          "%s is a %s model, and only %s can be run; check it with "
                          "'npu-pack verify --against'",
                          model->path, model->family->name, npk_family_list(can_run).text);
    if (model->arch.activation != NPK_SILU)
        return npk_refuse(err, "%s: hidden_act is '%.40s'; expected silu", model->path,
                          model->arch.activation_name);
    return npk_notes_refuse(&model->refusals, model->path, err);
}

uint32_t npk_net_context(const npk_model *model)
{
    double context =
        model->arch.context >= 1 ? NPK_MIN(model->arch.context, MAX_CONTEXT) : DEFAULT_CONTEXT;
    /* Within its window, sliding attention is the plain kind. */
    for (uint32_t layer = 0; layer < model->dims.layers; layer++)
        if (npk_layer_window(&model->arch, &model->dims, layer) != 0)
            context = NPK_MIN(context, model->arch.window);
    return (uint32_t)context;
}

float *npk_net_allocate(npk_net *net, uint64_t rows, uint64_t cols)
{
    uint64_t count;
    if (!npk_mul(rows, cols, &count) || count > SIZE_MAX / 8)
        return NULL;
    char *memory = calloc(count * sizeof(float) + CACHE_LINE, 1);
    if (!memory || npk_arena_own(net->arena, free, memory, NULL) != NPK_OK)
        return NULL;
    return (float *)(memory + CACHE_LINE - (uintptr_t)memory % CACHE_LINE);
}

static const npk_tensor *find(const npk_net *net, int layer, const char *name)
{
    return layer < 0 ? npk_model_find(net->model, name)
                     : npk_model_find_in_layer(net->model, (uint32_t)layer, name);
}

npk_status npk_net_floats(npk_net *net, int layer, const char *name, const float **values,
                          npk_error *err)
{
    const npk_tensor *tensor = find(net, layer, name);
    *values = NULL;
    if (!tensor)
        return NPK_OK;
    float *floats = npk_net_allocate(net, tensor->rows, tensor->cols);
    *values = floats;
    return floats ? npk_tensor_floats(tensor, &net->reader, 0, tensor->rows, floats, err)
                  : npk_no_memory(err);
}

npk_status npk_linear_open(npk_net *net, int layer, const char *const *stems, npk_linear *linear,
                           npk_error *err)
{
    const npk_tensor *matrices[NPK_MAX_PROJECTED];
    size_t count = 0;
    for (; stems[count]; count++) {
        npk_name name;
        snprintf(name.text, sizeof name.text, "%s.weight", stems[count]);
        matrices[count] = find(net, layer, name.text);
        if (!matrices[count])
            return npk_refuse(err, "%s has no %s in layer %d", net->model->path, name.text, layer);
        snprintf(name.text, sizeof name.text, "%s.bias", stems[count]);
        NPK_TRY(npk_net_floats(net, layer, name.text, &linear->biases[count], err));
        linear->rows[count] = matrices[count]->rows;
        linear->cols = matrices[count]->cols;
    }
    return npk_projection_open(net->projector, matrices, count, &linear->projection, err);
}

static npk_status apply(const npk_linear *linear, const float *x, uint32_t count, float *y,
                        npk_rows *parts, npk_error *err)
{
    NPK_TRY(npk_projection_apply(linear->projection, x, count, y, parts, err));
    for (size_t i = 0; i < NPK_MAX_PROJECTED; i++)
        for (size_t token = 0; linear->biases[i] && token < count; token++)
            for (size_t row = 0; row < linear->rows[i]; row++)
                npk_row(parts[i], token)[row] += linear->biases[i][row];
    return NPK_OK;
}

static npk_status open_block(npk_net *net, int layer, const npk_block_recipe *recipe,
                             npk_block *block, npk_error *err)
{
    if (recipe->kind == NPK_BLOCK_FEED_FORWARD)
        NPK_TRY(npk_feed_forward_open(net, layer, block, err));
    else if (net->dims->layer_kinds[layer] == NPK_LAYER_DELTA_NET)
        NPK_TRY(npk_delta_net_open(net, layer, block, err));
    else
        NPK_TRY(npk_attention_open(net, layer, block, err));
    net->widest = NPK_MAX(net->widest, npk_projection_width(block->in.projection));
    net->widest_mixed = NPK_MAX(net->widest_mixed, block->out.cols);
    return npk_net_floats(net, layer, recipe->norm, &block->norm, err);
}

static npk_status open_layers(npk_net *net, npk_error *err)
{
    const npk_block_recipe *recipe = net->model->family->recipe;
    while (recipe[net->blocks_per_layer].norm)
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
    const npk_tensor *stored = npk_model_find(model, NPK_ROPE_DIVISORS);
    uint32_t pairs = npk_rope_pairs(&model->arch.rope, net->dims->head_dim);
    if (stored && stored->cols != pairs)
        return npk_refuse(err, "%s: %s has %u values, but the config gives it %u", model->path,
                          stored->name, stored->cols, pairs);
    net->embedding = npk_model_find(model, NPK_EMBEDDING);
    if (!net->embedding)
        return npk_refuse(err, "%s has no tensor " NPK_EMBEDDING, model->path);

    const float *divisors;
    NPK_TRY(npk_net_floats(net, -1, "model.norm.weight", &net->final_norm, err));
    NPK_TRY(npk_linear_open(net, -1, head, &net->head, err));
    NPK_TRY(npk_net_floats(net, -1, NPK_ROPE_DIVISORS, &divisors, err));
    return npk_rotary_open(&net->rotary, model, divisors, net->arena, err);
}

static npk_status allocate_batch(npk_net *net, npk_error *err)
{
    uint32_t batch = NPK_MIN(net->positions, NPK_NET_BATCH);
    net->hidden = npk_net_allocate(net, batch, net->dims->hidden);
    net->normed = npk_net_allocate(net, batch, net->dims->hidden);
    net->change = npk_net_allocate(net, batch, net->dims->hidden);
    net->wide = npk_net_allocate(net, batch, net->widest);
    net->mixed = npk_net_allocate(net, batch, net->widest_mixed);
    net->turns = npk_net_allocate(net, batch, 2 * (uint64_t)net->rotary.pairs);
    net->scratch_floats = NPK_ROUND_UP(net->scratch_floats, CACHE_LINE);
    net->scratch = npk_net_allocate(net, (uint64_t)net->job->options.threads, net->scratch_floats);
    bool whole = net->hidden && net->normed && net->change && net->wide && net->mixed &&
                 net->turns && net->scratch;

    return whole ? NPK_OK : npk_no_memory(err);
}

static void free_reader(void *reader)
{
    npk_reader_free(reader);
}

npk_status npk_net_open(npk_job *job, const npk_model *model, uint32_t positions, bool in_float,
                        npk_arena *arena, npk_net **out, npk_error *err)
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

        .positions = positions,
    };
    NPK_TRY(npk_arena_own(arena, free_reader, &net->reader, err));
    NPK_TRY(npk_projector_open(job, model, in_float, arena, &net->projector, err));
    NPK_TRY(open_ends(net, err));
    NPK_TRY(open_layers(net, err));
    return allocate_batch(net, err);
}

const char *npk_net_weights(const npk_net *net)
{
    return npk_projector_weights(net->projector);
}

void npk_net_reset(npk_net *net)
{
    net->first = net->count = 0;
}

const float *npk_net_hidden(const npk_net *net)
{
    return net->hidden;
}

npk_status npk_net_embed(npk_net *net, const uint32_t *tokens, uint32_t count, npk_error *err)
{
    uint32_t first = net->first + net->count;
    if (!count || count > NPK_NET_BATCH || count > net->positions - first)
        return npk_fail(err, NPK_ERR_USAGE, "a batch of %u tokens does not fit at position %u",
                        count, first);
    net->first = first;
    net->count = count;
    for (uint32_t i = 0; i < count; i++) {
        if (tokens[i] >= net->dims->vocab)
            return npk_refuse_token_id(net->model, tokens[i], net->dims->vocab, err);
        NPK_TRY(npk_tensor_floats(net->embedding, &net->reader, tokens[i], 1,
                                  net->hidden + (size_t)i * net->dims->hidden, err));
        npk_rotary_turns(&net->rotary, first + i, net->turns + (size_t)i * 2 * net->rotary.pairs);
    }
    return NPK_OK;
}

static void normalise(npk_net *net, const float *weights, size_t first, size_t count)
{
    size_t width = net->dims->hidden;
    for (size_t i = 0; i < count; i++)
        net->ops->rms_norm(net->normed + i * width, net->hidden + (first + i) * width, weights,
                           net->epsilon, width);
}

npk_status npk_net_layer(npk_net *net, uint32_t index, npk_error *err)
{
    size_t values = (size_t)net->count * net->dims->hidden;
    const npk_block *first = net->blocks + index * net->blocks_per_layer;
    for (const npk_block *block = first; block < first + net->blocks_per_layer; block++) {
        normalise(net, block->norm, 0, net->count);
        NPK_TRY(apply(&block->in, net->normed, net->count, net->wide, net->parts, err));
        NPK_TRY(block->combine(net, block->state, err));
        NPK_TRY(apply(&block->out, net->mixed, net->count, net->change, net->parts, err));
        for (size_t i = 0; i < values; i++)
            net->hidden[i] += net->change[i];
    }
    return npk_job_advance(net->job, values * sizeof(float), 0, err);
}

uint64_t npk_net_progress(const npk_model *model, size_t tokens)
{
    return (uint64_t)tokens * model->dims.layers * model->dims.hidden * sizeof(float);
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

    normalise(net, net->final_norm, first, count);
    NPK_TRY(apply(&net->head, net->normed, count, logits, net->parts, err));

    /* Rounding to int8 makes 0 of a NaN, so the head's input is looked at too. */
    if (npk_floats_first_nonfinite(net->job->cpu, net->normed, values) < values ||
        npk_floats_first_nonfinite(net->job->cpu, logits, total) < total)
        return npk_refuse(err, "%s computes NaN or infinity; 'npu-pack verify' looks for the cause",
                          net->model->path);
    return NPK_OK;
}
