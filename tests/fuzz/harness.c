#include "harness.h"

#include <stdio.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/files.h"
#include "command/import/plan.h"
#include "command/info/info.h"
#include "source/open.h"
#include "text/files.h"

#define SEPARATOR "\n--file--\n"
#define HOLE_MARK "--hole--"

enum { HOLE_BYTES = 8 << 20, MOST_READ = 32 };

static npk_path folder;

bool fuzz_accepted(npk_status status, const npk_error *err)
{
    if (status == NPK_OK || (status == NPK_ERR_INPUT && err->status == status && err->message[0]))
        return status == NPK_OK;
    fprintf(stderr, "status %d: %s\n", (int)status, err->message);
    abort();
}

static void remove_folder(void)
{
    npk_remove_tree(folder.text, NULL);
}

npk_path fuzz_path(const char *name)
{
    if (!folder.text[0]) {
        const char *parent = npk_os_env("TMPDIR");
        npk_path_join(&folder, parent ? parent : "/tmp", "npk-fuzz-XXXXXX", NULL);
        fuzz_require(mkdtemp(folder.text) && atexit(remove_folder) == 0);
    }
    npk_path path;
    fuzz_require(npk_path_join(&path, folder.text, name, NULL) == NPK_OK);
    return path;
}

static void write_piece(const char *path, const uint8_t *data, size_t size)
{
    size_t mark = strlen(HOLE_MARK);
    bool hole = size >= mark && memcmp(data + size - mark, HOLE_MARK, mark) == 0;
    npk_file *file;
    fuzz_require(npk_file_create(path, &file, NULL) == NPK_OK);
    fuzz_require(npk_file_write(file, 0, data, hole ? size - mark : size, NULL) == NPK_OK);
    npk_file_close(file);
    fuzz_require(!hole || truncate(path, HOLE_BYTES) == 0);
}

const char *fuzz_write_files(const uint8_t *data, size_t size, const char *const *names)
{
    for (; *names; names++) {
        const uint8_t *end = size ? memmem(data, size, SEPARATOR, strlen(SEPARATOR)) : NULL;
        size_t length = end ? (size_t)(end - data) : size;
        npk_path path = fuzz_path(*names);
        fuzz_require(npk_os_remove(path.text, NULL) == NPK_OK);
        if (length)
            write_piece(path.text, data, length);
        size_t used = end ? length + strlen(SEPARATOR) : length;
        data += used;
        size -= used;
    }
    return folder.text;
}

static void read_last_rows(const npk_job *job, const npk_model *model)
{
    npk_reader reader = {.cpu = job->cpu};
    npk_error err;
    for (size_t i = 0; i < NPK_MIN(model->tensors.count, MOST_READ); i++) {
        const npk_tensor *tensor = model->tensors.items[i];
        float *row = malloc(tensor->cols * sizeof *row);
        fuzz_require(row);
        fuzz_accepted(npk_tensor_floats(tensor, &reader, tensor->rows - 1, 1, row, &err), &err);
        free(row);
    }
    npk_reader_free(&reader);
}

static void plan_import(npk_job *job, npk_model *model)
{
    npk_error err;
    npk_tokenizer_files *files;
    fuzz_accepted(
        npk_tokenizer_files_plan(job, model, &model->arena, &model->refusals, &files, &err), &err);
    const npk_encoding *encoding;
    if (!fuzz_accepted(
            npk_encoding_choose(model, npk_default_target(model), NULL, NULL, &encoding, &err),
            &err))
        return;
    npk_plan plan;
    fuzz_accepted(npk_plan_make(&plan, job, model, encoding, NULL, &err), &err);
    npk_plan_free(&plan);
}

void fuzz_use_model(npk_job *job, npk_model *model)
{
    read_last_rows(job, model);
    plan_import(job, model);
}

void fuzz_model(const char *path)
{
    npk_job job;
    npk_error err;
    npk_json *report;
    npk_model *model;
    npk_options options = {.size = sizeof options, .threads = 1};
    fuzz_require(npk_job_init(&job, &options, &err) == NPK_OK);
    if (npk_os_kind(path) != NPK_MISSING &&
        fuzz_accepted(npk_info(&job, path, &report, &err), &err)) {
        if (npk_json_get(report, "model")) {
            fuzz_require(npk_source_open(&job, path, npk_open_options_of(&job), &model, &err) ==
                         NPK_OK);
            fuzz_use_model(&job, model);
            npk_model_free(model);
        }
        npk_json_free(report);
    }
    npk_job_free(&job);
}
