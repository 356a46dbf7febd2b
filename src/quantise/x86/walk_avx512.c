#include "codec/x86/lanes_avx512.h"

#include "quantise/walk_body.h"

void npk_walk_group_avx512(const npk_walk *walk)
{
    walk_group(walk);
}
