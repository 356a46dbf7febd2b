#include "codec/x86/lanes_avx2.h"

#include "codec/requant_tile.h"

const npk_requant_ops npk_requant_ops_avx2 = {requantise_tile};
