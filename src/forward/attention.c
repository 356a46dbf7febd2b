/* Grouped-query attention. It may have norms on its heads, a window, a cap on its scores, sinks, a
 * gate on its output, or the keys and values of an earlier layer. */
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "forward/layers.h"
#include "forward/npu_arithmetic.h"

/* A work item takes up to this many queries through one head's cache together. */
enum { QUERIES = 16 };
enum { LINE_FLOATS = 16, FETCHED_FLOATS = 32 << 10 };
enum { Q, K, V }; /* in net->parts */

typedef struct {
    npk_net *net;
    const npk_rotary *rotary;
    const float *q_norm, *k_norm;
    const float *sinks;   /* for each head, the score of a token whose value is 0; or NULL */
    float *keys, *values; /* [caches][kv_heads][positions][dim] */
    uint32_t caches;
    bool borrows; /* an earlier layer fills those */
    bool gated;   /* Q has the queries, and then as many gates */
    size_t dim, window, kv_heads;
    size_t value_part; /* V, or K where the keys serve as values */
    size_t group;      /* heads that share a cache */
    size_t tokens_per_item;
} attention;

static void prepare_head(const attention *a, float *head, const float *norm, size_t token)
{
    bool after = a->net->model->family->norms_after_rope;
    if (after)
        npk_rotary_apply(a->rotary, a->net->row + token, head);
    if (norm)
        a->net->ops->rms_norm(head, head, norm, a->net->epsilon, a->dim);
    if (!after)
        npk_rotary_apply(a->rotary, a->net->row + token, head);
    if (a->net->arithmetic == NPK_AS_FLM) {
        npk_npu_round(head, a->dim);
        npk_npu_share_exponents_along(head, a->dim);
    }
}

/* Where the text that is running keeps this position of a head. */
static size_t cached_at(const attention *a, size_t head, size_t position)
{
    const npk_net *net = a->net;
    size_t cache = net->run.text % a->caches;
    return ((cache * a->kv_heads + head) * net->room.positions + position) * a->dim;
}

