/* The search of walk.h. Written on lanes, one row of the band to a lane; include codec/lanes.h or a
 * vector version of it first. */
#ifndef NPK_QUANTISE_WALK_BODY_H
#define NPK_QUANTISE_WALK_BODY_H

#include "codec/requant_search.h"
#include "quantise/walk.h"

enum { ABREAST = 4 }; /* trials that walk together, since each step waits for the last */

/* A group as the trials see it. Values are measured from `origin`, in units of about one step. */
typedef struct {
    const npk_walk *walk;
    const float *within, *importance;
    float ones[NPK_GROUP];    /* L times a column of ones */
    float ones_squared;       /* and the sum of D times their squares */
    lanes targets[NPK_GROUP]; /* L times the values that would leave no error */
    lanes origin, unit, per_unit;
    grid factors; /* of q4_k */

    contest state;
    lanes values[NPK_GROUP]; /* of the best trial's codes */
} group_search;

/* Sums of D times products of: a column's miss in steps, L times the codes, and `ones`. */
typedef struct {
    lanes miss_miss, miss_code, miss_one, code_code, code_one;
} trial_sums;

static inline bool has_zero(const npk_chunk_kind *kind)
{
    return kind->codes == NPK_CODES_U4 || kind->codes == NPK_CODES_U4_KB;
}

static inline lanes storable(const group_search *s, lanes parameter, lanes factor)
{
    if (s->walk->kind->planes == NPK_PLANES_FACTORED)
        return factor * nearest_code(parameter * inverse_of(factor), (code_range){0, 255});
    return as_stored(s->walk->kind, parameter);
}

/* Trial 0 is min-max, which keeps weights that already lie on a grid. The others spread evenly,
 * however many there are: the strides are those of the R2 sequence. */
static inline grid trial_grid(const group_search *s, uint32_t trial)
{
    const npk_chunk_kind *kind = s->walk->kind;
    float x = (float)(trial * 0xC13FA9A9u) * 0x1p-32f, y = (float)(trial * 0x91E10DA6u) * 0x1p-32f;
    if (kind->codes == NPK_CODES_MXFP4)
        return (grid){s->unit * (trial == 1 ? 2 : trial == 2 ? 0.5f : 1), lanes_of(0)};
    if (!has_zero(kind)) { /* the extreme weight is tried at this many steps from 0 */
        float reach = trial < 2 ? (float)trial - 8 : x < 0.6f ? -7.2f - 2.2f * y : 6.5f + 1.7f * y;
        return (grid){lanes_to_bf16(s->unit * (-8 / reach)), lanes_of(0)};
    }
    /* Where it starts and ends, in steps inside the extremes. */
    float low = trial ? 1.3f * x - 0.3f : 0, high = trial ? 1.3f * y - 0.3f : 0;
    return (grid){storable(s, s->unit * (1 - (low + high) / 15), s->factors.scale),
                  storable(s, s->origin + low * s->unit, s->factors.zero)};
}

static inline lanes nearest_e2m1(lanes steps)
{
    lanes magnitude = e2m1_value(e2m1_code(lanes_abs(steps)));
    return lanes_pick(lanes_less(steps, lanes_of(0)), -magnitude, magnitude);
}

/* The trials that walk together, in the units of a group_search. */
typedef struct {
    lanes first[ABREAST], per_step[ABREAST]; /* of each one's grid */
    lanes values[NPK_GROUP][ABREAST];
    lanes earlier[NPK_GROUP][ABREAST]; /* L times the values before a column */
} trial_walks;

/* The value, on the grid or off it, that would leave column j no error. */
static inline lanes wanted_value(const group_search *s, const trial_walks *w, size_t j, size_t t)
{
    return lanes_fused(s->targets[j] - w->first[t] * lanes_of(s->ones[j]), w->per_step[t],
                       -w->earlier[j][t]);
}

static inline void add_column(const group_search *s, const trial_walks *w, size_t j, size_t i,
                              lanes sums[ABREAST])
{
    for (size_t t = 0; t < ABREAST; t++)
        sums[t] = lanes_fused(lanes_of(s->within[j * NPK_GROUP + i]), w->values[i][t], sums[t]);
}

/* Two columns at a time, which share their loads and keep the multipliers busy. */
static inline __attribute__((always_inline)) void walk_columns(const group_search *s, bool e2m1,
                                                               trial_walks *w)
{
    code_range codes = codes_of(s->walk->kind);
    for (size_t pair = 0; pair < NPK_GROUP; pair += 2) {
        lanes sums[2][ABREAST] = {0};
#pragma GCC unroll 2
        for (size_t i = 0; i < pair; i++) {
            add_column(s, w, pair, i, sums[0]);
            add_column(s, w, pair + 1, i, sums[1]);
        }
#pragma GCC unroll 2
        for (size_t second = 0; second < 2; second++) {
            size_t j = pair + second;
            if (second)
                add_column(s, w, j, pair, sums[1]);
            for (size_t t = 0; t < ABREAST; t++) {
                w->earlier[j][t] = sums[second][t];
                lanes wanted = wanted_value(s, w, j, t);
                w->values[j][t] = e2m1 ? nearest_e2m1(wanted) : nearest_code(wanted, codes);
            }
        }
    }
}

