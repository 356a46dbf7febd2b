/* Choosing the parameters of a group. Written on lanes, one row of a tile to a lane; include
 * codec/lanes.h or a vector version of it first. */
#ifndef NPK_CODEC_REQUANT_SEARCH_H
#define NPK_CODEC_REQUANT_SEARCH_H

#include <float.h>

#include "base/checked.h"
#include "codec/chunk_tile.h"

/* The levels of a group: code * scale + zero. */
typedef struct {
    lanes scale, zero;
} grid;

typedef struct {
    float low, high;
} code_range;

/* A group's weights. Searches measure them from `origin` in units of about one step, so that
 * float sums neither cancel nor overflow, however large or small the weights are. */
typedef struct {
    lanes at[NPK_GROUP];
    lanes origin, per_unit;
} measured;

/* The best so far, and its squared error in those units. */
typedef struct {
    grid best;
    lanes error;
} contest;

static inline lanes lanes_clamp(lanes value, float low, float high)
{
    return lanes_min(lanes_max(value, lanes_of(low)), lanes_of(high));
}

static inline lanes nearest_code(lanes steps, code_range codes)
{
    return lanes_nearest(lanes_clamp(steps, codes.low, codes.high));
}

/* 0 where the inverse would not be finite. */
static inline lanes inverse_of(lanes value)
{
    lanes_mask tiny = lanes_less(lanes_abs(value), lanes_of(FLT_MIN));
    return lanes_pick(tiny, lanes_of(0), 1.0f / value);
}

static inline void find_extremes(const lanes *weights, lanes *least, lanes *most)
{
    *least = lanes_of(FLT_MAX);
    *most = lanes_of(-FLT_MAX);
    for (size_t c = 0; c < NPK_GROUP; c += 2) {
        *least = lanes_min(*least, lanes_min(weights[c], weights[c + 1]));
        *most = lanes_max(*most, lanes_max(weights[c], weights[c + 1]));
    }
}

static inline void measure(const lanes *weights, lanes origin, lanes unit, measured *group)
{
    lanes per_unit = inverse_of(unit);
    group->origin = origin;
    group->per_unit = per_unit;
    for (size_t c = 0; c < NPK_GROUP; c++)
        group->at[c] = (weights[c] - origin) * per_unit;
}

/* In steps, squared. */
static inline lanes miss_of(lanes steps, code_range codes)
{
    lanes miss = steps - nearest_code(steps, codes);
    return miss * miss;
}

static inline lanes error_of(const measured *group, grid levels, code_range codes)
{
    /* A step this short counts as none, but dividing by it does not overflow. */
    lanes step = levels.scale * group->per_unit;
    step = lanes_pick(lanes_less(lanes_abs(step), lanes_of(0x1p-24f)), lanes_of(0x1p-24f), step);
    lanes per_step = 1.0f / step, first = (levels.zero - group->origin) * group->per_unit;
    lanes sum = lanes_of(0);
    for (size_t c = 0; c < NPK_GROUP; c += 2)
        sum += miss_of((group->at[c] - first) * per_step, codes) +
               miss_of((group->at[c + 1] - first) * per_step, codes);
    return sum * step * step;
}

/* The earlier one wins a tie, and a NaN never wins. */
static inline void enter(contest *state, grid levels, lanes error)
{
    lanes_mask better = lanes_less(error, state->error);
    state->best.scale = lanes_pick(better, levels.scale, state->best.scale);
    state->best.zero = lanes_pick(better, levels.zero, state->best.zero);
    state->error = lanes_min(error, state->error);
}

static inline void add_row_loss(npk_row_loss *loss, size_t row, squares error, squares norm)
{
    double errors[LANES], norms[LANES];
    squares_store(errors, error);
    squares_store(norms, norm);
    for (size_t i = 0; i < LANES; i++) {
        loss->error[row + i] += errors[i];
        loss->norm[row + i] += norms[i];
    }
}

/* Unsigned 4-bit codes ------------------------------------------------------------------------ */

static const code_range nibble_codes = {0, 15};

/* Where trial grids start and end, in steps inside the group's extremes. These six were picked
 * from a lattice for the least error together, on normal and heavy-tailed weights. None is half a
 * step inside, so their codes need no clamping. */
static const float insets[][2] = {{-0.2f, 0.4f}, {0.47f, -0.1f}, {0.1f, 0.3f},
                                  {0.3f, 0.1f},  {0.2f, -0.6f},  {-0.1f, -0.1f}};

