/* A guide from thousands of tokens: all of H, and C = sum of x miss'.
 *
 * A row of one matrix holds: C from the first half of the tokens, C from all, and H. Eliminating
 * its rows from the last leaves L where H was, and offsets where each C was. */
#include <float.h>
#include <string.h>

#include "base/checked.h"
#include "kernel/product.h"
#include "quantise/tokens.h"

enum { STAGED_TOKENS = 1024, BLOCK = 64, TRIALS = 64 };

/* Shares of H's diagonal that are added to it: of each entry, where there are as many tokens as
 * columns; of the first tokens' part; and of the mean. */
#define DAMPING       0.4f
#define FIRST_DAMPING 0.001f
#define MEAN_DAMPING  0.01f

#define TRUST 0.8f /* in the offsets, since other texts are not the sample */

typedef struct {
    npk_job *job;
    npk_guide *guide;
    npk_weighed weighed;
    size_t cols, misses;   /* the widths of H, and of both C together */
    npk_rows sums, staged; /* [cols] and [STAGED_TOKENS] such rows */
    size_t next_token;
} moments;

static npk_rows past(npk_rows rows, size_t columns)
{
    return (npk_rows){rows.at + columns, rows.stride};
}

/* Adds a' staged, for `count` rows of each, to the first `rows` rows of the sums, from column
 * `skipped` on. */
static npk_status add_outer(const moments *m, npk_rows a, size_t count, size_t rows, size_t skipped,
                            npk_error *err)
{
    npk_product product = {
        past(m->sums, skipped),     a,     past(m->staged, skipped), rows,
        m->misses + rows - skipped, count, .a_transposed = true,     .lower = true};
    NPK_TRY(npk_product_add(m->job, &product, err));
    return npk_job_advance(m->job, 0, 0, err);
}

static npk_status stage_token(void *context, size_t item, int worker, npk_error *err)
{
    (void)worker, (void)err;
    const moments *m = context;
    size_t token = m->next_token + item, width = m->misses / 2;
    float *row = npk_row(m->staged, item), gain = npk_token_gain(&m->weighed, token);
    for (size_t i = 0; i < width; i++)
        row[width + i] = gain * m->weighed.sample->misses[token * width + i];
    npk_token_inputs(&m->weighed, m->guide, token, row + m->misses);
    return NPK_OK;
}

/* Adds the tokens that are left before `end`. */
static npk_status accumulate(moments *m, size_t end, npk_error *err)
{
    npk_job *job = m->job;
    for (size_t count; m->next_token < end; m->next_token += count) {
        count = NPK_MIN(end - m->next_token, STAGED_TOKENS);
        NPK_TRY(npk_parallel_for(&job->pool, job->options.threads, count, stage_token, m, err));
        NPK_TRY(add_outer(m, past(m->staged, m->misses), count, m->cols, m->misses / 2, err));
    }
    return NPK_OK;
}

/* Most of a miss is noise, which a fit would learn. So each row of offsets keeps only the share on
 * which the two halves of the tokens agree. Every column has the same say, however large it is. */
static void shrink_offsets(const moments *m)
{
    size_t width = m->misses / 2;
    float *sizes = m->staged.at;
    memset(sizes, 0, width * sizeof *sizes);
    for (size_t j = 0; j < m->cols; j++) {
        const float *all = npk_row(m->sums, j) + width;
        for (size_t i = 0; i < width; i++)
            sizes[i] += m->guide->importance[j] * all[i] * all[i];
    }
    for (size_t j = 0; j < m->cols; j++) {
        float *half = npk_row(m->sums, j), *all = half + width;
        double agreed = 0, total = DBL_MIN;
        for (size_t i = 0; i < width; i++) {
            agreed += 4.0 * half[i] * (all[i] - half[i]) / (sizes[i] + FLT_MIN);
            total += (double)all[i] * all[i] / (sizes[i] + FLT_MIN);
        }
        float share = TRUST * (float)fmax(agreed / total, 0);
        for (size_t i = 0; i < width; i++)
            all[i] *= share;
    }
}

/* Leaves what it adds in `importance`, since no pivot may fall below that. */
static void damp(const moments *m, float share)
{
    const npk_weighed *w = &m->weighed;
    double mean = 0;
    for (size_t j = 0; j < m->cols; j++)
        mean += w->later_squares[j] / (double)m->cols;
    for (size_t j = 0; j < m->cols; j++) {
        float added = share * w->later_squares[j] + FIRST_DAMPING * w->first_squares[j] +
                      MEAN_DAMPING * (float)mean + FLT_MIN;
        npk_row(m->sums, j)[m->misses + j] += m->guide->importance[j] = added;
    }
}

/* Rows [first, end) among themselves. `staged` gets each as it was before its pivot divided it,
 * negated. */
static void eliminate_block(const moments *m, size_t first, size_t end)
{
    for (size_t j = end; j-- > first;) {
        float *row = npk_row(m->sums, j), *negated = npk_row(m->staged, j - first);
        float pivot = m->guide->importance[j] = fmaxf(row[m->misses + j], m->guide->importance[j]);
        for (size_t at = 0; at < m->misses + j; at++) {
            negated[at] = -row[at];
            row[at] /= pivot;
        }
        for (size_t i = first; i < j; i++) {
            float *other = npk_row(m->sums, i), factor = row[m->misses + i];
            for (size_t at = 0; at <= m->misses + i; at++)
                other[at] += factor * negated[at];
        }
        memcpy(m->guide->within + j * NPK_GROUP, row + m->misses + j - j % NPK_GROUP,
               j % NPK_GROUP * sizeof *row);
    }
}

npk_status npk_guide_of_moments(npk_job *job, const npk_sample *sample, npk_arena *arena,
                                npk_guide *guide, npk_error *err)
{
    moments m = {job, guide, .cols = sample->cols,
                 .misses = sample->misses ? 2 * (size_t)sample->miss_cols : 0};
    NPK_TRY(npk_weigh(sample, arena, &m.weighed, guide, err));
    size_t stride = m.misses + m.cols + 16; /* so that rows fall in different sets of the cache */
    m.sums = (npk_rows){npk_arena_alloc(arena, m.cols, stride * sizeof(float)), stride};
    m.staged = (npk_rows){npk_arena_alloc(arena, STAGED_TOKENS, stride * sizeof(float)), stride};
    if (!m.sums.at || !m.staged.at)
        return npk_no_memory(err);

    NPK_TRY(accumulate(&m, sample->count / 2, err));
    for (size_t j = 0; j < m.cols; j++)
        memcpy(npk_row(m.sums, j), npk_row(m.sums, j) + m.misses / 2, m.misses / 2 * sizeof(float));
    NPK_TRY(accumulate(&m, sample->count, err));
    /* The fewer tokens there are for each column, the less the sample is believed. */
    damp(&m, DAMPING * sqrtf((float)m.cols / (float)sample->count));
    for (size_t end = m.cols, first; end; end = first) {
        first = end - NPK_MIN(end, BLOCK);
        eliminate_block(&m, first, end);
        npk_rows lower = {npk_row(m.sums, first) + m.misses, stride};
        NPK_TRY(add_outer(&m, lower, end - first, first, 0, err));
    }
    shrink_offsets(&m);
    guide->reach = past(m.sums, m.misses);
    guide->offsets = m.misses ? past(m.sums, m.misses / 2) : (npk_rows){0};
    guide->offsets_by_input = sample->misses_are_inputs;
    guide->trials = TRIALS;
    return npk_guide_finish(guide, err);
}
