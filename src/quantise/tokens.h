/* What the makers of guides share. */
#ifndef NPK_QUANTISE_TOKENS_H
#define NPK_QUANTISE_TOKENS_H

#include "quantise/guide.h"

enum { NPK_MAX_RANK = 40 };

typedef struct {
    const npk_sample *sample;
    size_t later, first; /* how many tokens there are of each kind */
    float *later_squares,
        *first_squares; /* [cols]: their shares of H's diagonal, in the guide's order */
} npk_weighed;

/* Weighs the sample, and starts a guide with its order. */
npk_status npk_weigh(const npk_sample *sample, npk_arena *arena, npk_weighed *weighed,
                     npk_guide *guide, npk_error *err);

/* The factor by which a token's values make H = sum of x x'. */
float npk_token_gain(const npk_weighed *weighed, size_t token);

/* A token's inputs times that, in the guide's order. */
void npk_token_inputs(const npk_weighed *weighed, const npk_guide *guide, size_t token, float *to);

/* In the guide's order, one of middling weight. */
static inline size_t npk_middle_column(const npk_guide *guide)
{
    return (size_t)guide->cols / NPK_GROUP / 2 * NPK_GROUP + NPK_GROUP / 2;
}

/* Scales each group's importances to at most 1, and checks them. */
npk_status npk_guide_finish(npk_guide *guide, npk_error *err);

#endif
