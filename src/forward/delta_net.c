/* Qwen3.5's gated delta net. In place of a cache, each value head keeps a matrix S[key][value]:
 *
 *     q, k, v = silu(convolution over the last few tokens);  q and k are made unit vectors
 *     decay   = exp(a * softplus(alpha + dt_bias))
 *     S       = decay * S + k (sigmoid(beta) * (v - decay * k S))^T
 *     output  = norm(q S / sqrt(key_dim)) * silu(gate) */
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "forward/layers.h"

enum { QKV, GATE, ALPHA, BETA }; /* in net->parts */

typedef struct {
    npk_net *net;
    size_t channels; /* queries, keys, then values */
    size_t group;    /* value heads that share a key head */
    const float *a, *dt_bias, *norm;
    float *taps;    /* [conv_kernel][channels], the newest token's last */
    float *history; /* [caches][conv_kernel][channels], by position modulo conv_kernel */
    float *states;  /* [caches][value_heads][key_dim][value_dim] */
} delta_net;

/* Channels [first, first + count) of one token. */
static void convolve(const delta_net *d, size_t token, size_t first, size_t count, float *out)
{
    const npk_net *net = d->net;
    size_t taps = net->dims->conv_kernel, position = net->run.first + token;
    float *history = d->history + net->run.text % npk_net_caches(net) * taps * d->channels;
    memcpy(history + position % taps * d->channels + first, npk_row(net->parts[QKV], token) + first,
           count * sizeof *out);
    memset(out, 0, count * sizeof *out);
    for (size_t age = 0; age < taps && age <= position; age++)
        net->ops->add_products(out, d->taps + (taps - 1 - age) * d->channels + first,
                               history + (position - age) % taps * d->channels + first, count);
    net->ops->sigmoid_gate(out, out, out, count);
}

/* Through double, since C libraries differ in the last bit of expf. */
static float exponential(float x)
{
    return (float)exp((double)x);
}

static float softplus(float x)
{
    return x > 20 ? x : (float)log1p(exp((double)x));
}

/* `key_query` is k and then q. `v` is used up, and `recalled` has room for two heads. */
static void step_head(const delta_net *d, size_t token, size_t head, float *key_query,
                      float overlap, float *v, float *recalled)
{
    const npk_net *net = d->net;
    size_t key_dim = net->dims->key_dim, dim = net->dims->value_dim;

    size_t cache = net->run.text % npk_net_caches(net);
    float *state = d->states + (cache * net->dims->value_heads + head) * key_dim * dim;
    float *out = net->mixed + (token * net->dims->value_heads + head) * dim;
    if (net->run.first + token == 0)
        memset(state, 0, key_dim * dim * sizeof *state);
    float decay = exponential(d->a[head] *
                              softplus(npk_row(net->parts[ALPHA], token)[head] + d->dt_bias[head]));
    decay = decay < 0x1p-60f ? 0 : decay; /* subnormal numbers are slow */
    float rate = 1 / (1 + exponential(-npk_row(net->parts[BETA], token)[head]));

    /* One pass over the old S gives both k S and, with the change added here, the new q S. */
    net->ops->mix((npk_rows){recalled, dim}, (npk_rows){key_query, key_dim}, (npk_rows){state, dim},
                  2, dim, key_dim);
    float scale = 1 / sqrtf((float)key_dim);
    for (size_t i = 0; i < dim; i++) {
        v[i] = rate * (v[i] - decay * recalled[i]);
        out[i] = (decay * recalled[dim + i] + overlap * v[i]) * scale;
    }
    net->ops->decay_and_add(state, decay, key_query, v, key_dim, dim);
    net->ops->rms_norm(out, out, d->norm, net->epsilon, dim);
    net->ops->silu_gate(out, out, npk_row(net->parts[GATE], token) + head * dim, dim);
}

static float dot(const npk_net *net, float *a, float *b, size_t count)
{
    float result;
    net->ops->dots((npk_rows){&result, 0}, (npk_rows){a, 0}, (npk_rows){b, 0}, 1, 1, count);
    return result;
}

