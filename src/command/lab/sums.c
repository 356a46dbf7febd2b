#include "command/lab/sums.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/files.h"
#include "base/output.h"
#include "command/lab/device_check.h"
#include "format/image_file.h"
#include "kernel/matmul.h"

enum { BATCH_BYTES = 16 << 20, BATCH_ROWS = 16 };

typedef struct {
    npk_job *job;
    const npk_sums_request *request;
    npk_arena files;
    npk_image_file image;
    npk_weights weights;
    npk_workspace space;
    const int8_t *a;
    size_t m;
    npk_output output;
    npk_device_check check;
    npk_buffer sums;
    int64_t largest;
} task;

static npk_status map_file(task *t, const char *path, const uint8_t **data, uint64_t *size,
                           npk_error *err)
{
    npk_file *file;
    NPK_TRY(npk_file_open_in(&t->files, path, &file, err));
    *size = npk_file_size(file);
    *data = NULL;
    return *size ? npk_file_map(file, data, err) : NPK_OK;
}

static npk_status map_t2(task *t, const uint8_t **tiles, npk_error *err)
{
    const npk_sums_request *r = t->request;
    if (!r->rows || !r->cols)
        return npk_fail(err, NPK_ERR_USAGE, "a t2 file does not record its shape; give -K and -N");
    uint64_t size, wanted = npk_weights_bytes(NULL, r->rows, r->cols);
    NPK_TRY(map_file(t, r->weights, tiles, &size, err));
    NPK_TRY(npk_weights_check_shape(NULL, r->rows, r->cols, err));
    if (size != wanted)
        return npk_refuse(err,
                          "%s has %" PRIu64 " bytes; expected %" PRIu64 " for t2 of K = %u, N = %u",
                          r->weights, size, wanted, r->cols, r->rows);
    return NPK_OK;
}

static npk_status open_weights(task *t, npk_error *err)
{
    const npk_sums_request *r = t->request;
    const npk_layout *layout;
    const uint8_t *tiles;
    uint32_t rows = r->rows, cols = r->cols;
    NPK_TRY(npk_weights_format(r->format, &layout, err));
    if (layout) {
        NPK_TRY(npk_image_file_open(&t->image, r->weights, layout, rows, cols, err));
        NPK_TRY(npk_file_map(t->image.file, &tiles, err));
        rows = t->image.rows;
        cols = t->image.cols;
    } else {
        NPK_TRY(map_t2(t, &tiles, err));
    }
    npk_status status =
        npk_weights_init(&t->weights, &t->space, layout, rows, cols, tiles, t->image.ref, err);
    if (status == NPK_OK)
        status = npk_weights_require_fit(&t->weights, err);
    if (status != NPK_OK)
        npk_error_prefix(err, "%s", r->weights);
    return status;
}

static npk_status open_activations(task *t, npk_error *err)
{
    const npk_sums_request *r = t->request;
    const uint8_t *data;
    uint64_t size, cols = t->weights.cols;
    NPK_TRY(map_file(t, r->activations, &data, &size, err));
    t->a = (const int8_t *)data;
    t->m = size / cols;
    if (r->m && size != r->m * cols)
        return npk_refuse(
            err, "%s has %" PRIu64 " bytes; expected %" PRIu64 ", as int8 for M = %u, K = %" PRIu64,
            r->activations, size, r->m * cols, r->m, cols);
    if (!size || size % cols)
        return npk_refuse(err,
                          "%s has %" PRIu64 " bytes; expected whole rows of K = %" PRIu64 " int8",
                          r->activations, size, cols);
    return NPK_OK;
}

/* A kernel for one t2s order runs on the other without complaint, so that is worth a try. */
static bool misread(const npk_weights *weights, npk_weights *other)
{
    bool v1 = weights->tiling == NPK_TILING_T2S1;
    *other = *weights;
    other->tiling = v1 ? NPK_TILING_T2S2 : NPK_TILING_T2S1;
    other->layout = &npk_layouts[v1 ? NPK_T2S2 : NPK_T2S1];
    return v1 || weights->tiling == NPK_TILING_T2S2;
}

