#include "command/lab/sums.h"

#include <float.h>
#include <inttypes.h>

#include "base/checked.h"
#include "base/files.h"
#include "command/lab/probe_matrix.h"
#include "command/lab/sums_q4_1.h"
#include "format/bare/extension.h"
#include "format/image_file.h"
#include "kernel/matmul.h"

enum { BATCH_BYTES = 16 << 20, BATCH_ROWS = 16 };

typedef struct {
    npk_job *job;
    const npk_sums_request *request;
    npk_arena files;
    npk_lab_format format;
    uint32_t rows, cols;
    const uint8_t *tiles;
    npk_image_file image;
    npk_weights weights; /* unless they are q4_1 */
    npk_workspace space;
    npk_array activations;
    npk_item item; /* of the output */
    npk_output output;
    uint64_t offset; /* of its first sum */
    npk_device_check check;
    npk_buffer raw, x, sums;
    double largest;
} task;

static npk_status map_bands(task *t, npk_error *err)
{
    const npk_sums_request *r = t->request;
    if (!r->rows || !r->cols)
        return npk_fail(err, NPK_ERR_USAGE, "a %s file does not record its shape; give -K and -N",
                        t->format.name);
    npk_file *file;
    NPK_TRY(npk_file_open_in(&t->files, r->weights, &file, err));
    NPK_TRY(npk_weights_check_shape(NULL, r->rows, r->cols, err));
    uint64_t size = npk_file_size(file), wanted = npk_lab_bytes(t->format, r->rows, r->cols);
    if (size != wanted)
        return npk_refuse(err,
                          "%s has %" PRIu64 " bytes; expected %" PRIu64 " for %s of K = %u, N = %u",
                          r->weights, size, wanted, t->format.name, r->cols, r->rows);
    t->rows = r->rows;
    t->cols = r->cols;
    return npk_file_map(file, &t->tiles, err);
}

static npk_status choose_formats(task *t, npk_error *err)
{
    const npk_sums_request *r = t->request;
    const char *name = r->format ? r->format : npk_format_by_name(r->weights);
    if (npk_has_extension(r->weights, ".npy"))
        return npk_fail(err, NPK_ERR_USAGE,
                        "%s holds plain numbers; pack them first, with 'npu-pack convert'",
                        r->weights);
    if (!name)
        return npk_fail(err, NPK_ERR_USAGE, "%s does not tell its format; give --format",
                        r->weights);
    NPK_TRY(npk_lab_format_named(name, &t->format, err));
    if (r->tolerance >= 0 && !t->format.kind)
        return npk_fail(err, NPK_ERR_USAGE, "--tolerance is for q4_1; the sums of %s are exact",
                        name);
    t->item = t->format.kind ? NPK_ITEM_F32 : NPK_ITEM_I64;
    return NPK_OK;
}

static npk_status open_weights(task *t, npk_error *err)
{
    const npk_sums_request *r = t->request;
    const npk_layout *layout = t->format.layout;
    if (layout) {
        NPK_TRY(npk_image_file_open(&t->image, r->weights, layout, r->rows, r->cols, err));
        NPK_TRY(npk_file_map(t->image.file, &t->tiles, err));
        t->rows = t->image.rows;
        t->cols = t->image.cols;
    } else {
        NPK_TRY(map_bands(t, err));
    }
    if (t->format.kind)
        return NPK_OK;
    npk_status status = npk_weights_init(&t->weights, &t->space, layout, t->rows, t->cols, t->tiles,
                                         t->image.ref, err);
    if (status == NPK_OK)
        status = npk_weights_require_fit(&t->weights, err);
    if (status != NPK_OK)
        npk_error_prefix(err, "%s", r->weights);
    return status;
}