/* What least squares needs to know of a group's codes. */
typedef struct {
    lanes codes, squared, products;
} moments;

static inline void add_code(moments *sums, lanes weight, const float inset[2])
{
    float per_step = 15 / (15 - inset[0] - inset[1]);
    lanes code = lanes_nearest(weight * per_step + (7.5f - inset[0]) * per_step);
    sums->codes += code;
    sums->squared += code * code;
    sums->products += code * weight;
}

/* Takes the codes that each trial grid gives, and fits a line through them by least squares.
 * `group` runs from -7.5 to 7.5. Returns the best slope, and as `zero` the mean of its codes. */
static inline grid fit_lines(const measured *group, lanes sum)
{
    enum { AT_ONCE = 2 }; /* or the sums would wait for each other */
    moments trials[NPK_COUNT(insets)];
    for (size_t i = 0; i < NPK_COUNT(insets); i += AT_ONCE) {
        moments first = {0}, second = {0};
        for (size_t c = 0; c < NPK_GROUP; c++) {
            add_code(&first, group->at[c], insets[i]);
            add_code(&second, group->at[c], insets[i + 1]);
        }
        trials[i] = first;
        trials[i + 1] = second;
    }

    contest state = {{lanes_of(1), lanes_of(7.5f)}, lanes_of(0)};
    for (const moments *trial = trials; trial < trials + NPK_COUNT(insets); trial++) {
        lanes mean = trial->codes / (float)NPK_GROUP, covariance = trial->products - mean * sum;
        lanes slope = covariance / (trial->squared - mean * trial->codes);
        /* The error, but for a term that is the same for every line. */
        enter(&state, (grid){slope, mean}, -(slope * covariance));
    }
    return state.best;
}

static inline lanes as_stored(const npk_chunk_kind *kind, lanes parameter)
{
    return kind->planes == NPK_PLANES_BF16 ? lanes_to_bf16(parameter) : parameter;
}

/* The fitted grid is taken only if it beats min-max after both are rounded. So weights that already
 * lie on a grid stay exact. */
static inline grid choose_unsigned(const npk_chunk_kind *kind, npk_requant method,
                                   const lanes *weights)
{
    lanes least, most;
    find_extremes(weights, &least, &most);
    lanes highest_zero = lanes_of(kind->planes == NPK_PLANES_FACTORED ? 0 : FLT_MAX);
    least = lanes_min(least, highest_zero);
    lanes unit = (most - least) / 15.0f;
    grid minmax = {as_stored(kind, unit), as_stored(kind, least)};
    if (method == NPK_REQUANT_MINMAX)
        return minmax;

    measured group;
    measure(weights, least + 7.5f * unit, unit, &group);
    lanes sum = lanes_of(0);
    for (size_t c = 0; c < NPK_GROUP; c += 4)
        sum += (group.at[c] + group.at[c + 1]) + (group.at[c + 2] + group.at[c + 3]);

    /* The zero is fitted after the scale is rounded, and so makes up for it. */
    grid line = fit_lines(&group, sum), fitted;
    fitted.scale = as_stored(kind, line.scale * unit);
    lanes mean = group.origin + sum / (float)NPK_GROUP * unit;
    fitted.zero = as_stored(kind, lanes_min(mean - fitted.scale * line.zero, highest_zero));

    contest state = {minmax, error_of(&group, minmax, nibble_codes)};
    enter(&state, fitted, error_of(&group, fitted, nibble_codes));
    return state.best;
}

/* In q4_k, the scales beside a large one become small multiples, and coarse. Tries the multiples
 * on either side of `levels`, each with the zero that keeps the grid centred as `wanted` is. */
static inline grid refine_multiples(const lanes *weights, grid wanted, grid levels, grid factors)
{
    measured group;
    measure(weights, wanted.zero, wanted.scale, &group);
    contest state = {levels, error_of(&group, levels, nibble_codes)};
    const code_range multiples = {0, 255};
    grid per_factor = {inverse_of(factors.scale), inverse_of(factors.zero)};
    for (int side = -1; side <= 1; side += 2) {
        grid trial;
        lanes multiple = wanted.scale * per_factor.scale + 0.5f * (float)side;
        trial.scale = factors.scale * nearest_code(multiple, multiples);
        lanes zero = wanted.zero + 7.5f * (wanted.scale - trial.scale);
        trial.zero = factors.zero * nearest_code(zero * per_factor.zero, multiples);
        enter(&state, trial, error_of(&group, trial, nibble_codes));
    }
    return state.best;
}

