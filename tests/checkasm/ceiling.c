#include "kernel/ceiling.h"
#include "checkasm/checkasm.h"

CHECKASM(ceilings)
{
    for (size_t size = 0; size < 40000; size += size + 64) {
        checkasm_case(c, "%zu bytes", size);
        const uint8_t *data = checkasm_random(c, size);
        uint64_t want = npk_ceiling_read(NPK_CPU_SCALAR, data, size, 1);
        for (size_t streams = 1; streams <= 8; streams++) {
            uint64_t got = npk_ceiling_read(c->cpu, data, size, streams);
            checkasm_same(c, &want, &got, sizeof got);
        }
        uint8_t *copy = checkasm_output(c, size);
        npk_ceiling_copy(c->cpu, copy, data, size);
        checkasm_same(c, data, copy, size);
    }
}
