/* xxHash picks its vector width from the compiler's flags, so it is compiled a second time. */
#include "base/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t npk_hash_avx2(const void *data, size_t size)
{
    return XXH3_64bits(data, size);
}