static npk_status do_batch(task *t, size_t first, size_t count, npk_error *err)
{
    size_t width = t->weights.rows, bytes = count * width * sizeof(int64_t);
    int64_t *sums = npk_buffer_reserve(&t->sums, 2 * bytes);
    if (!sums)
        return npk_no_memory(err);
    const int8_t *a = t->a + first * t->weights.cols;
    NPK_TRY(npk_kernel_sums(&t->space, &t->weights, a, count, sums, err));
    for (size_t i = 0; i < count * width; i++)
        t->largest = NPK_MAX(t->largest, llabs(sums[i]));
    if (t->request->output)
        NPK_TRY(npk_file_write(t->output.file, first * width * sizeof *sums, sums, bytes, err));

    if (t->request->expect) {
        npk_weights other;
        int64_t *other_sums = misread(&t->weights, &other) ? sums + count * width : NULL;
        if (other_sums)
            NPK_TRY(npk_kernel_sums(&t->space, &other, a, count, other_sums, err));
        for (size_t i = 0; i < count; i++)
            npk_device_check_row(&t->check, first + i, sums + i * width,
                                 other_sums ? other_sums + i * width : NULL);
    }
    return npk_job_advance(t->job, bytes, 0, err);
}

static npk_status spare_inputs(const task *t, npk_error *err)
{
    const npk_sums_request *r = t->request;
    npk_path ref;
    NPK_TRY(npk_image_ref_path(&ref, r->weights, err));
    if (npk_is_same_file(r->output, r->weights) ||
        (t->image.layout && npk_is_same_file(r->output, ref.text)))
        return npk_fail(err, NPK_ERR_USAGE,
                        "writing %s would replace an input; choose another name", r->output);
    return npk_files_check_spared(&t->files, r->output, err);
}

static npk_status do_task(task *t, npk_error *err)
{
    const npk_sums_request *r = t->request;
    NPK_TRY(open_weights(t, err));
    NPK_TRY(open_activations(t, err));
    uint64_t row_bytes = t->weights.rows * sizeof(int64_t), bytes;
    if (!npk_mul(t->m, row_bytes, &bytes))
        return npk_refuse(err, "%s has %zu rows, too many for one output", r->activations, t->m);
    if (r->expect) {
        const uint8_t *data;
        uint64_t size;
        NPK_TRY(map_file(t, r->expect, &data, &size, err));
        NPK_TRY(npk_device_check_begin(&t->check, r->expect, data, size, r->expect_type, t->m,
                                       t->weights.rows, err));
    }
    if (r->output)
        NPK_TRY(spare_inputs(t, err));
    if (r->output)
        NPK_TRY(npk_output_begin_file(&t->output, r->output, t->job->options.force, bytes, err));

    size_t batch = NPK_MAX(1, BATCH_BYTES / row_bytes);
    batch -= batch > BATCH_ROWS ? batch % BATCH_ROWS : 0;
    npk_job_begin(t->job, "multiplying", bytes);
    for (size_t first = 0; first < t->m; first += batch)
        NPK_TRY(do_batch(t, first, NPK_MIN(batch, t->m - first), err));
    return r->output ? npk_output_commit_file(&t->output, err) : NPK_OK;
}

static npk_json *describe(const task *t)
{
    npk_json *report = npk_json_object();
    npk_json *expect = t->request->expect ? npk_device_check_report(&t->check) : NULL;
    npk_json_put_bool(report, "ok", npk_json_get_int(expect, "differing", 0) == 0);
    npk_json_put_string(report, "weights", t->request->weights);
    npk_json_put_string(report, "format", t->request->format);
    npk_json_put_int(report, "k", t->weights.cols);
    npk_json_put_int(report, "n", t->weights.rows);
    npk_json_put_int(report, "m", t->m);
    npk_json_put_int(report, "largest_magnitude", t->largest);
    if (t->request->output)
        npk_json_put_string(report, "output", t->request->output);
    if (t->request->expect)
        npk_json_put(report, "expect", expect);
    return report;
}

npk_status npk_sums(npk_job *job, const npk_sums_request *request, npk_json **report,
                    npk_error *err)
{
    task t = {.job = job, .request = request};
    t.space = npk_workspace_of(job);
    npk_status status = do_task(&t, err);
    *report = status == NPK_OK ? describe(&t) : NULL;
    npk_output_release(&t.output);
    npk_buffer_free(&t.sums);
    npk_workspace_free(&t.space);
    npk_weights_release(&t.weights);
    npk_image_file_close(&t.image);
    npk_arena_free(&t.files);
    return status;
}
