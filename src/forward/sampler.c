#include "forward/sampler.h"

#include <math.h>
#include <stdlib.h>

#include "base/random.h"

static int descending(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;
    return (a < b) - (a > b);
}

/* The least weight that the filters let through. The likeliest token has the weight 1. */
static float threshold(const npk_sampling *s, const float *weights, float *sorted, uint32_t vocab)
{
    static const float negligible = 1e-10f; /* sorting these too would take longer than the model */
    if (!s->top_k && !(s->top_p > 0 && s->top_p < 1))
        return (float)s->min_p;
    size_t count = 0, kept = 1;
    for (uint32_t id = 0; id < vocab; id++)
        if (weights[id] > negligible)
            sorted[count++] = weights[id];
    qsort(sorted, count, sizeof *sorted, descending);
    if (s->top_k && s->top_k < count)
        count = s->top_k;
    double total = 0, sum = sorted[0];
    for (size_t i = 0; i < count; i++)
        total += sorted[i];
    while (kept < count && (s->top_p <= 0 || sum < s->top_p * total))
        sum += sorted[kept++];
    return fmaxf(sorted[kept - 1], (float)s->min_p);
}

uint32_t npk_sample_token(const npk_ops *ops, const npk_sampling *sampling, uint64_t draw,
                          float *logits, float *spare, uint32_t vocab)
{
    uint32_t best = npk_largest(logits, vocab);
    if (sampling->temperature < 1e-6)
        return best;
    ops->exponentials(logits, (float)(1 / sampling->temperature), vocab);
    float least = threshold(sampling, logits, spare, vocab);
    double total = 0;
    for (uint32_t id = 0; id < vocab; id++)
        total += logits[id] = logits[id] < least ? 0 : logits[id];
    double left = total * ldexp((double)(npk_draw(sampling->seed, 0, draw) >> 11), -53);
    for (uint32_t id = 0; id < vocab; id++) {
        left -= logits[id];
        if (left < 0)
            return id;
    }
    return best;
}
