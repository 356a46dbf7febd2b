/* The input is a GGUF, or the two parts of one. */
#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"m-00001-of-00002.gguf", "m-00002-of-00002.gguf", NULL};
    fuzz_write_files(data, size, names);
    fuzz_model(fuzz_path(names[0]).text);
    return 0;
}
