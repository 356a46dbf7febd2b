/* Arrays of floats: widening, narrowing, checking and comparing.
 *
 * Results, sums included, are the same at every CPU level. A `void *` may have any alignment.
 * Functions add to an npk_loss; they never reset it. */
#ifndef NPK_CODEC_FLOATS_H
#define NPK_CODEC_FLOATS_H

#include "base/cpu.h"
#include "codec/groups.h"

typedef enum { NPK_FLOAT_F32, NPK_FLOAT_F16, NPK_FLOAT_BF16 } npk_float_type;

static inline size_t npk_float_bytes(npk_float_type type)
{
    return type == NPK_FLOAT_F32 ? 4 : 2;
}

void npk_floats_widen(npk_cpu cpu, npk_float_type type, const void *from, size_t count, float *to);

/* Rounds finite values to nearest even. False if one of them is too large for a bf16. */
bool npk_floats_to_bf16(npk_cpu cpu, const float *from, size_t count, void *to, npk_loss *loss);

/* The index of the first NaN or infinity, or `count` if there is none. */
size_t npk_floats_first_nonfinite(npk_cpu cpu, const float *values, size_t count);
size_t npk_bf16_first_nonfinite(npk_cpu cpu, const void *values, size_t count);

/* The error is that of `got`, and the norm that of `want`. */
void npk_floats_compare(npk_cpu cpu, const float *got, const float *want, size_t count,
                        npk_loss *loss);

/* Writes float [rows][cols]. */
void npk_groups_to_floats(npk_cpu cpu, const npk_groups *groups, float *to);

#endif
