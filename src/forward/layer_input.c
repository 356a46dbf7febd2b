/* Gemma 4 gives each layer an input of its own, made from the token and its embedding. A block lets
 * it in through a gate. */
#include <math.h>

#include "forward/layers.h"

struct npk_layer_inputs {
    const npk_tensor *table;
    npk_linear projection;
    const float *norm;
    float *values; /* [token][layer][per_layer_input] */
};

npk_status npk_layer_inputs_make(npk_net *net, const uint32_t *tokens, npk_error *err)
{
    const npk_layer_inputs *in = net->layer_inputs;
    size_t size = net->dims->per_layer_input, all = size * net->dims->layers;
    float shrink = 1 / sqrtf((float)net->dims->hidden), grow = sqrtf((float)size);
    NPK_TRY(npk_linear_apply(net, &in->projection, net->hidden, net->count, net->wide, err));
    for (size_t token = 0; token < net->count; token++) {
        float *values = in->values + token * all, *projected = npk_row(net->parts[0], token);
        NPK_TRY(npk_tensor_floats(in->table, &net->reader, tokens[token], 1, values, err));
        for (size_t i = 0; i < all; i++)
            projected[i] *= shrink;
        for (size_t at = 0; at < all; at += size)
            net->ops->rms_norm(projected + at, projected + at, in->norm, net->epsilon, size);
        for (size_t i = 0; i < all; i++)
            values[i] = (projected[i] + values[i] * grow) * sqrtf(0.5f);
    }
    return NPK_OK;
}

static npk_status open_inputs(npk_net *net, npk_error *err)
{
    static const char *const projection[] = {"model.per_layer_model_proj", NULL};
    npk_layer_inputs *in = net->layer_inputs = npk_arena_alloc(net->arena, 1, sizeof *in);
    uint64_t all = (uint64_t)net->dims->per_layer_input * net->dims->layers;
    if (!in || !(in->values = npk_net_allocate(net, net->room.batch, all)))
        return npk_no_memory(err);
    in->table = npk_model_find(net->model, "model.per_layer_token_embd.weight");
    NPK_TRY(npk_net_floats(net, -1, "model.per_layer_proj_norm.weight", &in->norm, err));
    return npk_linear_open(net, -1, projection, &in->projection, err);
}

/* `state` is the first token's input for this layer. */
static npk_status combine(npk_net *net, void *state, npk_error *err)
{
    (void)err;
    size_t size = net->dims->per_layer_input;
    npk_rows inputs = {state, size * net->dims->layers};
    for (size_t token = 0; token < net->run.count; token++)
        npk_gate(net, net->mixed + token * size, npk_row(inputs, net->row + token),
                 npk_row(net->parts[0], token), size);
    return NPK_OK;
}

npk_status npk_layer_input_open(npk_net *net, int layer, npk_block *block, npk_error *err)
{
    static const char *const in[] = {"inp_gate", NULL};
    static const char *const out[] = {"per_layer_projection", NULL};
    if (!net->layer_inputs)
        NPK_TRY(open_inputs(net, err));
    block->combine = combine;
    block->state = net->layer_inputs->values + (size_t)layer * net->dims->per_layer_input;
    NPK_TRY(npk_linear_open(net, layer, in, &block->in, err));
    return npk_linear_open(net, layer, out, &block->out, err);
}
