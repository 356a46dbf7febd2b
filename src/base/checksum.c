#include "base/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/checked.h"

uint64_t npk_hash(const void *data, size_t size)
{
    return XXH3_64bits(data, size);
}

static const npk_hash_ops *ops_for(npk_cpu cpu)
{
    static const npk_hash_ops plain = {npk_hash};
    return NPK_UP_TO_AVX2(cpu, &plain, &npk_hash_ops_avx2);
}

uint64_t npk_checksum(npk_cpu cpu, const void *data, size_t size, size_t piece_bytes,
                      uint64_t first_piece)
{
    uint64_t sum = 0;
    for (size_t at = 0; at < size; at += piece_bytes) {
        uint64_t piece =
            ops_for(cpu)->hash((const uint8_t *)data + at, NPK_MIN(piece_bytes, size - at));
        sum += XXH3_64bits_withSeed(&piece, sizeof piece, first_piece++);
    }
    return sum;
}
