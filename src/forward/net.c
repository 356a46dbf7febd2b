#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "codec/floats.h"
#include "forward/layers.h"
#include "model/family.h"
#include "text/language.h"

enum { CACHE_LINE = 64, MAX_CONTEXT = 1 << 24, DEFAULT_CONTEXT = 4096 };
enum { GATE, UP }; /* in net->parts */

typedef struct npk_layer {
    const float *mixer_norm, *ffn_norm;
    npk_mixer mixer;
    npk_linear gate_and_up, down;
} npk_layer;

npk_status npk_net_check(const npk_model *model, npk_error *err)
{
    static const char *const known[] = {"llama", "nanbeige", "qwen2", "qwen3", "qwen35"};
    bool found = false;
    for (size_t i = 0; i < NPK_COUNT(known); i++)
        found |= npk_equal(model->family->name, known[i]);
    if (!found)
        return npk_refuse(err,
                          "%s is a %s model, and only llama, qwen2, qwen3 and qwen35 can be "
                          "run; check it with 'npu-pack verify --against'",
                          model->path, model->family->name);
    const char *activation = npk_json_get_string(model->config, "hidden_act", "silu");
    if (!npk_equal(activation, "silu") && !npk_equal(activation, "swish"))
        return npk_refuse(err, "%s: hidden_act is '%s'; expected silu", model->path, activation);
    return npk_notes_refuse(&model->refusals, model->path, err);
}