static npk_status open_activations(task *t, npk_error *err)
{
    const npk_sums_request *r = t->request;
    npk_array *a = &t->activations;
    npk_item item = npk_item_named(npk_format_by_name(r->activations));
    if (item == NPK_ITEMS)
        item = t->format.kind ? NPK_ITEM_BF16 : NPK_ITEM_I8;
    NPK_TRY(npk_array_open(&t->files, r->activations, item, a, err));
    const char *type = npk_item_types[a->item].name;
    if (a->is_npy && (a->cols != t->cols || (r->m && a->rows != r->m)))
        return npk_refuse(err, "%s is [%" PRIu64 "][%" PRIu64 "]; expected %s = %u", r->activations,
                          a->rows, a->cols, a->cols != t->cols ? "rows of K" : "M",
                          a->cols != t->cols ? t->cols : r->m);
    uint64_t row_bytes = t->cols * npk_item_types[a->item].bytes;
    a->cols = t->cols;
    a->rows = a->size / row_bytes;
    if (r->m && a->size != r->m * row_bytes)
        return npk_refuse(
            err, "%s has %" PRIu64 " bytes; expected %" PRIu64 ", as %s for M = %u, K = %u",
            r->activations, a->size, r->m * row_bytes, type, r->m, t->cols);
    if (!a->size || a->size % row_bytes)
        return npk_refuse(err, "%s has %" PRIu64 " bytes; expected whole rows of K = %u %s",
                          r->activations, a->size, t->cols, type);
    return NPK_OK;
}

