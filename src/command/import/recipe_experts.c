/* A block of experts. Each is fitted to the tokens that the router sends it. The two streams route
 * differently, so experts make up for no misses; the next mixer does. */
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "command/import/streams.h"

/* An expert with fewer tokens than FEWEST is lent others, which count for little. With fewer than
 * ENOUGH, it gets the quick recipe. */
enum { FEWEST = 48, ENOUGH = 512 };
#define LENT_SHARE  0.05f
#define FIRST_SHARE (1.0f / 512)

typedef struct {
    npk_streams *s;
    float *normed, *routing; /* of every token */
    uint32_t *chosen;        /* one expert's tokens, */
    bool *is_first;          /* and which of them open a text */
} routed;

static npk_status route_all(routed *r, const npk_block *block, npk_error *err)
{
    npk_streams *s = r->s;
    size_t choices = s->net->dims->experts + 1;
    for (const npk_batch *batch = s->batches; batch < s->batches_end; batch++) {
        NPK_TRY(npk_streams_load(s, block, s->last, batch, err));
        NPK_TRY(npk_route_tokens(s->net, block->state, err));
        memcpy(r->normed + batch->first_token * s->width, s->net->normed,
               batch->tokens * s->width * sizeof(float));
        memcpy(r->routing + batch->first_token * choices, s->net->routing,
               batch->tokens * choices * sizeof(float));
    }
    return NPK_OK;
}

/* Sets `chosen`, `is_first` and the weights, and returns how many there are. */
static size_t choose_tokens(routed *r, uint32_t expert)
{
    npk_streams *s = r->s;
    npk_rows shares = {r->routing + expert, s->net->dims->experts + 1};
    size_t own = 0, count = 0;
    for (size_t token = 0; token < s->count; token++)
        own += *npk_row(shares, token) != 0;
    size_t every = own < FEWEST ? NPK_MAX(s->count / (FEWEST - own), 1) : 0;
    for (size_t token = 0; token < s->count; token++) {
        float share = *npk_row(shares, token);
        if (share == 0 && every && token % every == expert % every)
            share = LENT_SHARE;
        if (share == 0)
            continue;
        r->chosen[count] = (uint32_t)token;
        r->is_first[count] = s->is_first[token];
        s->weights[count++] =
            share * share * npk_weight_against(s, s->streams[s->last] + token * s->width);
    }
    return count;
}

static void gather(const routed *r, size_t first, size_t count, float *to)
{
    size_t width = r->s->width;
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * width, r->normed + r->chosen[first + i] * width, width * sizeof(float));
}

static npk_status fit_expert(routed *r, npk_expert *e, uint32_t number, npk_error *err)
{
    npk_streams *s = r->s;
    npk_net *net = s->net;
    uint32_t stacked = number < net->dims->experts ? number : 0;
    if (!npk_streams_want(s, &e->in, stacked) && !npk_streams_want(s, &e->out, stacked))
        return NPK_OK;
    npk_sample sample = {choose_tokens(r, number),  e->in.cols, s->inputs, s->weights, r->is_first,
                         .first_share = FIRST_SHARE};
    bool rereads = s->last == NPK_WRITTEN, full = rereads && sample.count >= ENOUGH;
    s->rare_experts += rereads && !full;
    gather(r, 0, sample.count, s->inputs);
    NPK_TRY(npk_streams_fit(s, &e->in, stacked, &sample, full, rereads ? &e->in : NULL, err));

    sample.cols = e->out.cols;
    for (size_t first = 0, count; first < sample.count; first += count) {
        count = NPK_MIN(sample.count - first, net->room.batch);
        gather(r, first, count, net->gathered);
        NPK_TRY(npk_expert_mix(net, e, (uint32_t)count, err));
        memcpy(s->inputs + first * sample.cols, net->mixed, count * sample.cols * sizeof(float));
    }
    return npk_streams_fit(s, &e->out, stacked, &sample, full, rereads ? &e->out : NULL, err);
}

static npk_status fit_all(routed *r, npk_block *block, npk_error *err)
{
    npk_streams *s = r->s;
    npk_mixture *mixture = block->state;
    if (!r->normed || !r->routing || !r->chosen || !r->is_first)
        return npk_no_memory(err);
    NPK_TRY(route_all(r, block, err));
    if (s->last == NPK_WRITTEN) /* while the experts are still the source's */
        NPK_TRY(npk_streams_advance(s, block, NPK_EXACT, err));
    for (uint32_t i = 0; i < mixture->count; i++)
        NPK_TRY(fit_expert(r, &mixture->all[i], i, err));
    return npk_streams_advance(s, block, s->last, err);
}

npk_status npk_fit_experts(npk_streams *s, npk_block *block, npk_error *err)
{
    npk_arena arena = {0};
    routed r = {
        s,
        npk_arena_alloc(&arena, s->count, s->width * sizeof(float)),
        npk_arena_alloc(&arena, s->count, (s->net->dims->experts + 1) * sizeof(float)),
        npk_arena_alloc(&arena, s->count, sizeof(uint32_t)),
        npk_arena_alloc(&arena, s->count, sizeof(bool)),
    };
    npk_status status = fit_all(&r, block, err);
    npk_arena_free(&arena);
    return status;
}
