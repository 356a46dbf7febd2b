/* Grouped-query attention, with optional QK norms and an optional gate on its output. */
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "forward/layers.h"

/* A work item takes up to this many queries through one head's cache together. */
enum { QUERIES = 16 };
enum { LINE_FLOATS = 16, FETCHED_FLOATS = 32 << 10 };
enum { Q, K, V }; /* in net->parts */

typedef struct {
    npk_net *net;
    const float *q_norm, *k_norm;
    float *keys, *values; /* [kv_heads][positions][head_dim] */
    bool gated;           /* Q has the queries, and then as many gates */
    size_t group;         /* heads that share a cache */
    size_t tokens_per_item;
} attention;

static void prepare_head(const npk_net *net, float *head, const float *norm, size_t token)
{
    if (norm)
        net->ops->rms_norm(head, head, norm, net->epsilon, net->dims->head_dim);
    npk_rotary_apply(&net->rotary, net->turns + token * 2 * net->rotary.pairs, head);
}

static npk_status cache_token(void *context, size_t token, int worker, npk_error *err)
{
    (void)worker, (void)err;
    const attention *a = context;
    const npk_net *net = a->net;
    size_t dim = net->dims->head_dim, heads = net->dims->kv_heads;
    for (size_t head = 0; head < heads; head++) {

        size_t to = (head * net->positions + net->first + token) * dim;
        memcpy(a->keys + to, npk_row(net->parts[K], token) + head * dim, dim * sizeof(float));
        memcpy(a->values + to, npk_row(net->parts[V], token) + head * dim, dim * sizeof(float));
        prepare_head(net, a->keys + to, a->k_norm, token);
    }
    return NPK_OK;
}

/* Between two tokens the weights push the cache out to memory. Asking for both halves at once
 * brings it back faster than reading it does. */
static void fetch_cache(const float *keys, const float *values, size_t count)
{
    for (size_t at = 0; at < NPK_MIN(count, FETCHED_FLOATS); at += LINE_FLOATS) {
        __builtin_prefetch(keys + at, 0, 2);
        __builtin_prefetch(values + at, 0, 2);
    }
}

/* Query i of an item is head i % group of its token i / group. */
static npk_status attend(void *context, size_t item, int worker, npk_error *err)
{
    (void)err;
    const attention *a = context;
    const npk_net *net = a->net;
    size_t dim = net->dims->head_dim, width = dim * net->dims->heads;
    size_t runs = NPK_DIV_UP(net->count, a->tokens_per_item), kv_head = item / runs;
    size_t first = item % runs * a->tokens_per_item;
    size_t tokens = NPK_MIN(a->tokens_per_item, net->count - first), queries = tokens * a->group;
    size_t seen = net->first + first + tokens, cache = kv_head * net->positions * dim;
    float *sums = net->scratch + (size_t)worker * net->scratch_floats;
    npk_rows heads = {sums + NPK_ROUND_UP(queries, LINE_FLOATS), dim};
    npk_rows scores = {heads.at + queries * dim, seen};

    if (net->count == 1)
        fetch_cache(a->keys + cache, a->values + cache, seen * dim);

    for (size_t i = 0; i < queries; i++) {
        size_t token = first + i / a->group, column = (kv_head * a->group + i % a->group) * dim;
        memcpy(heads.at + i * dim, npk_row(net->parts[Q], token) + column, dim * sizeof(float));
        prepare_head(net, heads.at + i * dim, a->q_norm, token);
    }
    net->ops->dots(scores, heads, (npk_rows){a->keys + cache, dim}, queries, seen, dim);
    for (size_t i = 0; i < queries; i++) {
        size_t visible = net->first + first + i / a->group + 1;
        float *row = scores.at + i * seen;
        sums[i] =
            net->ops->exponentials(row, 1 / sqrtf((float)net->model->arch.query_scalar), visible);
        memset(row + visible, 0, (seen - visible) * sizeof *row);
    }
    net->ops->mix(heads, scores, (npk_rows){a->values + cache, dim}, queries, dim, seen);

    for (size_t i = 0; i < queries; i++) {
        size_t token = first + i / a->group, column = (kv_head * a->group + i % a->group) * dim;
        float *out = net->mixed + token * width + column, share = 1 / sums[i];
        for (size_t j = 0; j < dim; j++)
            out[j] = heads.at[i * dim + j] * share;
        if (a->gated)
            net->ops->sigmoid_gate(out, out, npk_row(net->parts[Q], token) + width + column, dim);
    }
    return NPK_OK;
}

static npk_status combine(npk_net *net, void *state, npk_error *err)
{
    attention *a = state;
    size_t runs = NPK_DIV_UP(net->count, a->tokens_per_item);
    NPK_TRY(npk_net_parallel(net, net->count, cache_token, a, err));
    return npk_net_parallel(net, runs * net->dims->kv_heads, attend, a, err);
}

npk_status npk_attention_open(npk_net *net, int layer, npk_block *block, npk_error *err)
{
    static const char *const in[] = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj",
                                     NULL};
    static const char *const out[] = {"self_attn.o_proj", NULL};
    const npk_dims *dims = net->dims;
    attention *a = npk_arena_alloc(net->arena, 1, sizeof *a);
    if (!a)
        return npk_no_memory(err);
    size_t dim = dims->head_dim, width = dim * dims->heads, kv_width = dim * dims->kv_heads;
    a->net = net;

    a->group = dims->heads / dims->kv_heads;
    a->tokens_per_item = NPK_MAX(QUERIES / a->group, 1);
    block->combine = combine;
    block->state = a;

    NPK_TRY(npk_linear_open(net, layer, in, &block->in, err));
    NPK_TRY(npk_linear_open(net, layer, out, &block->out, err));
    NPK_TRY(npk_net_floats(net, layer, "self_attn.q_norm.weight", &a->q_norm, err));
    NPK_TRY(npk_net_floats(net, layer, "self_attn.k_norm.weight", &a->k_norm, err));
    a->gated = block->in.rows[Q] == 2 * width;

    size_t scratch = a->tokens_per_item * a->group * (1 + dim + net->positions) + LINE_FLOATS;
    net->scratch_floats = NPK_MAX(net->scratch_floats, scratch);

    a->keys = npk_net_allocate(net, net->positions, kv_width);
    a->values = npk_net_allocate(net, net->positions, kv_width);
    return a->keys && a->values ? NPK_OK : npk_no_memory(err);
}
