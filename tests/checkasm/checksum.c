#include "base/checksum.h"
#include "checkasm/checkasm.h"

CHECKASM(hash)
{
    /* XXH3 turns to vectors above 240 bytes, and works in stripes of 64 and blocks of 1024. */
    static const size_t sizes[] = {0,   1,    16,   17,   128,  240,  241,   255,
                                   256, 1023, 1024, 1025, 2176, 4097, 100001};
    for (size_t i = 0; i < NPK_COUNT(sizes); i++) {
        size_t size = sizes[i];
        checkasm_case(c, "%zu bytes", size);
        const void *data = checkasm_random(c, size);
        uint64_t want = npk_checksum(NPK_CPU_SCALAR, data, size, 4096, 3);
        uint64_t got = npk_checksum(c->cpu, data, size, 4096, 3);
        checkasm_same(c, &want, &got, sizeof want);
#ifdef NPK_X86
        want = npk_hash(data, size);
        got = npk_hash_ops_avx2.hash(data, size);
        checkasm_same(c, &want, &got, sizeof want);
#endif
    }
}
