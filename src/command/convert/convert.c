#include "command/convert/convert.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/files.h"
#include "base/output.h"
#include "base/parallel.h"
#include "command/convert/input.h"

typedef struct {
    npk_job *job;
    const npk_conversion *asked;
    npk_arena arena;
    npk_convert_input input;
    npk_image_crew crew;

    bool floats;
    uint32_t rows, cols; /* of the output */
    uint64_t bytes;
    npk_image_file image; /* `layout` is NULL for t2 and floats */
    npk_path ref_path;
    npk_output out, ref_out;
} converter;

static npk_status choose_output(converter *c, npk_error *err)
{
    const char *to = c->asked->to;
    c->floats = npk_equal(to, "f32");
    c->image.layout = npk_layout_named(to);
    if (!c->floats && !c->image.layout && !npk_equal(to, "t2"))
        return npk_fail(err, NPK_ERR_USAGE,
                        "cannot write '%s'; expected t2, pb16i, t2s1, t2s2 or f32", to);
    return NPK_OK;
}

/* Floats need no padding, and get it only if asked. */
static npk_status choose_shape(converter *c, npk_error *err)
{
    const npk_convert_input *input = &c->input;
    bool pad = c->job->options.pad;
    c->rows = pad ? NPK_ROUND_UP(input->rows, NPK_T2_ROWS) : input->rows;
    c->cols = pad ? NPK_ROUND_UP(input->cols, NPK_T2_COLS) : input->cols;
    if (c->floats) {
        c->bytes = (uint64_t)c->rows * c->cols * sizeof(float);
        return NPK_OK;
    }
    if (c->rows % NPK_T2_ROWS || c->cols % NPK_T2_COLS)
        return npk_refuse(err,
                          "%s: N = %u, K = %u is not whole tiles of %d by %d; give --pad to fill "
                          "them with zeros",
                          input->source.name, c->rows, c->cols, NPK_T2_ROWS, NPK_T2_COLS);
    c->bytes = c->rows / NPK_T2_ROWS * npk_t2_band_bytes(c->cols);
    if (!c->image.layout)
        return NPK_OK;
    if (npk_image_check_shape(c->rows, c->cols, err) != NPK_OK) {
        npk_error_prefix(err, "%s", input->source.name);
        return NPK_ERR_INPUT;
    }
    c->bytes = npk_image_bytes(c->image.layout, c->rows, c->cols);
    c->image.rows = c->rows;
    c->image.cols = c->cols;
    c->image.ref = npk_arena_alloc(&c->arena, npk_image_ref_bytes(c->rows), 1);
    return c->image.ref ? NPK_OK : npk_no_memory(err);
}

static npk_status check_paths(converter *c, npk_error *err)
{
    const char *output = c->asked->output, *input = npk_file_path(c->input.file);
    npk_path input_ref = {""};
    if (c->input.source.image)
        NPK_TRY(npk_image_ref_path(&input_ref, input, err));
    if (c->image.layout)
        NPK_TRY(npk_image_ref_path(&c->ref_path, output, err));
    if (npk_equal(c->ref_path.text, output))
        return npk_fail(err, NPK_ERR_USAGE, "%s would be its own side table; end it in %s", output,
                        c->image.layout ? c->image.layout->extension : "");
    if (npk_is_same_file(output, input) || npk_is_same_file(output, input_ref.text) ||
        npk_is_same_file(c->ref_path.text, input))
        return npk_fail(err, NPK_ERR_USAGE,
                        "writing %s would replace the input; choose another name", output);
    return NPK_OK;
}

/* Writes one t2 band as it is, or as floats. */
static npk_status put_band(const converter *c, uint32_t band, int thread, npk_error *err)
{
    npk_image_worker *worker = &c->crew.workers[thread];
    const void *data = worker->band;
    size_t step = npk_t2_band_bytes(c->cols), size = step;
    if (c->floats) {
        uint32_t count = NPK_MIN(NPK_T2_ROWS, c->rows - band * NPK_T2_ROWS);
        step = sizeof(float) * NPK_T2_ROWS * c->cols;
        size = sizeof(float) * count * c->cols;
        float *values = npk_buffer_reserve(&worker->reader.decoded, step);
        if (!values)
            return npk_no_memory(err);
        npk_t2_to_floats(c->job->cpu, worker->band, 0, count, c->cols, values);
        data = values;
    }
    NPK_TRY(npk_file_write(c->out.file, (uint64_t)band * step, data, size, err));
    return npk_job_advance(c->job, size, thread, err);
}

static npk_status convert_band(void *context, size_t band, int thread, npk_error *err)
{
    const converter *c = context;
    npk_image_worker *worker = &c->crew.workers[thread];
    NPK_TRY(c->input.source.read(&c->input, &worker->reader, (uint32_t)band, worker->band, err));
    return put_band(c, (uint32_t)band, thread, err);
}

static npk_status decode_slab(void *context, size_t index, int thread, npk_error *err)
{
    const converter *c = context;
    npk_image_worker *worker = &c->crew.workers[thread];
    npk_slab slab = npk_slab_at(c->rows, c->cols, (uint32_t)index);
    NPK_TRY(npk_slab_read(&c->input.image, slab, worker->slab_in, err));
    for (uint32_t i = 0; i < npk_slab_bands(slab); i++) {
        npk_image_band band = npk_slab_band(&c->input.image, slab, worker->slab_in, i);
        if (npk_image_decode_band(c->job->cpu, &band, worker->band, &worker->mode_1, err) !=
            NPK_OK) {
            npk_error_prefix(err, "%s", c->input.source.name);
            return NPK_ERR_INPUT;
        }
        NPK_TRY(put_band(c, band.first_row / NPK_T2_ROWS, thread, err));
    }
    return NPK_OK;
}

