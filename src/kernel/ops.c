#include "kernel/ops_body.h"

const npk_ops *npk_ops_for(npk_cpu cpu)
{
    static const npk_ops plain = NPK_OPS_TABLE;
    return NPK_UP_TO_AVX2(cpu, &plain, &npk_ops_avx2);
}

uint32_t npk_largest(const float *x, uint32_t count)
{
    uint32_t best = 0;
    float peak = x[0];
    for (uint32_t i = 1; i < count; i++) {
        if (__builtin_expect(x[i] > peak, 0)) {
            peak = x[i];
            best = i;
        }
    }
    return best;
}
