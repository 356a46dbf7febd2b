/* A guide from a few hundred tokens. They cannot show all of H, but they do show its diagonal and
 * its strongest directions: H = diagonal + U' U, where U has a few dozen rows. L then has that
 * rank too, so feedback costs far less than running the tokens did. */
#include <float.h>
#include <string.h>

#include "base/checked.h"
#include "kernel/product.h"
#include "quantise/tokens.h"

enum { DIRECTIONS = 32, ROUNDS = 2, MAX_FIRST_TOKENS = NPK_MAX_RANK - DIRECTIONS };

/* Other texts lean less on the directions than the sample does, so U keeps only this share of them,
 * and the diagonal gets the rest. A quiet column gets some of a typical one's weight. */
#define TRUST 0.6f
#define FLOOR 0.15f

static float dot(npk_cpu cpu, float *a, float *b, size_t count)
{
    float result;
    npk_ops_for(cpu)->dots((npk_rows){&result, 0}, (npk_rows){a, 0}, (npk_rows){b, 0}, 1, 1, count);
    return result;
}

/* A row that adds nothing to those before it becomes zero. */
static void make_orthonormal(npk_cpu cpu, npk_rows rows, size_t count, size_t length)
{
    for (size_t i = 0; i < count; i++) {
        float *row = npk_row(rows, i), before = dot(cpu, row, row, length);
        for (size_t other = 0; other < i; other++) {
            float *unit = npk_row(rows, other), along = dot(cpu, row, unit, length);
            for (size_t t = 0; t < length; t++)
                row[t] -= along * unit[t];
        }
        float after = dot(cpu, row, row, length);
        float gain = after > 1e-6f * before ? 1 / sqrtf(after) : 0;
        for (size_t t = 0; t < length; t++)
            row[t] *= gain;
    }
}

/* u[count][cols] = B x, where the rows of B are orthonormal mixtures of the tokens. Each round of
 * subspace iteration turns them toward those that explain most of the columns, taken at one size.
 */
static npk_status find_directions(npk_job *job, const npk_weighed *w, npk_rows x, npk_rows u,
                                  size_t count, npk_arena *arena, npk_error *err)
{
    size_t tokens = w->later, cols = x.stride;
    npk_rows b = {npk_arena_alloc(arena, count * tokens + 1, sizeof(float)), tokens};
    if (!b.at)
        return npk_no_memory(err);
    for (size_t t = 0; t < tokens && count; t++)
        npk_row(b, t * count / tokens)[t] = 1;
    for (int round = 0;; round++) {
        make_orthonormal(job->cpu, b, count, tokens);
        memset(u.at, 0, count * cols * sizeof(float));
        NPK_TRY(npk_product_add(job, &(npk_product){u, b, x, count, cols, .k = tokens}, err));
        if (round == ROUNDS)
            return NPK_OK;
        for (size_t i = 0; i < count; i++)
            for (size_t j = 0; j < cols; j++)
                npk_row(u, i)[j] /= w->later_squares[j] + FLT_MIN;
        memset(b.at, 0, count * tokens * sizeof(float));
        NPK_TRY(npk_product_add(
            job, &(npk_product){b, u, x, count, tokens, cols, .b_transposed = true}, err));
    }
}

/* Takes columns out from the last, as a Kalman filter takes in measurements. With u a column of U,
 * what is left of H is diagonal + U' M U. `importance` holds the diagonal, and becomes D. */
static void factor(npk_guide *guide, double *m)
{
    size_t rank = guide->rank;
    for (size_t i = 0; i < rank; i++)
        m[i * rank + i] = 1;
    for (size_t j = guide->cols; j-- > 0;) {
        double mu[NPK_MAX_RANK] = {0}, pivot = guide->importance[j];
        for (size_t i = 0; i < rank; i++) {
            double u = npk_row(guide->memory, i)[j];
            for (size_t k = 0; k < rank; k++)
                mu[k] += u * m[i * rank + k];
        }
        for (size_t i = 0; i < rank; i++)
            pivot += mu[i] * npk_row(guide->memory, i)[j];
        pivot = fmax(pivot, guide->importance[j]);
        for (size_t i = 0; i < rank; i++) {
            double reach = mu[i] / pivot;
            const float *earlier = npk_row(guide->memory, i) + j - j % NPK_GROUP;
            npk_row(guide->reach, j)[i] = (float)reach;
            for (size_t k = 0; k < rank; k++)
                m[i * rank + k] -= reach * mu[k];
            for (size_t c = 0; c < NPK_GROUP; c++)
                guide->within[j * NPK_GROUP + c] += (float)reach * earlier[c];
        }
        guide->importance[j] = (float)pivot;
    }
}

static void split_diagonal(const npk_weighed *w, npk_guide *guide)
{
    float *diagonal = guide->importance;
    float typical = w->later_squares[npk_middle_column(guide)];
    for (size_t j = 0; j < guide->cols; j++)
        diagonal[j] = w->later_squares[j] + w->first_squares[j] + FLOOR * typical + FLT_MIN;
    for (size_t i = 0; i < guide->rank; i++) {
        float *u = npk_row(guide->memory, i), gain = sqrtf(TRUST);
        for (size_t j = 0; j < guide->cols; j++) {
            u[j] *= gain;
            diagonal[j] -= u[j] * u[j];
        }
    }
}

npk_status npk_guide_of_sketch(npk_job *job, const npk_sample *sample, npk_arena *arena,
                               npk_guide *guide, npk_error *err)
{
    npk_weighed w;
    NPK_TRY(npk_weigh(sample, arena, &w, guide, err));
    size_t cols = sample->cols, directions = NPK_MIN(DIRECTIONS, w.later);
    size_t rank = directions + NPK_MIN(w.first, MAX_FIRST_TOKENS);
    npk_rows x = {npk_arena_alloc(arena, w.later + 1, cols * sizeof(float)), cols};
    double *m = npk_arena_alloc(arena, rank * rank, sizeof *m);
    guide->rank = (uint32_t)rank;
    guide->memory = (npk_rows){npk_arena_alloc(arena, rank, cols * sizeof(float)), cols};
    guide->reach = (npk_rows){npk_arena_alloc(arena, cols, rank * sizeof(float)), rank};
    if (!x.at || !m || !guide->memory.at || !guide->reach.at)
        return npk_no_memory(err);

    for (size_t token = 0, later = 0, row = directions; token < sample->count; token++) {
        if (!sample->is_first[token])
            npk_token_inputs(&w, guide, token, npk_row(x, later++));
        else if (row < rank)
            npk_token_inputs(&w, guide, token, npk_row(guide->memory, row++));
    }
    NPK_TRY(find_directions(job, &w, x, guide->memory, directions, arena, err));
    split_diagonal(&w, guide);
    factor(guide, m);
    return npk_guide_finish(guide, err);
}
