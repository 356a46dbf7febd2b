/* xxHash picks its vector width from the compiler's flags, so it is compiled a second time. */
#include "base/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

static uint64_t hash(const void *data, size_t size)
{
    return XXH3_64bits(data, size);
}

const npk_hash_ops npk_hash_ops_avx2 = {hash};