static void make_unit(const npk_net *net, float *x, size_t count)
{
    float scale = 1 / sqrtf(dot(net, x, x, count) + 1e-6f);
    for (size_t i = 0; i < count; i++)
        x[i] *= scale;
}

static npk_status step_key_head(void *context, size_t head, int worker, npk_error *err)
{
    (void)err;
    const delta_net *d = context;
    const npk_net *net = d->net;
    size_t key_dim = net->dims->key_dim, keys = key_dim * net->dims->key_heads;
    size_t dim = net->dims->value_dim, values = d->group * dim;
    float *k = net->scratch + (size_t)worker * net->scratch_floats, *q = k + key_dim;
    float *v = q + key_dim;
    for (size_t token = 0; token < net->run.count; token++) {
        convolve(d, token, head * key_dim, key_dim, q);
        convolve(d, token, keys + head * key_dim, key_dim, k);
        convolve(d, token, 2 * keys + head * values, values, v);
        make_unit(net, q, key_dim);
        make_unit(net, k, key_dim);
        float overlap = dot(net, q, k, key_dim);
        for (size_t i = 0; i < d->group; i++)
            step_head(d, token, head * d->group + i, k, overlap, v + i * dim, v + values);
    }
    return NPK_OK;
}

static npk_status combine(npk_net *net, void *state, npk_error *err)
{
    return npk_net_parallel(net, net->dims->key_heads, step_key_head, state, err);
}

static npk_status read_small_tensors(delta_net *d, int layer, npk_error *err)
{
    npk_net *net = d->net;
    size_t taps = net->dims->conv_kernel;
    const float *by_channel;
    NPK_TRY(npk_net_floats(net, layer, "linear_attn.ssm_a", &d->a, err));
    NPK_TRY(npk_net_floats(net, layer, "linear_attn.ssm_dt.bias", &d->dt_bias, err));
    NPK_TRY(npk_net_floats(net, layer, "linear_attn.ssm_norm.weight", &d->norm, err));
    NPK_TRY(npk_net_floats(net, layer, "linear_attn.ssm_conv1d.weight", &by_channel, err));
    d->taps = npk_net_allocate(net, taps, d->channels);
    if (!d->taps)
        return npk_no_memory(err);
    for (size_t i = 0; i < d->channels * taps; i++)
        d->taps[i % taps * d->channels + i / taps] = by_channel[i];
    return NPK_OK;
}

npk_status npk_delta_net_open(npk_net *net, int layer, npk_block *block, npk_error *err)
{
    static const char *const in[] = {"linear_attn.qkv_proj", "self_attn.gate_proj",
                                     "linear_attn.ssm_alpha_proj", "linear_attn.ssm_beta_proj",
                                     NULL};
    static const char *const out[] = {"linear_attn.ssm_out_proj", NULL};
    const npk_dims *dims = net->dims;
    delta_net *d = npk_arena_alloc(net->arena, 1, sizeof *d);
    if (!d)
        return npk_no_memory(err);
    NPK_TRY(npk_linear_open(net, layer, in, &block->in, err));
    NPK_TRY(npk_linear_open(net, layer, out, &block->out, err));
    size_t key_dim = dims->key_dim, dim = dims->value_dim, width = block->out.cols;
    d->net = net;
    d->channels = block->in.rows[QKV];
    d->group = dims->value_heads / dims->key_heads;
    block->combine = combine;
    block->state = d;
    NPK_TRY(read_small_tensors(d, layer, err));

    net->scratch_floats = NPK_MAX(net->scratch_floats, 2 * key_dim + (d->group + 2) * dim);

    d->history =
        npk_net_allocate(net, (uint64_t)npk_net_caches(net) * dims->conv_kernel, d->channels);
    d->states = npk_net_allocate(net, npk_net_caches(net) * key_dim, width);
    return d->history && d->states ? NPK_OK : npk_no_memory(err);
}
