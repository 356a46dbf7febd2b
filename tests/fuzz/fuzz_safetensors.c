/* The input is a folder: a config with a container, or with a checkpoint and its index. */
#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"config.json", "model.q4nx", "model.safetensors",
                                        "model.safetensors.index.json", NULL};
    fuzz_model(fuzz_write_files(data, size, names));
    return 0;
}