static inline trial_sums sum_up(const group_search *s, const trial_walks *w, size_t t)
{
    trial_sums m = {0};
    for (size_t j = 0; j < NPK_GROUP; j++) {
        lanes miss = wanted_value(s, w, j, t) - w->values[j][t];
        lanes code = w->earlier[j][t] + w->values[j][t], one = lanes_of(s->ones[j]);
        lanes weighed_miss = miss * s->importance[j], weighed_code = code * s->importance[j];
        m.miss_miss = lanes_fused(weighed_miss, miss, m.miss_miss);
        m.miss_code = lanes_fused(weighed_miss, code, m.miss_code);
        m.miss_one = lanes_fused(weighed_miss, one, m.miss_one);
        m.code_code = lanes_fused(weighed_code, code, m.code_code);
        m.code_one = lanes_fused(weighed_code, one, m.code_one);
    }
    return m;
}

/* With its codes fixed, a trial's loss is quadratic in the changes to its scale and zero, which are
 * counted in steps. The zero is fitted after the scale is rounded, and so makes up for it. */
static inline grid refit(const group_search *s, grid trial, const trial_sums *m, lanes *loss)
{
    const npk_chunk_kind *kind = s->walk->kind;
    float per_ones = has_zero(kind) ? 1 / s->ones_squared : 0;
    lanes mean = m->code_one * per_ones, per_step = inverse_of(trial.scale);
    lanes growth =
        (m->miss_code - mean * m->miss_one) * inverse_of(m->code_code - mean * m->code_one);
    grid fitted = trial;
    if (kind->codes != NPK_CODES_MXFP4)
        fitted.scale = storable(s, trial.scale * (1.0f + lanes_clamp(growth, -0.15f, 0.15f)),
                                s->factors.scale);
    growth = (fitted.scale - trial.scale) * per_step;
    lanes shift = (m->miss_one - growth * m->code_one) * per_ones;
    fitted.zero = storable(s, trial.zero + shift * trial.scale, s->factors.zero);
    shift = (fitted.zero - trial.zero) * per_step;

    lanes step = trial.scale * s->per_unit;
    *loss = step * step *
            (m->miss_miss + growth * (growth * m->code_code - 2.0f * m->miss_code) +
             shift * (shift * s->ones_squared + 2.0f * (growth * m->code_one - m->miss_one)));
    /* A grid without a step has measured nothing, and is a last resort. */
    *loss = lanes_pick(lanes_less(lanes_abs(step), lanes_of(0x1p-20f)), lanes_of(FLT_MAX), *loss);
    return fitted;
}

static inline void try_grids(group_search *s, uint32_t first_trial)
{
    grid trials[ABREAST];
    trial_walks walks;
    for (uint32_t t = 0; t < ABREAST; t++) {
        trials[t] = trial_grid(s, first_trial + t);
        walks.first[t] = (trials[t].zero - s->origin) * s->per_unit;
        walks.per_step[t] = inverse_of(trials[t].scale * s->per_unit);
    }
    if (s->walk->kind->codes == NPK_CODES_MXFP4)
        walk_columns(s, true, &walks);
    else
        walk_columns(s, false, &walks);
    lanes_mask better[ABREAST];
    for (size_t t = 0; t < ABREAST; t++) {
        lanes loss;
        trial_sums sums = sum_up(s, &walks, t);
        grid fitted = refit(s, trials[t], &sums, &loss);
        better[t] = lanes_less(loss, s->state.error);
        enter(&s->state, fitted, loss);
    }
    for (size_t j = 0; j < NPK_GROUP; j++)
        for (size_t t = 0; t < ABREAST; t++)
            s->values[j] = lanes_pick(better[t], walks.values[j][t], s->values[j]);
}

/* FastFlowLM's q4_1 kernel floors each group's sum, which shifts all outputs one way. Every other
 * group therefore counts down from its largest weight, and the shifts cancel. */
static inline void measure_range(group_search *s, const lanes *ideal, size_t group)
{
    const npk_chunk_kind *kind = s->walk->kind;
    lanes least, most;
    find_extremes(ideal, &least, &most);
    s->origin = lanes_of(0);
    if (kind->codes == NPK_CODES_MXFP4) {
        s->unit = lanes_max(lanes_binade(lanes_max(most, -least)) / 8.0f, lanes_of(2 * FLT_MIN));
    } else if (!has_zero(kind)) {
        s->unit = lanes_pick(lanes_less(most, -least), least, most) / -8.0f;
    } else if (kind->planes == NPK_PLANES_BF16 && group % 2) {
        s->origin = most;
        s->unit = (least - most) / 15.0f;
    } else {
        s->origin = kind->planes == NPK_PLANES_FACTORED ? lanes_min(least, s->origin) : least;
        s->unit = (most - s->origin) / 15.0f;
    }
    s->per_unit = inverse_of(s->unit);
}

