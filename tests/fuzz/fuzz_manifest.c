/* A manifest that parses must be saved as one that parses, with the same tensors. */
#include "base/os.h"
#include "format/manifest.h"
#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    npk_arena arena = {0};
    npk_error err;
    npk_manifest *manifest, *again;
    if (fuzz_accepted(
            npk_manifest_parse(&arena, (const char *)data, size, "input", &manifest, &err), &err)) {
        npk_path dir = fuzz_path(".");
        fuzz_require(npk_os_remove(fuzz_path(NPK_MANIFEST_FILE).text, &err) == NPK_OK);
        fuzz_require(npk_manifest_save(manifest, dir.text, &err) == NPK_OK);
        if (fuzz_accepted(npk_manifest_load(&arena, dir.text, &again, &err), &err))
            fuzz_require(again->tensors.count == manifest->tensors.count);
    }
    npk_arena_free(&arena);
    return 0;
}
