/* Every row that parses must print as a line that parses. */
#include "format/fconst_order.h"
#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    npk_arena arena = {0};
    npk_list rows = {0}, again = {0};
    npk_error err;
    npk_status status =
        npk_fconst_orders_parse((const char *)data, size, "input", &arena, &rows, &err);
    for (size_t i = 0; fuzz_accepted(status, &err) && i < rows.count; i++) {
        const npk_fconst_order *found;
        npk_fconst_line line = npk_fconst_order_line(rows.items[i]);
        fuzz_require(npk_fconst_orders_parse(line.text, strlen(line.text), "output", &arena, &again,
                                             &err) == NPK_OK);
        fuzz_require(npk_fconst_span(again.items[i]) == npk_fconst_span(rows.items[i]));
        status = npk_fconst_order_find(&rows, rows.items[i], &found, &err);
    }
    npk_arena_free(&arena);
    return 0;
}
