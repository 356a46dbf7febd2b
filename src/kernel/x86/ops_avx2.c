#include "kernel/ops_body.h"

const npk_ops npk_ops_avx2 = NPK_OPS_TABLE;
