#include "command/convert/convert.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/files.h"
#include "base/output.h"
#include "base/parallel.h"
#include "codec/chunks.h"
#include "command/convert/input.h"
#include "format/bare/extension.h"

typedef struct {
    npk_job *job;
    const npk_conversion *asked;
    npk_arena arena;
    npk_convert_input input;
    npk_image_crew crew;
    npk_buffer *rooms; /* for each worker's band of floats or chunks */

    const char *to;
    bool floats;
    npk_band chunks;       /* `kind` is NULL unless q4_1 is written */
    uint32_t rows, cols;   /* of the output */
    uint64_t start, bytes; /* of the weights in it */
    npk_image_file image;  /* `layout` is NULL for all but images */
    npk_path ref_path;
    npk_output out, ref_out;
} converter;

static npk_status choose_output(converter *c, npk_error *err)
{
    static const char choices[] = "t2 t2s2 t2s1 pb16i q4_1 f32";
    c->to = c->asked->to;
    if (c->to && !npk_matches_any(c->to, choices))
        return npk_fail(err, NPK_ERR_USAGE,
                        "cannot write '%s'; expected t2, pb16i, t2s1, t2s2, q4_1 or f32", c->to);
    NPK_TRY(npk_output_format(c->asked->output, choices, "--to", &c->to, err));
    if (!c->to)
        return npk_fail(err, NPK_ERR_USAGE,
                        "%s does not tell its format; give --to, or end it in .npy, .f32, .q4_1, "
                        ".t2, .t2s or .pb16i",
                        c->asked->output);
    c->floats = npk_equal(c->to, "f32");
    c->image.layout = npk_layout_named(c->to);
    c->chunks.kind = npk_equal(c->to, "q4_1") ? &npk_chunk_kinds[NPK_CHUNK_Q4_1] : NULL;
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
    if (c->chunks.kind) {
        c->chunks =
            (npk_band){c->chunks.kind, c->cols / c->chunks.kind->cols, c->chunks.kind->width};
        c->bytes = (uint64_t)(c->rows / NPK_BAND_ROWS) * c->chunks.tiles * c->chunks.stride;
        return NPK_OK;
    }
    if (input->cols % NPK_T2_GROUP)
        return npk_refuse(err, "%s: K = %u is not whole groups; %s needs a multiple of %d",
                          input->source.name, input->cols, c->to, NPK_T2_GROUP);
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
    const char *output = c->asked->output,
               *input = c->input.file ? npk_file_path(c->input.file) : "";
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
    NPK_TRY(npk_files_check_spared(&c->arena, output, err));
    return c->input.model ? npk_files_check_spared(&c->input.model->arena, output, err) : NPK_OK;
}

/* Whether the rows come from input.tensor, and not from a t2 band in the worker. */
static bool reads_tensor(const converter *c)
{
    return c->input.tensor.store && (c->floats || c->chunks.kind);
}

static uint32_t rows_in_band(uint32_t rows, uint32_t band)
{
    return NPK_MIN(NPK_BAND_ROWS, rows - band * NPK_BAND_ROWS);
}

/* A band as float [32][width], with zeros outside the input. */
static npk_status read_floats(const converter *c, uint32_t band, npk_image_worker *worker,
                              uint32_t width, float *values, npk_error *err)
{
    uint32_t count = rows_in_band(c->input.rows, band), cols = c->input.cols;
    if (!reads_tensor(c)) {
        npk_t2_to_floats(c->job->cpu, worker->band, 0, NPK_BAND_ROWS, width, values);
        return NPK_OK;
    }
    NPK_TRY(npk_tensor_floats(&c->input.tensor, &worker->reader, band * NPK_BAND_ROWS, count,
                              values, err));
    for (size_t row = NPK_BAND_ROWS; row--;) {
        size_t kept = row < count ? cols : 0;
        memmove(values + row * width, values + row * cols, kept * sizeof *values);
        memset(values + row * width + kept, 0, (width - kept) * sizeof *values);
    }
    return NPK_OK;
}

/* Codes that fit are kept. `room` holds a band of floats. */
static npk_status encode_q4_1(const converter *c, uint32_t band, npk_image_worker *worker,
                              float *room, void *chunks, npk_error *err)
{
    npk_cpu cpu = c->job->cpu;
    npk_loss *loss = &c->input.losses[band];
    uint32_t count = rows_in_band(c->input.rows, band),
             cols = NPK_ROUND_UP(c->input.cols, NPK_GROUP);
    npk_codes codes = reads_tensor(c) ? npk_tensor_codes(&c->input.tensor) : NPK_CODES_U4;
    bool stored;
    if (npk_chunk_fit(c->chunks.kind, codes) == NPK_FIT_NONE) {
        NPK_TRY(read_floats(c, band, worker, cols, room, err));
        stored = npk_band_requantise(cpu, &c->chunks, NPK_REQUANT_SEARCH, room, count, cols, chunks,
                                     loss);
    } else {
        npk_groups groups = npk_groups_over(room, codes, count, cols);
        if (reads_tensor(c))
            NPK_TRY(npk_tensor_groups(&c->input.tensor, &worker->reader, band * NPK_BAND_ROWS,
                                      &groups, err));
        else
            npk_t2_to_groups(cpu, worker->band, 0, &groups);
        stored = npk_band_encode(cpu, &c->chunks, &groups, chunks, loss);
    }
    return stored ? NPK_OK
                  : npk_refuse(err, "%s: rows from %u on have weights too large for q4_1",
                               c->input.source.name, band * NPK_BAND_ROWS);
}

