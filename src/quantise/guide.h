/* Choosing 4-bit codes by what a matrix computes, rather than by how near its weights stay.
 *
 * Let d = w - stored w be a row's errors, and H the second moments of the matrix's inputs. With
 * H = L' D L, where L is unit lower triangular, the error of the row's output is
 *
 *     sum over j of  D[j] * (d[j] + sum over i < j of L[j][i] * d[i] + offset[j])^2
 *
 * So the columns are rounded one after the other, and each makes up for those before it. The
 * offsets ask a row to make up for errors in its inputs as well. A guide holds D, L and the offsets
 * for one input. Everything in it is in the order in which the columns are visited. */
#ifndef NPK_QUANTISE_GUIDE_H
#define NPK_QUANTISE_GUIDE_H

#include "base/job.h"
#include "codec/chunks.h"
#include "kernel/ops.h"

typedef struct {
    uint32_t cols;
    uint32_t *order;   /* the columns as they are visited; groups stay together */
    float *importance; /* D */
    float *within;     /* [cols][NPK_GROUP]: L inside each group */

    /* L between groups is `reach`; or, with a rank, reach[cols][rank] * memory[rank][cols]. It is 0
     * without either. */
    npk_rows reach, memory;
    uint32_t rank;

    /* [cols][rows], if there are any; or [cols][cols], to be multiplied by the source's row. */
    npk_rows offsets;
    bool offsets_by_input;

    uint32_t trials; /* the grids that a group tries: a multiple of four */
} npk_guide;

/* What a matrix was given for each of some tokens. */
typedef struct {
    size_t count;
    uint32_t cols;
    const float *inputs;  /* [count][cols] */
    const float *weights; /* of each token's squared error */

    /* The first token of a text draws the attention of all others, and its values can be a thousand
     * times theirs. Those tokens together count as this share of the rest. */
    const bool *is_first;
    float first_share;

    /* [count][miss_cols]: what the outputs fall short by, or else the inputs; or NULL. */
    const float *misses;
    uint32_t miss_cols;
    bool misses_are_inputs;
} npk_sample;

/* All three give a guide that lives in `arena`, and refuse numbers that are not finite. */

/* From the mean square of each input alone. */
npk_status npk_guide_of_squares(const float *squares, uint32_t cols, npk_arena *arena,
                                npk_guide *guide, npk_error *err);

/* From those, and the few directions in which the inputs move together most. */
npk_status npk_guide_of_sketch(npk_job *job, const npk_sample *sample, npk_arena *arena,
                               npk_guide *guide, npk_error *err);

/* From all of H, and the misses. It takes cols * (cols + 2 * miss_cols) floats. */
npk_status npk_guide_of_moments(npk_job *job, const npk_sample *sample, npk_arena *arena,
                                npk_guide *guide, npk_error *err);

static inline bool npk_kind_takes_guide(const npk_chunk_kind *kind)
{
    return kind && kind->codes != NPK_CODES_S8;
}

/* npk_band_requantise with a guide. `from` starts at row `first_row` of the guide's matrix, and
 * `scratch` has npk_guided_bytes() aligned bytes. */
size_t npk_guided_bytes(const npk_band *band);
bool npk_band_quantise_guided(npk_cpu cpu, const npk_band *band, const npk_guide *guide,
                              const float *from, uint32_t first_row, uint32_t rows, void *scratch,
                              void *chunks, npk_loss *loss);

#endif
