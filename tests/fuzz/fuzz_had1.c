/* A sign table that parses must survive being written and read again. */
#include "format/had1.h"
#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    npk_arena arena = {0};
    npk_error err;
    const npk_had1 *table, *again;
    if (fuzz_accepted(npk_had1_parse(&arena, data, size, &table, &err), &err)) {
        uint8_t *bytes = npk_arena_alloc(&arena, npk_had1_size(table), 1);
        fuzz_require(bytes);
        npk_had1_serialise(table, bytes);
        fuzz_require(npk_had1_parse(&arena, bytes, npk_had1_size(table), &again, &err) == NPK_OK);
        for (uint32_t i = 0; i < table->count; i++) {
            const float *signs = npk_had1_find(again, table->widths[i]);
            for (uint32_t j = 0; j < table->widths[i]; j++)
                fuzz_require(signs && signs[j] == table->signs[i][j] && signs[j] * signs[j] == 1);
        }
    }
    npk_arena_free(&arena);
    return 0;
}
