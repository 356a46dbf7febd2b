#include "base/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/checked.h"

uint64_t npk_hash(const void *data, size_t size)
{
    return XXH3_64bits(data, size);
}

uint64_t npk_checksum(npk_cpu cpu, const void *data, size_t size, size_t piece_bytes,
                      uint64_t first_piece)
{
    uint64_t (*hash)(const void *, size_t) = npk_hash;
#ifdef NPK_X86
    if (cpu >= NPK_CPU_AVX2)
        hash = npk_hash_avx2;
#else
    (void)cpu;
#endif
    uint64_t sum = 0;
    for (size_t at = 0; at < size; at += piece_bytes) {
        uint64_t piece = hash((const uint8_t *)data + at, NPK_MIN(piece_bytes, size - at));
        sum += XXH3_64bits_withSeed(&piece, sizeof piece, first_piece++);
    }
    return sum;
}