/* Writes one band as t2, floats or chunks. */
static npk_status put_band(const converter *c, uint32_t band, int thread, npk_error *err)
{
    npk_image_worker *worker = &c->crew.workers[thread];
    const void *data = worker->band;
    size_t step = npk_t2_band_bytes(c->cols), size = step;
    size_t float_bytes = sizeof(float) * NPK_BAND_ROWS * c->cols;
    if (c->floats || c->chunks.kind) {
        step = c->floats ? float_bytes : c->chunks.tiles * c->chunks.stride;
        size = c->floats ? sizeof(float) * rows_in_band(c->rows, band) * c->cols : step;
        uint8_t *room = npk_buffer_reserve(&c->rooms[thread], float_bytes + (c->floats ? 0 : step));
        if (!room)
            return npk_no_memory(err);
        data = c->floats ? room : room + float_bytes;
        NPK_TRY(c->floats ? read_floats(c, band, worker, c->cols, (float *)room, err)
                          : encode_q4_1(c, band, worker, (float *)room, room + float_bytes, err));
    }
    NPK_TRY(npk_file_write(c->out.file, c->start + (uint64_t)band * step, data, size, err));
    return npk_job_advance(c->job, size, thread, err);
}

static npk_status convert_band(void *context, size_t band, int thread, npk_error *err)
{
    const converter *c = context;
    npk_image_worker *worker = &c->crew.workers[thread];
    if (!reads_tensor(c))
        NPK_TRY(
            c->input.source.read(&c->input, &worker->reader, (uint32_t)band, worker->band, err));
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
    /* A worker holds a band as floats, and its reader up to as much three times more. */
    bool widens = c->floats || c->chunks.kind || c->input.tensor.store;
    size_t float_bytes = widens ? 4 * sizeof(float) * NPK_BAND_ROWS * cols : 0;
    NPK_TRY(npk_image_crew_init(&c->crew, c->job, &c->arena, cols, float_bytes, err));
    c->rooms = npk_arena_alloc(&c->arena, (size_t)c->crew.threads, sizeof *c->rooms);
    c->input.losses =
        npk_arena_alloc(&c->arena, NPK_DIV_UP(c->rows, NPK_BAND_ROWS), sizeof(npk_loss));
    if (!c->rooms || !c->input.losses)
        return npk_no_memory(err);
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
    if (!c->asked->input || !c->asked->output)
        return npk_fail(err, NPK_ERR_USAGE, "a conversion needs `input` and `output`");
    NPK_TRY(choose_output(c, err));
    NPK_TRY(npk_convert_input_open(&c->input, c->job, &c->arena, c->asked, err));
    NPK_TRY(choose_shape(c, err));
    NPK_TRY(check_paths(c, err));
    if (c->job->options.dry_run)
        return npk_fail(err, NPK_ERR_USAGE, "a conversion has no dry run");
    const char *output = c->asked->output;
    bool force = c->job->options.force;
    NPK_TRY(c->floats ? npk_array_begin(&c->out, output, force, NPK_ITEM_F32, c->rows, c->cols,
                                        &c->start, err)
                      : npk_output_begin_file(&c->out, output, force, c->bytes, err));
    NPK_TRY(convert_weights(c, err));
    NPK_TRY(npk_files_check_unchanged(&c->arena, err));
    if (c->input.model)
        NPK_TRY(npk_files_check_unchanged(&c->input.model->arena, err));
    if (c->image.layout)
        NPK_TRY(write_side_table(c, err));
    return npk_output_commit_file(&c->out, err);
}

static npk_json *describe(const converter *c)
{
    uint64_t clamped = 0;
    for (int i = 0; i < c->crew.threads; i++)
        clamped += c->crew.workers[i].reader.clamped;
    npk_loss loss = {0};
    for (uint32_t band = 0; band < NPK_DIV_UP(c->rows, NPK_BAND_ROWS); band++) {
        loss.error += c->input.losses[band].error;
        loss.norm += c->input.losses[band].norm;
    }
    npk_json *report = npk_json_object();
    npk_json_put_string(report, "input", c->asked->input);
    if (c->asked->tensor)
        npk_json_put_string(report, "tensor", c->asked->tensor);
    npk_json_put_string(report, "output", c->asked->output);
    npk_json_put_string(report, "from", c->input.format);
    npk_json_put_string(report, "to", c->to);
    npk_json_put_int(report, "K", c->input.cols);
    npk_json_put_int(report, "N", c->input.rows);
    npk_json_put_int(report, "K_padded", c->cols);
    npk_json_put_int(report, "N_padded", c->rows);
    npk_json_put_int(report, "bytes", c->start + c->bytes);
    npk_json_put_string(report, "row_order", c->input.by_model_name ? "model" : "source");
    npk_json_put_bool(report, "exact",
                      !clamped && c->input.scale_error == 0 && loss.error == 0 &&
                          !c->input.narrowed);
    npk_json_put(report, "error", npk_json_real(npk_relative_error(&loss), 3));
    npk_json_put_bool(report, "narrowed", c->input.narrowed);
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
    for (int i = 0; c.rooms && i < c.crew.threads; i++)
        npk_buffer_free(&c.rooms[i]);
    npk_output_release(&c.ref_out);
    npk_output_release(&c.out);
    npk_arena_free(&c.arena);
    return status;
}