/* to[j] += sign * L[j][i] * from[i], for each i below j in rising order. `from` may be `to`. */
static inline __attribute__((always_inline)) void add_below(const group_search *s, float sign,
                                                            const lanes *from, lanes *to)
{
    for (size_t top = 0; top < NPK_GROUP; top += ABREAST) {
        const float *rows = s->within + top * NPK_GROUP;
        lanes sums[ABREAST];
        for (size_t r = 0; r < ABREAST; r++)
            sums[r] = to[top + r];
        for (size_t i = 0; i < top; i++)
            for (size_t r = 0; r < ABREAST; r++)
                sums[r] += sign * (rows[r * NPK_GROUP + i] * from[i]);
#pragma GCC unroll 4
        for (size_t r = 0; r < ABREAST; r++) {
            for (size_t i = top; i < top + r; i++)
                sums[r] += sign * (rows[r * NPK_GROUP + i] * from[i]);
            to[top + r] = sums[r];
        }
    }
}

static inline void find_targets(group_search *s, const lanes *weights, size_t row, size_t group)
{
    lanes moves[NPK_GROUP], ideal[NPK_GROUP];
    for (size_t j = 0; j < NPK_GROUP; j++)
        moves[j] = lanes_load(s->walk->errors + j * NPK_CHUNK_ROWS + row);
    add_below(s, -1, moves, moves);
    for (size_t j = 0; j < NPK_GROUP; j++)
        ideal[j] = weights[j] + moves[j];
    measure_range(s, ideal, group);
    for (size_t j = 0; j < NPK_GROUP; j++)
        s->targets[j] = ideal[j] = (ideal[j] - s->origin) * s->per_unit;
    add_below(s, 1, ideal, s->targets);
}

static inline void keep_best(const group_search *s, const lanes *weights, size_t row, size_t g)
{
    const npk_walk *walk = s->walk;
    grid best = s->state.best;
    squares error = {0}, norm = {0};
    for (size_t j = 0; j < NPK_GROUP; j++) {
        lanes code = s->values[j], miss = weights[j] - (code * best.scale + best.zero);
        if (walk->kind->codes == NPK_CODES_MXFP4)
            code = e2m1_code(lanes_abs(code)) +
                   lanes_pick(lanes_less(code, lanes_of(0)), lanes_of(8), lanes_of(0));
        size_t column = g * NPK_GROUP + walk->guide->order[walk->first + j] % NPK_GROUP;
        lanes_store_bytes(&walk->tile->codes[column][row], code);
        lanes_store(walk->errors + j * NPK_CHUNK_ROWS + row, miss);
        error = squares_add(error, miss);
        norm = squares_add(norm, weights[j]);
    }
    lanes_store(&walk->tile->scale.at[g][row], best.scale + 0.0f); /* never -0 */
    lanes_store(&walk->tile->zero.at[g][row], best.zero + 0.0f);
    add_row_loss(walk->loss, row, error, norm);
}

static inline void walk_group(const npk_walk *walk)
{
    const npk_guide *guide = walk->guide;
    const uint32_t *columns = guide->order + walk->first;
    size_t group = columns[0] / NPK_GROUP;
    uint32_t trials = walk->kind->codes == NPK_CODES_MXFP4 ? ABREAST : guide->trials;
    group_search s = {walk, guide->within + walk->first * NPK_GROUP,
                      .importance = guide->importance + walk->first};
    for (size_t j = 0; j < NPK_GROUP; j++) {
        s.ones[j] = 1;
        for (size_t i = 0; i < j; i++)
            s.ones[j] += s.within[j * NPK_GROUP + i];
        s.ones_squared += s.importance[j] * s.ones[j] * s.ones[j];
    }
    for (size_t row = 0; row < NPK_CHUNK_ROWS; row += LANES) {
        lanes weights[NPK_GROUP];
        for (size_t j = 0; j < NPK_GROUP; j++) {
            weights[j] = lanes_load(walk->weights + (size_t)columns[j] * NPK_CHUNK_ROWS + row);
            s.values[j] = lanes_of(0);
        }
        s.factors = (grid){lanes_load(walk->tile->scale_factor + row),
                           lanes_load(walk->tile->zero_factor + row)};
        find_targets(&s, weights, row, group);
        s.state = (contest){trial_grid(&s, 0), lanes_of(FLT_MAX)};
        for (uint32_t trial = 0; trial < trials; trial += ABREAST)
            try_grids(&s, trial);
        keep_best(&s, weights, row, group % (walk->kind->cols / NPK_GROUP));
    }
}

#endif
