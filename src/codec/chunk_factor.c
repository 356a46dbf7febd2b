/* q4_k keeps the eight scales of a row, and its eight zeros, as bytes times one bf16 factor.
 * The fit below is the one that FastFlowLM's converter makes, to the bit. */
#include <math.h>

#include "codec/chunk_tile.h"

enum { ROWS = NPK_CHUNK_ROWS, GROUPS = NPK_CHUNK_GROUPS, MOST = 255, CANDIDATES = 4 };

/* Written so that no branch stands in the way of vectorising. NaN gives 0. */
static float multiple_of(float value, float inverse)
{
    return npk_nearest(npk_clamp(value * inverse, 0, MOST));
}

/* Bytes cannot change sign, so a row follows its first entry of largest magnitude. */
static void find_extremes(const npk_plane *plane, float extreme[ROWS])
{
    memcpy(extreme, plane->at[0], sizeof plane->at[0]);
    for (size_t g = 1; g < GROUPS; g++)
        for (size_t r = 0; r < ROWS; r++)
            extreme[r] = fabsf(plane->at[g][r]) > fabsf(extreme[r]) ? plane->at[g][r] : extreme[r];
}

/* If the row was stored as q4_k before, the factor that gives it back exactly, which the fit may
 * miss. Otherwise 0. */
static float exact_factor(const npk_plane *plane, size_t r, float extreme)
{
    for (int multiple = MOST; multiple > 0; multiple--) {
        float factor = extreme / (float)multiple;
        bool exact = npk_bf16_to_f32(npk_f32_to_bf16(factor)) == factor;
        for (size_t g = 0; exact && g < GROUPS; g++)
            exact = factor * multiple_of(plane->at[g][r] / factor, 1) == plane->at[g][r];
        if (exact)
            return factor;
    }
    return 0;
}

/* Tries the smallest bf16 that reaches the extreme, and the next three. */
static void fit_factors(const npk_plane *plane, const float extreme[ROWS], float factors[ROWS])
{
    double least[ROWS];
    for (uint32_t step = 0; step < CANDIDATES; step++) {
        float factor[ROWS], inverse[ROWS];
        double cost[ROWS] = {0};
        for (size_t r = 0; r < ROWS; r++) {
            uint32_t bits = npk_load_u32(&(float){extreme[r] / MOST});
            factor[r] = npk_bf16_to_f32((uint16_t)(((bits + 0xFFFF) >> 16) + step));
            inverse[r] = 1 / factor[r];
        }
        for (size_t g = 0; g < GROUPS; g++) {
            for (size_t r = 0; r < ROWS; r++) {
                float value = plane->at[g][r];
                double miss = factor[r] * multiple_of(value, inverse[r]) - value;
                cost[r] += miss * miss;
            }
        }
        for (size_t r = 0; r < ROWS; r++) {
            if (step == 0 || cost[r] < least[r]) {
                least[r] = cost[r];
                factors[r] = extreme[r] == 0 ? 0 : factor[r];
            }
        }
    }
}

void npk_chunk_factor(bool refactor, npk_plane *plane, float factors[NPK_CHUNK_ROWS])
{
    float extreme[ROWS], inverse[ROWS];
    find_extremes(plane, extreme);
    fit_factors(plane, extreme, factors);
    for (size_t r = 0; r < ROWS; r++) {
        float exact = refactor && extreme[r] != 0 ? exact_factor(plane, r, extreme[r]) : 0;
        factors[r] = exact != 0 ? exact : factors[r];
        inverse[r] = 1 / factors[r];
    }
    for (size_t g = 0; g < GROUPS; g++)
        for (size_t r = 0; r < ROWS; r++)
            plane->at[g][r] = factors[r] * multiple_of(plane->at[g][r], inverse[r]);
}
