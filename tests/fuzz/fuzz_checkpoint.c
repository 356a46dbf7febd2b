/* The input is a folder: a config, with quantised safetensors or with PyTorch's ZIP and pickle. */
#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"config.json", "model.safetensors", "pytorch_model.bin",
                                        NULL};
    fuzz_model(fuzz_write_files(data, size, names));
    return 0;
}
