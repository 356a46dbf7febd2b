/* The input is an mmproj, or else a folder. A tower that is written must pass its check. */
#include "harness.h"
#include "tower/tower.h"

enum { TILE = 64, MOST_BYTES = 1 << 20 };

static void write_and_check(npk_job *job, npk_tower *tower, const char *folder)
{
    npk_path written = fuzz_path(tower->family->file_name);
    npk_notes problems = {0};
    npk_error err;
    double error;
    if (fuzz_accepted(npk_tower_write_in(job, tower, folder, &error, &err), &err))
        fuzz_require(npk_tower_check(job, tower, written.text, &problems, &err) == NPK_OK &&
                     !npk_notes_count(&problems));
    fuzz_require(npk_os_remove(written.text, NULL) == NPK_OK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"mmproj.gguf", "config.json", "model.safetensors", NULL};
    const char *folder = fuzz_write_files(data, size, names);
    npk_path mmproj = fuzz_path(names[0]);
    const char *source = npk_os_kind(mmproj.text) == NPK_MISSING ? folder : mmproj.text;
    npk_job job;
    npk_error err;
    npk_tower *tower;
    npk_options options = {.size = sizeof options, .threads = 1};
    fuzz_require(npk_job_init(&job, &options, &err) == NPK_OK);
    if (fuzz_accepted(npk_tower_open(&job, source, TILE, &tower, &err), &err) && tower &&
        tower->bytes <= MOST_BYTES)
        write_and_check(&job, tower, folder);
    npk_tower_free(tower);
    npk_job_free(&job);
    return 0;
}
