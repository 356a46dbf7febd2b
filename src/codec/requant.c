#include "codec/lanes.h"

#include "codec/requant_tile.h"

const npk_requant_ops *npk_requant_ops_for(npk_cpu cpu)
{
    static const npk_requant_ops plain = {requantise_tile};
    return NPK_UP_TO_AVX2(cpu, &plain, &npk_requant_ops_avx2);
}