static npk_status cache_token(void *context, size_t token, int worker, npk_error *err)
{
    (void)worker, (void)err;
    const attention *a = context;
    const npk_net *net = a->net;
    size_t dim = a->dim;
    for (size_t head = 0; head < a->kv_heads; head++) {
        size_t to = cached_at(a, head, net->run.first + token);
        memcpy(a->keys + to, npk_row(net->parts[K], token) + head * dim, dim * sizeof(float));
        memcpy(a->values + to, npk_row(net->parts[a->value_part], token) + head * dim,
               dim * sizeof(float));
        prepare_head(a, a->keys + to, a->k_norm, token);
        if (net->model->family->normalises_values)
            net->ops->rms_norm(a->values + to, a->values + to, NULL, net->epsilon, dim);
        npk_net_store(net, a->values + to, dim);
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

static size_t oldest_visible(const attention *a, size_t position)
{
    return a->window && position >= a->window ? position + 1 - a->window : 0;
}

/* Makes weights of the scores from `from` to `to`, and 0 of the others. Returns their sum. `row`
 * has room for one more than `length`. */
static float weigh(const attention *a, float *row, size_t from, size_t to, size_t length,
                   size_t head)
{
    const npk_net *net = a->net;
    float scale = 1 / sqrtf((float)net->model->arch.query_scalar);
    if (net->model->arch.score_cap > 0)
        npk_soft_cap(net, row + from, to - from, (float)net->model->arch.score_cap / scale);
    if (a->sinks)
        row[to] = a->sinks[head] / scale;
    float sum = net->ops->exponentials(row + from, scale, to - from + (a->sinks != NULL));
    memset(row, 0, from * sizeof *row);
    memset(row + to, 0, (length - to) * sizeof *row);
    if (net->arithmetic == NPK_AS_FLM)
        npk_npu_share_exponents_along(row, length);
    return sum;
}

/* Query i of an item is head i % group of its token i / group. */
static npk_status attend(void *context, size_t item, int worker, npk_error *err)
{
    (void)err;
    const attention *a = context;
    const npk_net *net = a->net;
    size_t dim = a->dim, width = dim * net->dims->heads;
    size_t runs = NPK_DIV_UP(net->run.count, a->tokens_per_item), kv_head = item / runs;
    size_t first = item % runs * a->tokens_per_item;
    size_t tokens = NPK_MIN(a->tokens_per_item, net->run.count - first),
           queries = tokens * a->group;
    size_t oldest = oldest_visible(a, net->run.first + first),
           seen = net->run.first + first + tokens - oldest;
    size_t cache = cached_at(a, kv_head, oldest);
    float *sums = net->scratch + (size_t)worker * net->scratch_floats;
    npk_rows heads = {sums + NPK_ROUND_UP(queries, LINE_FLOATS), dim};
    npk_rows scores = {heads.at + queries * dim, seen + 1}, values = {a->values + cache, dim};

    if (net->run.count == 1)
        fetch_cache(a->keys + cache, values.at, seen * dim);
    if (net->arithmetic == NPK_AS_FLM) {
        values.at = memcpy(npk_row(scores, queries), values.at, seen * dim * sizeof(float));
        npk_npu_share_exponents(values, seen, dim);
    }

    for (size_t i = 0; i < queries; i++) {
        size_t token = first + i / a->group, column = (kv_head * a->group + i % a->group) * dim;
        memcpy(heads.at + i * dim, npk_row(net->parts[Q], token) + column, dim * sizeof(float));
        prepare_head(a, heads.at + i * dim, a->q_norm, token);
    }
    net->ops->dots(scores, heads, (npk_rows){a->keys + cache, dim}, queries, seen, dim);
    for (size_t i = 0; i < queries; i++) {
        size_t position = net->run.first + first + i / a->group;
        sums[i] = weigh(a, npk_row(scores, i), oldest_visible(a, position) - oldest,
                        position + 1 - oldest, seen, kv_head * a->group + i % a->group);
    }
    net->ops->mix(heads, scores, values, queries, dim, seen);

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
    size_t runs = NPK_DIV_UP(net->run.count, a->tokens_per_item);
    if (!a->borrows)
        NPK_TRY(npk_net_parallel(net, net->run.count, cache_token, a, err));
    return npk_net_parallel(net, runs * a->kv_heads, attend, a, err);
}

/* The last layers of Gemma 4 use the cache of the latest layer of their kind. */
static npk_status open_cache(attention *a, int layer, npk_error *err)
{
    npk_net *net = a->net;
    const npk_layer_kind *kinds = net->dims->layer_kinds;
    if (!a->borrows) {
        bool lends = net->dims->kv_shared_layers;
        for (uint32_t i = (uint32_t)layer + 1; i + net->dims->kv_shared_layers < net->dims->layers;
             i++)
            lends &= kinds[i] != kinds[layer];
        a->caches = lends ? net->room.texts : npk_net_caches(net);
        uint64_t rows = (uint64_t)a->caches * net->room.positions;
        a->keys = npk_net_allocate(net, rows, a->dim * a->kv_heads);
        a->values = npk_net_allocate(net, rows, a->dim * a->kv_heads);
        return a->keys && a->values ? NPK_OK : npk_no_memory(err);
    }
    int lender = layer - 1;
    while (lender >= 0 && kinds[lender] != kinds[layer])
        lender--;
    if (lender < 0)
        return npk_refuse(
            err, "%s: num_kv_shared_layers leaves layer %d no layer of its kind to share with",
            net->model->path, layer);
    const attention *other = net->blocks[(size_t)lender * net->blocks_per_layer].state;
    a->caches = other->caches;
    a->keys = other->keys;
    a->values = other->values;
    return NPK_OK;
}

npk_status npk_attention_open(npk_net *net, int layer, npk_block *block, npk_error *err)
{
    static const char *const out[] = {"self_attn.o_proj", NULL};
    const char *in[] = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", NULL};
    const npk_dims *dims = net->dims;
    const npk_arch *arch = &net->model->arch;
    attention *a = block->state = npk_arena_alloc(net->arena, 1, sizeof *a);
    if (!a)
        return npk_no_memory(err);
    block->combine = combine;
    *a = (attention){
        .net = net,
        .rotary =
            &net->rotaries[net->rotaries[1].pairs && npk_layer_slides(arch, dims, (uint32_t)layer)],
        .borrows = (uint32_t)layer + dims->kv_shared_layers >= dims->layers,
        .dim = npk_extent_length(NPK_HEAD_DIM, dims, layer),
        .window = (size_t)fmin(npk_layer_window(arch, dims, (uint32_t)layer), net->room.positions),
        .value_part =
            npk_model_find_in_layer(net->model, (uint32_t)layer, "self_attn.v_proj.weight") ? V : K,
    };
    a->kv_heads = npk_extent_length(NPK_KEYS, dims, layer) / a->dim;
    a->group = dims->heads / a->kv_heads;
    if (2 * (size_t)a->rotary->pairs > a->dim)
        return npk_refuse(err, "%s: the heads of layer %d are too small for its RoPE",
                          net->model->path, layer);
    /* The NPU's blocks of values depend on how many a query sees. */
    a->tokens_per_item = net->arithmetic == NPK_AS_FLM ? 1 : NPK_MAX(QUERIES / a->group, 1);
    in[a->borrows ? K : a->value_part + 1] = NULL;

    NPK_TRY(npk_linear_open(net, layer, in, &block->in, err));
    NPK_TRY(npk_linear_open(net, layer, out, &block->out, err));
    NPK_TRY(npk_net_floats(net, layer, "self_attn.q_norm.weight", &a->q_norm, err));
    NPK_TRY(npk_net_floats(net, layer, "self_attn.k_norm.weight", &a->k_norm, err));
    NPK_TRY(npk_net_floats(net, layer, "self_attn.sinks.weight", &a->sinks, err));
    a->gated = block->in.rows[Q] == 2 * a->dim * dims->heads;

    size_t scratch =
        a->tokens_per_item * a->group * (2 + a->dim + net->room.positions) + LINE_FLOATS;
    scratch += net->arithmetic == NPK_AS_FLM ? net->room.positions * a->dim : 0;
    net->scratch_floats = NPK_MAX(net->scratch_floats, scratch);
    return open_cache(a, layer, err);
}
