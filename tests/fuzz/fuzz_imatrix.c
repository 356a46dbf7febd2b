/* The input is an importance file. Every entry that it lists must be there to read. */
#include "base/checked.h"
#include "format/imatrix.h"
#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"imatrix", NULL};
    npk_arena arena = {0};
    npk_index entries = {0};
    npk_error err;
    float values[64];
    fuzz_write_files(data, size, names);
    if (npk_os_kind(fuzz_path(names[0]).text) == NPK_REGULAR &&
        fuzz_accepted(npk_imatrix_open(&arena, fuzz_path(names[0]).text, &entries, &err), &err)) {
        const npk_imatrix_entry *entry = npk_index_get(&entries, "w");
        if (entry) {
            size_t count = NPK_MIN(entry->count, NPK_COUNT(values));
            fuzz_require(
                npk_fits(entry->offset, entry->count * sizeof(float), npk_file_size(entry->file)));
            fuzz_accepted(npk_imatrix_read(entry, entry->count - count, count, values, &err), &err);
        }
    }
    npk_arena_free(&arena);
    return 0;
}
