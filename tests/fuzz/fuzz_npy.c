/* The input is a .npy file. Every row that it claims must be there to read. */
#include "format/bare/array.h"
#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"array.npy", NULL};
    npk_arena arena = {0};
    npk_buffer row = {0};
    npk_array array;
    npk_error err;
    fuzz_write_files(data, size, names);
    npk_path path = fuzz_path(names[0]);
    if (npk_os_kind(path.text) == NPK_REGULAR &&
        fuzz_accepted(npk_array_open(&arena, path.text, NPK_ITEM_F32, &array, &err), &err)) {
        fuzz_require(array.is_npy && array.rows && array.cols);
        fuzz_require(npk_array_read(&array, array.rows - 1, 1, &row, &err) == NPK_OK);
        npk_item_value(array.item, row.data, array.cols - 1);
    }
    npk_buffer_free(&row);
    npk_arena_free(&arena);
    return 0;
}