/* Signed codes -------------------------------------------------------------------------------- */

/* The codes that a group's extreme weight is tried at; min-max takes the first. For 4 bits, -7
 * is what keeps ternary weights; for 8, the steps reach each bf16 scale in turn. */
static const float s4_reaches[] = {-8, -7, -8.5f, -8.2f, -7.7f, -8.7f, -7.3f, 7};
static const float s8_reaches[] = {127, 127.4f, 126.5f, 126, 125.5f, 125, 124.5f, 124};
_Static_assert(sizeof s4_reaches == sizeof s8_reaches, "one loop tries either list");

static inline code_range codes_of(const npk_chunk_kind *kind)
{
    if (kind->codes == NPK_CODES_S8)
        return (code_range){-127, 127};
    return kind->codes == NPK_CODES_S4 ? (code_range){-8, 7} : nibble_codes;
}

static inline grid choose_signed(const npk_chunk_kind *kind, npk_requant method,
                                 const lanes *weights)
{
    lanes least, most, none = lanes_of(0);
    find_extremes(weights, &least, &most);
    lanes extreme = lanes_pick(lanes_less(most, -least), least, most);
    const float *reaches = kind->codes == NPK_CODES_S4 ? s4_reaches : s8_reaches;
    if (kind->codes == NPK_CODES_S8)
        extreme = lanes_abs(extreme);
    grid minmax = {lanes_to_bf16(extreme / reaches[0]), none};
    if (method == NPK_REQUANT_MINMAX)
        return minmax;

    measured group;
    measure(weights, none, minmax.scale, &group);
    code_range codes = codes_of(kind);
    contest state = {minmax, error_of(&group, minmax, codes)};
    for (size_t i = 1; i < NPK_COUNT(s4_reaches); i++) {
        grid trial = {lanes_to_bf16(extreme / reaches[i]), none};
        enter(&state, trial, error_of(&group, trial, codes));
    }

    lanes per_step = inverse_of(state.best.scale * group.per_unit), squared = none, products = none;
    for (size_t c = 0; c < NPK_GROUP; c++) {
        lanes code = nearest_code(group.at[c] * per_step, codes);
        squared += code * code;
        products += code * group.at[c];
    }
    grid fitted = {lanes_to_bf16(products * inverse_of(squared) * minmax.scale), none};
    enter(&state, fitted, error_of(&group, fitted, codes));
    return state.best;
}

/* MXFP4, in doubled values: 0 1 2 3 4 6 8 12 -------------------------------------------------- */

/* The levels lie on three lines, of steps 1, 2 and 4, so a code is the least of three roundings
 * and a value the greatest of three products. */
static inline lanes e2m1_code(lanes magnitude)
{
    magnitude = lanes_clamp(magnitude, 0, 12);
    lanes coarse =
        lanes_min(lanes_nearest(magnitude * 0.5f) + 2.0f, lanes_nearest(magnitude * 0.25f) + 4.0f);
    return lanes_min(lanes_nearest(magnitude), coarse);
}

static inline lanes e2m1_value(lanes code)
{
    return lanes_max(code, lanes_max(2.0f * code - 4.0f, 4.0f * code - 16.0f));
}

/* Min-max is the rule of the MX specification, which may clip the extreme by a quarter. */
static inline grid choose_mxfp4(npk_requant method, const lanes *weights)
{
    lanes least, most, none = lanes_of(0);
    find_extremes(weights, &least, &most);
    lanes unit = lanes_max(lanes_binade(lanes_max(most, -least)) / 8.0f, lanes_of(2 * FLT_MIN));
    contest state = {{unit, none}, lanes_of(FLT_MAX)};
    if (method == NPK_REQUANT_MINMAX)
        return state.best;

    measured group;
    measure(weights, none, unit, &group);
    static const float steps[] = {1, 2, 0.5f};
    for (size_t i = 0; i < NPK_COUNT(steps); i++) {
        lanes error = none;
        for (size_t c = 0; c < NPK_GROUP; c++) {
            lanes magnitude = lanes_abs(group.at[c]) * (1 / steps[i]);
            lanes miss = magnitude - e2m1_value(e2m1_code(magnitude));
            error += miss * miss;
        }
        enter(&state, (grid){unit * steps[i], none}, error * (steps[i] * steps[i]));
    }
    return state.best;
}

#endif