static npk_status encode_slab(void *context, size_t index, int thread, npk_error *err)
{
    const converter *c = context;
    npk_slab slab = npk_slab_at(c->rows, c->cols, (uint32_t)index);
    NPK_TRY(npk_image_write_slab(&c->input.source, &c->image, slab, &c->crew.workers[thread], err));
    return npk_job_advance(c->job, npk_slab_bytes(c->image.layout, c->cols, slab), thread, err);
}

static npk_status convert_weights(converter *c, npk_error *err)
{
    uint32_t cols = NPK_ROUND_UP(c->cols, NPK_T2_COLS);
    size_t float_bytes = c->floats ? sizeof(float) * NPK_T2_ROWS * cols : 0;
    NPK_TRY(npk_image_crew_init(&c->crew, c->job, &c->arena, cols, float_bytes, err));
    for (int i = 0; i < c->crew.threads; i++)
        NPK_TRY(npk_image_worker_begin(&c->crew.workers[i], c->rows, cols, err));
    npk_job_begin(c->job, "converting", c->bytes);
    c->image.file = c->out.file;
    if (!c->image.layout && !c->input.source.image)
        return npk_parallel_for(&c->job->pool, c->crew.threads, NPK_DIV_UP(c->rows, NPK_T2_ROWS),
                                convert_band, c, err);
    return npk_parallel_for(&c->job->pool, c->crew.threads, npk_slab_count(c->rows, cols),
                            c->image.layout ? encode_slab : decode_slab, c, err);
}

/* w.pb16i and w.t2s share w.ref, so a side table that is right already is left alone. */
static npk_status write_side_table(converter *c, npk_error *err)
{
    bool mode_1 = false;
    for (int i = 0; i < c->crew.threads; i++)
        mode_1 |= c->crew.workers[i].mode_1;
    NPK_TRY(npk_image_settle_mode(&c->input.source, &c->image, mode_1, err));

    char *old;
    size_t size = npk_image_ref_bytes(c->rows), old_size;
    bool same = npk_read_whole(c->ref_path.text, size, &old, &old_size, NULL) == NPK_OK &&
                old_size == size && memcmp(old, c->image.ref, size) == 0;
    free(old);
    if (same)
        return NPK_OK;
    NPK_TRY(npk_output_begin_file(&c->ref_out, c->ref_path.text, c->job->options.force, size, err));
    NPK_TRY(npk_file_write(c->ref_out.file, 0, c->image.ref, size, err));
    NPK_TRY(npk_file_sync(c->out.file, err)); /* so that only a rename is left after this one */
    return npk_output_commit_file(&c->ref_out, err);
}

static npk_status convert(converter *c, npk_error *err)
{
    if (!c->asked->input || !c->asked->output || !c->asked->to)
        return npk_fail(err, NPK_ERR_USAGE, "a conversion needs `input`, `output` and `to`");
    NPK_TRY(choose_output(c, err));
    NPK_TRY(npk_convert_input_open(&c->input, c->job, &c->arena, c->asked, err));
    NPK_TRY(choose_shape(c, err));
    NPK_TRY(check_paths(c, err));
    if (c->job->options.dry_run)
        return npk_fail(err, NPK_ERR_USAGE, "a conversion has no dry run");
    NPK_TRY(npk_output_begin_file(&c->out, c->asked->output, c->job->options.force, c->bytes, err));
    NPK_TRY(convert_weights(c, err));
    NPK_TRY(npk_files_check_unchanged(&c->arena, err));
    if (c->image.layout)
        NPK_TRY(write_side_table(c, err));
    return npk_output_commit_file(&c->out, err);
}

static npk_json *describe(const converter *c)
{
    uint64_t clamped = 0;
    for (int i = 0; i < c->crew.threads; i++)
        clamped += c->crew.workers[i].reader.clamped;
    npk_json *report = npk_json_object();
    npk_json_put_string(report, "input", c->asked->input);
    if (c->asked->tensor)
        npk_json_put_string(report, "tensor", c->asked->tensor);
    npk_json_put_string(report, "output", c->asked->output);
    npk_json_put_string(report, "from", c->input.format);
    npk_json_put_string(report, "to", c->asked->to);
    npk_json_put_int(report, "K", c->input.cols);
    npk_json_put_int(report, "N", c->input.rows);
    npk_json_put_int(report, "K_padded", c->cols);
    npk_json_put_int(report, "N_padded", c->rows);
    npk_json_put_int(report, "bytes", c->bytes);
    npk_json_put_string(report, "row_order", "source");
    npk_json_put_bool(report, "exact", !clamped && c->input.scale_error == 0);
    npk_json_put_int(report, "clamped", clamped);
    npk_json_put(report, "scale_error", npk_json_real(c->input.scale_error, 3));
    if (c->image.layout) {
        npk_json_put_string(report, "ref", c->ref_path.text);
        npk_json_put_int(report, "mode", npk_image_file_mode(&c->image));
    }
    return report;
}

npk_status npk_convert_tensor(npk_job *job, const npk_conversion *conversion, npk_json **report,
                              npk_error *err)
{
    converter c = {.job = job, .asked = conversion};
    npk_status status = convert(&c, err);
    *report = status == NPK_OK ? describe(&c) : NULL;
    npk_output_release(&c.ref_out);
    npk_output_release(&c.out);
    npk_arena_free(&c.arena);
    return status;
}
