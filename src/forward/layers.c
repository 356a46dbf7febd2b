#include "forward/layers.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "forward/npu_arithmetic.h"

float *npk_net_allocate(npk_net *net, uint64_t rows, uint64_t cols)
{
    uint64_t count;
    if (!npk_mul(rows, cols, &count) || count > SIZE_MAX / 8)
        return NULL;
    char *memory = calloc(count * sizeof(float) + NPK_CACHE_LINE, 1);
    if (!memory || npk_arena_own(net->arena, free, memory, NULL) != NPK_OK)
        return NULL;
    return (float *)(memory + NPK_CACHE_LINE - (uintptr_t)memory % NPK_CACHE_LINE);
}

static const npk_tensor *find(const npk_net *net, int layer, const char *name)
{
    return layer < 0 ? npk_model_find(net->model, name)
                     : npk_model_find_in_layer(net->model, (uint32_t)layer, name);
}

npk_status npk_net_read(npk_net *net, const npk_tensor *tensor, const float **values,
                        npk_error *err)
{
    *values = NULL;
    if (!tensor)
        return NPK_OK;
    float *floats = npk_net_allocate(net, tensor->rows, tensor->cols);
    *values = floats;
    return floats ? npk_tensor_floats(tensor, &net->reader, 0, tensor->rows, floats, err)
                  : npk_no_memory(err);
}

npk_status npk_net_floats(npk_net *net, int layer, const char *name, const float **values,
                          npk_error *err)
{
    return npk_net_read(net, name ? find(net, layer, name) : NULL, values, err);
}

void npk_net_store(const npk_net *net, float *values, size_t count)
{
    if (net->arithmetic == NPK_AS_FLM)
        npk_npu_round(values, count);
}

/* tanh(u) is 2 sigmoid(2 u) - 1. */
void npk_soft_cap(const npk_net *net, float *x, size_t count, float cap)
{
    float twice[256];
    for (size_t at = 0, run; at < count; at += run, x += run) {
        run = NPK_MIN(count - at, NPK_COUNT(twice));
        for (size_t i = 0; i < run; i++) {
            twice[i] = 2 * cap;
            x[i] *= 2 / cap;
        }
        net->ops->sigmoid_gate(x, twice, x, run);
        for (size_t i = 0; i < run; i++)
            x[i] -= cap;
    }
}

npk_status npk_linear_of(npk_net *net, const npk_tensor *const *matrices, size_t count,
                         npk_linear *linear, npk_error *err)
{
    for (size_t i = 0; i < count; i++) {
        linear->matrices[i] = matrices[i];
        linear->rows[i] = matrices[i]->rows;
        linear->cols = matrices[i]->cols;
    }
    linear->count = count;
    NPK_TRY(npk_projection_open(net->projector, matrices, count, &linear->projection, err));
    if (linear != &net->head)
        net->widest = NPK_MAX(net->widest, npk_projection_width(linear->projection));
    net->widest_mixed = NPK_MAX(net->widest_mixed, linear->cols);
    return NPK_OK;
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
    }
    return npk_linear_of(net, matrices, count, linear, err);
}

npk_status npk_linear_apply(npk_net *net, const npk_linear *linear, float *x, uint32_t count,
                            float *y, npk_error *err)
{
    npk_net_store(net, x, (size_t)count * linear->cols);
    NPK_TRY(npk_projection_apply(linear->projection, x, count, y, net->parts, err));
    for (size_t i = 0; i < linear->count; i++) {
        for (size_t token = 0; token < count; token++) {
            float *outputs = npk_row(net->parts[i], token);
            for (size_t row = 0; linear->biases[i] && row < linear->rows[i]; row++)
                outputs[row] += linear->biases[i][row];
            npk_net_store(net, outputs, linear->rows[i]);
        }
    }
    return NPK_OK;
}
