#include "codec/x86/lanes_avx2.h"

#include "quantise/walk_body.h"

void npk_walk_group_avx2(const npk_walk *walk)
{
    walk_group(walk);
}
