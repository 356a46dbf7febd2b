/* Seeded numbers for samples, probes and tests. */
#ifndef NPK_BASE_RANDOM_H
#define NPK_BASE_RANDOM_H

#include <stdint.h>

/* Output `index` of splitmix64 from state 8 * seed + stream, so any part can be made alone. */
static inline uint64_t npk_draw(uint64_t seed, uint64_t stream, uint64_t index)
{
    uint64_t z = 8 * seed + stream + (index + 1) * 0x9E3779B97F4A7C15u;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9u;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBu;
    return z ^ (z >> 31);
}

#endif
