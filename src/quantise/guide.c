/* The order of the columns, the weights of the tokens, and the guide that has no more than that. */
#include <stdlib.h>

#include "base/checked.h"
#include "codec/floats.h"
#include "quantise/tokens.h"

enum { USUAL_TRIALS = 16 };

typedef struct {
    double value;
    uint32_t index;
} ranked;

static int largest_first(const void *left, const void *right)
{
    const ranked *a = left, *b = right;
    if (a->value != b->value)
        return a->value > b->value ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static npk_status not_finite(npk_error *err)
{
    return npk_refuse(err, "the model computes NaN or infinity");
}

/* What matters most goes first, while there are most columns left to make up for it. */
static npk_status start_guide(const float *squares, uint32_t cols, npk_arena *arena,
                              npk_guide *guide, npk_error *err)
{
    uint32_t count = cols / NPK_GROUP;
    ranked *groups = npk_arena_alloc(arena, count, sizeof *groups);
    *guide = (npk_guide){
        .cols = cols,
        .order = npk_arena_alloc(arena, cols, sizeof *guide->order),
        .importance = npk_arena_alloc(arena, cols, sizeof(float)),
        .within = npk_arena_alloc(arena, cols, NPK_GROUP * sizeof(float)),
        .trials = USUAL_TRIALS,
    };
    if (!groups || !guide->order || !guide->importance || !guide->within)
        return npk_no_memory(err);
    if (npk_floats_first_nonfinite(NPK_CPU_SCALAR, squares, cols) < cols)
        return not_finite(err);
    for (uint32_t j = 0; j < cols; j++)
        groups[j / NPK_GROUP] = (ranked){groups[j / NPK_GROUP].value + squares[j], j / NPK_GROUP};
    qsort(groups, count, sizeof *groups, largest_first);
    for (uint32_t g = 0; g < count; g++) {
        ranked columns[NPK_GROUP];
        for (uint32_t c = 0, j = groups[g].index * NPK_GROUP; c < NPK_GROUP; c++, j++)
            columns[c] = (ranked){squares[j], j};
        qsort(columns, NPK_GROUP, sizeof *columns, largest_first);
        for (uint32_t c = 0; c < NPK_GROUP; c++)
            guide->order[g * NPK_GROUP + c] = columns[c].index;
    }
    return NPK_OK;
}

npk_status npk_guide_finish(npk_guide *guide, npk_error *err)
{
    for (float *group = guide->importance; group < guide->importance + guide->cols;
         group += NPK_GROUP) {
        if (npk_floats_first_nonfinite(NPK_CPU_SCALAR, group, NPK_GROUP) < NPK_GROUP)
            return not_finite(err);
        float most = group[npk_largest(group, NPK_GROUP)];
        for (size_t c = 0; c < NPK_GROUP; c++)
            group[c] = most > 0 ? fmaxf(group[c] / most, 1e-8f) : 1;
    }
    return NPK_OK;
}

npk_status npk_guide_of_squares(const float *squares, uint32_t cols, npk_arena *arena,
                                npk_guide *guide, npk_error *err)
{
    NPK_TRY(start_guide(squares, cols, arena, guide, err));
    float least = 0.01f * squares[guide->order[npk_middle_column(guide)]];
    for (uint32_t j = 0; j < cols; j++)
        guide->importance[j] = squares[guide->order[j]] + least;
    return npk_guide_finish(guide, err);
}

float npk_token_gain(const npk_weighed *w, size_t token)
{
    const npk_sample *s = w->sample;
    float share = s->is_first[token] ? s->first_share / (float)w->first : 1 / (float)w->later;
    return sqrtf(s->weights[token] * share);
}

void npk_token_inputs(const npk_weighed *w, const npk_guide *guide, size_t token, float *to)
{
    const float *inputs = w->sample->inputs + token * guide->cols;
    float gain = npk_token_gain(w, token);
    for (uint32_t j = 0; j < guide->cols; j++)
        to[j] = gain * inputs[guide->order[j]];
}

npk_status npk_weigh(const npk_sample *sample, npk_arena *arena, npk_weighed *w, npk_guide *guide,
                     npk_error *err)
{
    size_t cols = sample->cols;
    float *later = npk_arena_alloc(arena, 5 * cols, sizeof *later);
    if (!later)
        return npk_no_memory(err);
    float *first = later + cols, *both = first + cols;
    *w = (npk_weighed){sample, .later_squares = both + cols, .first_squares = both + 2 * cols};
    for (size_t token = 0; token < sample->count; token++)
        w->first += sample->is_first[token];
    w->later = sample->count - w->first;
    for (size_t token = 0; token < sample->count; token++) {
        const float *inputs = sample->inputs + token * cols;
        float *sums = sample->is_first[token] ? first : later, gain = npk_token_gain(w, token);
        for (size_t j = 0; j < cols; j++)
            sums[j] += gain * inputs[j] * (gain * inputs[j]);
    }
    for (size_t j = 0; j < cols; j++)
        both[j] = later[j] + first[j];
    NPK_TRY(start_guide(both, sample->cols, arena, guide, err));
    for (size_t j = 0; j < cols; j++) {
        w->later_squares[j] = later[guide->order[j]];
        w->first_squares[j] = first[guide->order[j]];
    }
    return NPK_OK;
}