uint32_t npk_net_context(const npk_model *model)
{
    const npk_json *config = model->config;
    int64_t context = npk_json_get_int(config, "max_position_embeddings", 0);
    context = context > 0 ? NPK_MIN(context, MAX_CONTEXT) : DEFAULT_CONTEXT;

    /* Within its window, sliding attention is the plain kind. Qwen states a window but leaves it
     * off. */
    int64_t window = npk_json_get_int(config, "sliding_window", 0);
    bool slides = npk_json_get_bool(config, "use_sliding_window",
                                    !npk_starts_with(model->family->name, "qwen"));
    return (uint32_t)(slides && window > 0 ? NPK_MIN(window, context) : context);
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

static npk_status refuse_missing(const npk_net *net, int layer, const char *name, npk_error *err)
{
    if (layer < 0)
        return npk_refuse(err, "%s has no tensor %s", net->model->path, name);
    return npk_refuse(err, "%s has no tensor model.layers.%d.%s", net->model->path, layer, name);
}

static npk_status find_matrix(const npk_net *net, int layer, const char *name, uint64_t rows,
                              uint64_t cols, const npk_tensor **matrix, npk_error *err)
{
    const npk_tensor *found = *matrix = find(net, layer, name);
    if (!found)
        return refuse_missing(net, layer, name, err);
    if (found->rows != rows || found->cols != cols)
        return npk_refuse(err, "%s: %s is %ux%u, but the config makes it %" PRIu64 "x%" PRIu64,
                          net->model->path, found->name, found->rows, found->cols, rows, cols);
    return NPK_OK;
}

npk_status npk_net_floats(npk_net *net, int layer, const char *name, uint64_t count, bool required,
                          const float **values, npk_error *err)
{
    const npk_tensor *tensor = find(net, layer, name);
    *values = NULL;
    if (!tensor)
        return required ? refuse_missing(net, layer, name, err) : NPK_OK;
    if ((uint64_t)tensor->rows * tensor->cols != count)
        return npk_refuse(err, "%s: %s is %ux%u, but the config gives it %" PRIu64 " values",
                          net->model->path, tensor->name, tensor->rows, tensor->cols, count);
    float *floats = npk_net_allocate(net, 1, count);
    *values = floats;
    return floats ? npk_tensor_floats(tensor, &net->reader, 0, tensor->rows, floats, err)
                  : npk_no_memory(err);
}

npk_status npk_linear_open(npk_net *net, int layer, const npk_matrix_spec *specs, uint64_t cols,
                           npk_linear *linear, npk_error *err)
{
    const npk_tensor *matrices[NPK_MAX_PROJECTED];
    size_t count = 0;
    for (; specs[count].name; count++) {
        npk_name name;
        uint64_t rows = specs[count].rows;
        snprintf(name.text, sizeof name.text, "%s.weight", specs[count].name);
        NPK_TRY(find_matrix(net, layer, name.text, rows, cols, &matrices[count], err));
        snprintf(name.text, sizeof name.text, "%s.bias", specs[count].name);
        NPK_TRY(npk_net_floats(net, layer, name.text, rows, false, &linear->biases[count], err));
        linear->rows[count] = matrices[count]->rows;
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

static npk_status open_layer(npk_net *net, int index, npk_error *err)
{
    npk_layer *layer = &net->layers[index];
    uint32_t hidden = net->dims->hidden, ffn = net->dims->ffn;
    if (net->dims->layer_kinds[index] == NPK_LAYER_DELTA_NET)
        NPK_TRY(npk_delta_net_open(net, index, &layer->mixer, err));
    else
        NPK_TRY(npk_attention_open(net, index, &layer->mixer, err));
    const npk_matrix_spec in[] = {{"mlp.gate_proj", ffn}, {"mlp.up_proj", ffn}, {0}};
    const npk_matrix_spec out[] = {{"mlp.down_proj", hidden}, {0}};
    NPK_TRY(npk_linear_open(net, index, in, hidden, &layer->gate_and_up, err));
    NPK_TRY(npk_linear_open(net, index, out, ffn, &layer->down, err));
    net->widest = NPK_MAX(net->widest, npk_projection_width(layer->mixer.in.projection));
    net->widest = NPK_MAX(net->widest, npk_projection_width(layer->gate_and_up.projection));
    net->widest_mixed = NPK_MAX(net->widest_mixed, ffn);
    NPK_TRY(npk_net_floats(net, index, "input_layernorm.weight", hidden, true, &layer->mixer_norm,
                           err));
    return npk_net_floats(net, index, "post_attention_layernorm.weight", hidden, true,
                          &layer->ffn_norm, err);
}

static npk_status open_ends(npk_net *net, npk_error *err)
{
    uint32_t hidden = net->dims->hidden, vocab = net->dims->vocab;
    const npk_matrix_spec head[] = {{"lm_head", vocab}, {0}};
    const float *divisors;
    NPK_TRY(find_matrix(net, -1, "model.embed_tokens.weight", vocab, hidden, &net->embedding, err));
    NPK_TRY(npk_net_floats(net, -1, "model.norm.weight", hidden, true, &net->final_norm, err));
    NPK_TRY(npk_linear_open(net, -1, head, hidden, &net->head, err));
    NPK_TRY(npk_net_floats(net, -1, "rope_freqs.weight", npk_rope_pairs(net->model), false,
                           &divisors, err));
    return npk_rope_read(&net->rope, net->model, divisors, net->arena, err);
}

static npk_status allocate_batch(npk_net *net, npk_error *err)
{
    uint32_t batch = NPK_MIN(net->positions, NPK_NET_BATCH);
    net->hidden = npk_net_allocate(net, batch, net->dims->hidden);
    net->normed = npk_net_allocate(net, batch, net->dims->hidden);
    net->change = npk_net_allocate(net, batch, net->dims->hidden);
    net->wide = npk_net_allocate(net, batch, net->widest);
    net->mixed = npk_net_allocate(net, batch, net->widest_mixed);
    net->turns = npk_net_allocate(net, batch, 2 * (uint64_t)net->rope.pairs);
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
    npk_layer *layers = npk_arena_alloc(arena, model->dims.layers, sizeof *layers);
    if (!net || !layers)
        return npk_no_memory(err);
    *net = (npk_net){
        .job = job,
        .model = model,
        .dims = &model->dims,
        .ops = npk_ops_for(job->cpu),
        .arena = arena,
        .reader = {.cpu = job->cpu, .clamp = job->options.clamp},
        .epsilon = (float)npk_json_get_real(model->config, "rms_norm_eps", 1e-6),
        .layers = layers,
        .positions = positions,
    };
    NPK_TRY(npk_arena_own(arena, free_reader, &net->reader, err));
    NPK_TRY(npk_projector_open(job, model, in_float, arena, &net->projector, err));
    NPK_TRY(open_ends(net, err));
    for (uint32_t i = 0; i < model->dims.layers; i++)
        NPK_TRY(open_layer(net, (int)i, err));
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
        npk_rope_turns(&net->rope, first + i, net->turns + (size_t)i * 2 * net->rope.pairs);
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

static npk_status add_output(npk_net *net, const npk_linear *linear, npk_error *err)
{

    NPK_TRY(apply(linear, net->mixed, net->count, net->change, net->parts, err));
    for (size_t i = 0; i < (size_t)net->count * net->dims->hidden; i++)
        net->hidden[i] += net->change[i];
    return NPK_OK;
}

static npk_status gate_token(void *context, size_t token, int worker, npk_error *err)
{
    (void)worker, (void)err;
    npk_net *net = context;
    size_t ffn = net->dims->ffn;
    net->ops->silu_gate(net->mixed + token * ffn, npk_row(net->parts[UP], token),
                        npk_row(net->parts[GATE], token), ffn);
    return NPK_OK;
}

npk_status npk_net_layer(npk_net *net, uint32_t index, npk_error *err)
{
    const npk_layer *layer = &net->layers[index];
    normalise(net, layer->mixer_norm, 0, net->count);
    NPK_TRY(apply(&layer->mixer.in, net->normed, net->count, net->wide, net->parts, err));
    NPK_TRY(layer->mixer.mix(net, layer->mixer.state, err));
    NPK_TRY(add_output(net, &layer->mixer.out, err));

    normalise(net, layer->ffn_norm, 0, net->count);
    NPK_TRY(apply(&layer->gate_and_up, net->normed, net->count, net->wide, net->parts, err));
    NPK_TRY(npk_net_parallel(net, net->count, gate_token, net, err));
    NPK_TRY(add_output(net, &layer->down, err));
    return npk_job_advance(net->job, (uint64_t)net->count * net->dims->hidden * sizeof(float), 0,
                           err);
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
