/* The input is a folder: a checkpoint, and an adapter for it as PEFT or llama.cpp saves one. */
#include "base/files.h"
#include "harness.h"
#include "source/open.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"adapter_config.json", "adapter_model.safetensors",
                                        "adapter.gguf",        "config.json",
                                        "model.safetensors",   NULL};
    const char *dir = fuzz_write_files(data, size, names);
    npk_path adapter = fuzz_path(npk_dir_has(dir, names[1]) ? names[1] : names[2]);
    npk_options options = {.size = sizeof options,
                           .threads = 1,
                           .adapters = (const char *[]){adapter.text},
                           .adapter_count = 1};
    npk_job job;
    npk_error err;
    npk_model *model;
    fuzz_require(npk_job_init(&job, &options, &err) == NPK_OK);
    if (npk_os_kind(adapter.text) == NPK_REGULAR &&
        fuzz_accepted(npk_source_open(&job, dir, npk_with_adapters(npk_open_options_of(&job), &job),
                                      &model, &err),
                      &err)) {
        fuzz_use_model(&job, model);
        npk_model_free(model);
    }
    npk_job_free(&job);
    return 0;
}