/* Into t->x: floats for q4_1, and otherwise int8. */
static npk_status read_activations(task *t, size_t first, size_t count, npk_error *err)
{
    NPK_TRY(npk_array_read(&t->activations, first, count, &t->raw, err));
    void *x = npk_buffer_reserve(&t->x, count * t->cols * sizeof(float));
    if (!x)
        return npk_no_memory(err);
    for (size_t i = 0; i < count * t->cols; i++) {
        double value = npk_item_value(t->activations.item, t->raw.data, i);
        if (t->format.kind && fabs(value) <= FLT_MAX)
            ((float *)x)[i] = (float)value;
        else if (value >= INT8_MIN && value <= INT8_MAX && value == (int8_t)value)
            ((int8_t *)x)[i] = (int8_t)value;
        else
            return npk_refuse(err, "%s has %.9g at m = %zu, k = %zu; expected %s",
                              t->request->activations, value, first + i / t->cols, i % t->cols,
                              t->format.kind ? "a finite float"
                                             : "a whole number from -128 to 127");
    }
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

/* `whole` has room for the sums as int64, and is left with them. */
static npk_status sum_ternary(task *t, const npk_weights *weights, size_t count, int64_t *whole,
                              double *sums, npk_error *err)
{
    NPK_TRY(npk_kernel_sums(&t->space, weights, t->x.data, count, whole, err));
    for (size_t i = 0; i < count * t->rows; i++)
        sums[i] = (double)whole[i];
    return NPK_OK;
}

/* `items` gets the sums in the output's type. */
static npk_status multiply(task *t, size_t count, npk_right_sums *right, void *items,
                           npk_error *err)
{
    if (t->format.kind) {
        npk_status status =
            npk_q4_1_sums(t->job, t->tiles, t->rows, t->cols, t->x.data, count, *right, err);
        if (status == NPK_ERR_INPUT)
            npk_error_prefix(err, "%s", t->request->weights);
        for (size_t i = 0; status == NPK_OK && i < count * t->rows; i++)
            ((float *)items)[i] = (float)right->sums[i];
        return status;
    }
    npk_weights other;
    if (right->other_order && misread(&t->weights, &other))
        NPK_TRY(sum_ternary(t, &other, count, items, right->other_order, err));
    else
        right->other_order = NULL;
    return sum_ternary(t, &t->weights, count, items, right->sums, err);
}

static npk_status do_batch(task *t, size_t first, size_t count, npk_error *err)
{
    size_t width = t->rows, all = count * width, row_bytes = width * npk_item_types[t->item].bytes;
    double *room = npk_buffer_reserve(&t->sums, 4 * all * sizeof *room);
    if (!room)
        return npk_no_memory(err);
    npk_right_sums right = {room, room + all, t->request->expect ? room + 2 * all : NULL};
    void *items = room + 3 * all;
    NPK_TRY(read_activations(t, first, count, err));
    NPK_TRY(multiply(t, count, &right, items, err));
    for (size_t i = 0; i < all; i++)
        t->largest = fmax(t->largest, fabs(right.sums[i]));
    if (t->request->output)
        NPK_TRY(npk_file_write(t->output.file, t->offset + first * row_bytes, items,
                               count * row_bytes, err));
    for (size_t m = 0, at = 0; t->request->expect && m < count; m++, at += width)
        npk_device_check_row(&t->check, first + m,
                             (npk_right_sums){right.sums + at, right.sizes + at,
                                              right.other_order ? right.other_order + at : NULL});
    return npk_job_advance(t->job, count * row_bytes, 0, err);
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
    NPK_TRY(choose_formats(t, err));
    NPK_TRY(open_weights(t, err));
    NPK_TRY(open_activations(t, err));
    size_t m = t->activations.rows;
    uint64_t bytes;
    if (!npk_mul(m, t->rows * sizeof(int64_t), &bytes))
        return npk_refuse(err, "%s has %zu rows, too many for one output", r->activations, m);
    t->check = (npk_device_check){.rows = m, .width = t->rows, .exact = !t->format.kind};
    if (t->format.kind)
        t->check.tolerance = r->tolerance >= 0 ? r->tolerance : NPK_Q4_1_TOLERANCE;
    if (r->expect)
        NPK_TRY(npk_device_check_begin(&t->check, &t->files, r->expect, r->expect_type, err));
    if (r->output) {
        const char *named = NULL;
        NPK_TRY(spare_inputs(t, err));
        NPK_TRY(npk_output_format(r->output, npk_item_types[t->item].name, NULL, &named, err));
        NPK_TRY(npk_array_begin(&t->output, r->output, t->job->options.force, t->item, m, t->rows,
                                &t->offset, err));
    }

    size_t batch = NPK_MAX(1, BATCH_BYTES / (NPK_MAX(t->rows, t->cols) * sizeof(double)));
    batch -= batch > BATCH_ROWS ? batch % BATCH_ROWS : 0;
    npk_job_begin(t->job, "multiplying", m * t->rows * npk_item_types[t->item].bytes);
    for (size_t first = 0; first < m; first += batch)
        NPK_TRY(do_batch(t, first, NPK_MIN(batch, m - first), err));
    return r->output ? npk_output_commit_file(&t->output, err) : NPK_OK;
}

static npk_json *describe(const task *t)
{
    npk_json *report = npk_json_object();
    npk_json *expect = t->request->expect ? npk_device_check_report(&t->check) : NULL;
    npk_json_put_bool(report, "ok", npk_json_get_int(expect, "differing", 0) == 0);
    npk_json_put_string(report, "weights", t->request->weights);
    npk_json_put_string(report, "format", t->format.name);
    npk_json_put_int(report, "k", t->cols);
    npk_json_put_int(report, "n", t->rows);
    npk_json_put_int(report, "m", t->activations.rows);
    npk_json_put_string(report, "activations", npk_item_types[t->activations.item].name);
    npk_json_put(report, "largest_magnitude",
                 t->format.kind ? npk_json_real(t->largest, 6) : npk_json_int((int64_t)t->largest));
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
    npk_buffer_free(&t.raw);
    npk_buffer_free(&t.x);
    npk_buffer_free(&t.sums);
    npk_buffer_free(&t.check.reordered);
    npk_workspace_free(&t.space);
    npk_weights_release(&t.weights);
    npk_image_file_close(&t.image);
    npk_arena_free(&t.files);
    return status;
}
