#include "kernel/hadamard.h"

#include <math.h>

static void hadamard_block(float *x, size_t block, const float *before, const float *after,
                           float norm)
{
    for (size_t i = 0; before && i < block; i++)
        x[i] *= before[i];
    for (size_t half = 1; half < block; half *= 2) {
        for (size_t start = 0; start < block; start += 2 * half) {
            for (size_t i = start; i < start + half; i++) {
                float low = x[i], high = x[i + half];
                x[i] = low + high;
                x[i + half] = low - high;
            }
        }
    }
    for (size_t i = 0; i < block; i++)
        x[i] *= norm;
    for (size_t i = 0; after && i < block; i++)
        x[i] *= after[i];
}

static const npk_hadamard_ops *ops_for(npk_cpu cpu)
{
    static const npk_hadamard_ops plain = {1, hadamard_block};
    return NPK_UP_TO_AVX2(cpu, &plain, &npk_hadamard_ops_avx2);
}

static void transform(npk_cpu cpu, float *x, size_t count, size_t block, const float *before,
                      const float *after)
{
    const npk_hadamard_ops *ops = ops_for(block < ops_for(cpu)->least_block ? NPK_CPU_SCALAR : cpu);
    float norm = 1.0f / sqrtf((float)block);
    for (size_t at = 0; at < count; at += block)
        ops->one_block(x + at, block, before ? before + at : NULL, after ? after + at : NULL, norm);
}

void npk_rotate(npk_cpu cpu, float *x, const float *signs, size_t count, size_t block)
{
    transform(cpu, x, count, block, signs, NULL);
}

void npk_unrotate(npk_cpu cpu, float *x, const float *signs, size_t count, size_t block)
{
    transform(cpu, x, count, block, NULL, signs);
}

npk_status npk_check_hadamard_block(size_t block, size_t count, npk_error *err)
{
    if (npk_is_hadamard_block(block, count))
        return NPK_OK;
    return npk_fail(err, NPK_ERR_USAGE,
                    "the Hadamard block is %zu; expected a power of two that divides %zu", block,
                    count);
}
