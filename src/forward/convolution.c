/* LFM2's short convolution: c * conv(b * x), over the last few tokens of each channel. */
#include <string.h>

#include "forward/layers.h"

typedef struct {
    float *taps;    /* [kernel][hidden], the oldest first */
    float *history; /* b * x: [caches][position % kernel][hidden] */
} convolution;

static npk_status combine(npk_net *net, void *state, npk_error *err)
{
    (void)err;
    const convolution *v = state;
    size_t width = net->dims->hidden, taps = net->dims->conv_kernel;
    float *history = v->history + net->run.text % npk_net_caches(net) * taps * width;
    for (size_t token = 0; token < net->run.count; token++) {
        size_t position = net->run.first + token;
        const float *b = npk_row(net->parts[0], token), *c = b + width, *x = c + width;
        float *newest = history + position % taps * width, *out = net->mixed + token * width;
        for (size_t i = 0; i < width; i++)
            newest[i] = b[i] * x[i];
        memset(out, 0, width * sizeof *out);
        for (size_t age = 0; age < taps && age <= position; age++)
            net->ops->add_products(out, v->taps + (taps - 1 - age) * width,
                                   history + (position - age) % taps * width, width);
        for (size_t i = 0; i < width; i++)
            out[i] *= c[i];
    }
    return NPK_OK;
}

npk_status npk_convolution_open(npk_net *net, int layer, npk_block *block, npk_error *err)
{
    static const char *const in[] = {"shortconv.in_proj", NULL};
    static const char *const out[] = {"shortconv.out_proj", NULL};
    size_t width = net->dims->hidden, taps = net->dims->conv_kernel;
    const float *by_channel;
    NPK_TRY(npk_linear_open(net, layer, in, &block->in, err));
    NPK_TRY(npk_linear_open(net, layer, out, &block->out, err));
    NPK_TRY(npk_net_floats(net, layer, "shortconv.conv.weight", &by_channel, err));

    convolution *v = block->state = npk_arena_alloc(net->arena, 1, sizeof *v);
    if (!v || !(v->taps = npk_net_allocate(net, (1 + npk_net_caches(net)) * taps, width)))
        return npk_no_memory(err);
    v->history = v->taps + taps * width;
    for (size_t i = 0; i < width * taps; i++)
        v->taps[i % taps * width + i / taps] = by_channel[i];
    block->combine = combine;
    return NPK_OK;
}
