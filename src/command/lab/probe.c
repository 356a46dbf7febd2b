#include "command/lab/probe.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/half.h"
#include "base/random.h"
#include "command/lab/probe_matrix.h"
#include "format/bare/array.h"
#include "format/bare/extension.h"
#include "format/image_file.h"
#include "kernel/weights.h"

enum { ACTIVATION_STREAM = 2, INDEX_BASE = 100, INDEX_DIGITS = 3 };

typedef enum { RANDOM, ONES, LOWEST, INDEX, ACTIVATION_PATTERNS } activation_pattern;

static const char *const pattern_names[ACTIVATION_PATTERNS] = {"random", "ones", "lowest", "index"};

typedef struct {
    npk_job *job;
    const npk_probe_request *request;
    npk_lab_format format;
    const npk_layout *layout; /* of an image that is written */
    activation_pattern pattern;
    npk_item item; /* of the activations */
    npk_path ref_path;
    npk_output matrix, ref, activations;
    npk_buffer band, slab, side_table;
    bool mode_1;
} probe;

static npk_status choose_formats(probe *p, npk_error *err)
{
    const npk_probe_request *r = p->request;
    const char *name = r->format;
    if (name)
        NPK_TRY(npk_lab_format_named(name, &p->format, err));
    if (r->output)
        NPK_TRY(npk_output_format(r->output, NPK_LAB_FORMATS, "--format", &name, err));
    NPK_TRY(npk_lab_format_named(name ? name : "t2s2", &p->format, err));
    p->layout = r->output ? p->format.layout : NULL;
    int least = p->format.kind ? 0 : -1, most = p->format.kind ? 15 : 1;
    if (r->code < least || r->code > most)
        return npk_fail(err, NPK_ERR_USAGE, "--code is %d; expected %d to %d for %s", r->code,
                        least, most, p->format.name);

    const char *item = NULL;
    bool npy = r->activations && npk_has_extension(r->activations, ".npy");
    if (r->activations && !npy)
        NPK_TRY(npk_output_format(r->activations, "int8 bf16 f32", NULL, &item, err));
    p->item = item              ? npk_item_named(item)
              : !p->format.kind ? NPK_ITEM_I8
              : npy             ? NPK_ITEM_F32
                                : NPK_ITEM_BF16;
    return NPK_OK;
}

static npk_status check_request(probe *p, npk_error *err)
{
    const npk_probe_request *r = p->request;
    const char *pattern = r->activation_pattern ? r->activation_pattern : pattern_names[RANDOM];
    while (!npk_equal(pattern, pattern_names[p->pattern]))
        if (++p->pattern == ACTIVATION_PATTERNS)
            return npk_fail(
                err, NPK_ERR_USAGE,
                "the activation pattern is '%s'; expected random, ones, lowest or index", pattern);
    NPK_TRY(choose_formats(p, err));
    if (r->output || r->locate)
        NPK_TRY(npk_weights_check_shape(p->layout, r->rows, r->cols, err));
    bool names_weight = r->locate || (r->output && r->pattern == NPK_PROBE_SINGLE);
    if (names_weight && (r->n >= r->rows || r->k >= r->cols))
        return npk_fail(err, NPK_ERR_USAGE,
                        "there is no weight %u,%u; expected n below %u, k below %u", r->n, r->k,
                        r->rows, r->cols);
    return NPK_OK;
}

static void make_band(const npk_probe_request *r, uint32_t band, uint8_t *t2)
{
    if (r->pattern == NPK_PROBE_RANDOM)
        npk_probe_random_band(r->seed, band, r->cols, t2);
    else
        npk_probe_uniform_band(r->pattern == NPK_PROBE_UNIFORM ? r->code : 0, r->cols, t2);
    if (r->pattern == NPK_PROBE_SINGLE && r->n / NPK_T2_ROWS == band)
        npk_t2_set_code(t2, r->n % NPK_T2_ROWS, r->k, r->code);
}

static void make_q4_1_band(const npk_probe_request *r, uint32_t band, uint8_t *chunks)
{
    if (r->pattern == NPK_PROBE_RANDOM)
        npk_probe_random_q4_1(r->seed, band, r->cols, chunks);
    else
        npk_probe_uniform_q4_1(r->pattern == NPK_PROBE_UNIFORM ? r->code : 0, r->cols, chunks);
    if (r->pattern == NPK_PROBE_SINGLE && r->n / NPK_BAND_ROWS == band) {
        npk_position at = npk_q4_1_locate(r->cols, r->n % NPK_BAND_ROWS, r->k);
        chunks[at.code_offset] = (uint8_t)(r->code << at.shift);
    }
}

static npk_status write_bands(probe *p, uint8_t *tiles, npk_error *err)
{
    size_t bytes = npk_lab_bytes(p->format, NPK_BAND_ROWS, p->request->cols);
    for (uint32_t band = 0; band < p->request->rows / NPK_BAND_ROWS; band++) {
        (p->format.kind ? make_q4_1_band : make_band)(p->request, band, tiles);
        NPK_TRY(npk_file_write(p->matrix.file, (uint64_t)band * bytes, tiles, bytes, err));
        NPK_TRY(npk_job_advance(p->job, bytes, 0, err));
    }
    return NPK_OK;
}

static npk_status write_image(probe *p, uint8_t *t2, npk_error *err)
{
    uint32_t rows = p->request->rows, cols = p->request->cols;
    size_t ref_bytes = npk_image_ref_bytes(rows);
    uint8_t *ref = npk_buffer_reserve(&p->side_table, ref_bytes);
    uint8_t *tiles =
        npk_buffer_reserve(&p->slab, npk_slab_bytes(p->layout, cols, npk_slab_at(rows, cols, 0)));
    if (!ref || !tiles)
        return npk_no_memory(err);
    npk_image_file image = {p->layout, p->matrix.file, ref, rows, cols};
    for (uint32_t index = 0; index < npk_slab_count(rows, cols); index++) {
        npk_slab slab = npk_slab_at(rows, cols, index);
        for (uint32_t i = 0; i < npk_slab_bands(slab); i++) {
            npk_image_band to = npk_slab_band(&image, slab, tiles, i);
            make_band(p->request, to.first_row / NPK_T2_ROWS, t2);
            NPK_TRY(npk_image_encode_band(p->job->cpu, t2, &to, &p->mode_1, err));
        }
        NPK_TRY(npk_slab_write(&image, slab, tiles, err));
        NPK_TRY(npk_job_advance(p->job, npk_slab_bytes(p->layout, cols, slab), 0, err));
    }
    ref[ref_bytes - 1] = p->mode_1;
    return npk_file_write(p->ref.file, 0, ref, ref_bytes, err);
}

/* Under "index", row m is 1 plus digit m of k in base 100, so that the sums of a single code
 * spell out which k the device read. */
static int8_t activation_at(const probe *p, uint32_t m, uint32_t k)
{
    if (p->pattern == RANDOM) {
        uint64_t index = (uint64_t)m * p->request->cols + k;
        return (int8_t)((int)(npk_draw(p->request->seed, ACTIVATION_STREAM, index) % 255) - 127);
    }
    if (p->pattern != INDEX)
        return p->pattern == ONES ? 1 : INT8_MIN;
    for (m %= INDEX_DIGITS; m; m--)
        k /= INDEX_BASE;
    return (int8_t)(1 + k % INDEX_BASE);
}

/* Every type holds an int8 exactly, so a seed gives the same numbers in each. */
static npk_status write_activations(probe *p, uint64_t offset, uint8_t *row, npk_error *err)
{
    uint32_t cols = p->request->cols;
    size_t bytes = cols * npk_item_types[p->item].bytes;
    for (uint32_t m = 0; m < p->request->m; m++, offset += bytes) {
        for (size_t k = 0; k < cols; k++) {
            int8_t value = activation_at(p, m, (uint32_t)k);
            if (p->item == NPK_ITEM_I8)
                row[k] = (uint8_t)value;
            else if (p->item == NPK_ITEM_BF16)
                npk_store_u16(row + 2 * k, npk_f32_to_bf16(value));
            else
                npk_store_f32(row + 4 * k, value);
        }
        NPK_TRY(npk_file_write(p->activations.file, offset, row, bytes, err));
        NPK_TRY(npk_job_advance(p->job, cols, 0, err));
    }
    return NPK_OK;
}

/* All outputs are claimed before any is written, and written before any is committed. */
static npk_status write_files(probe *p, npk_error *err)
{
    const npk_probe_request *r = p->request;
    bool force = p->job->options.force;
    uint64_t matrix_bytes = r->output ? npk_lab_bytes(p->format, r->rows, r->cols) : 0;
    uint64_t activation_bytes = r->activations ? (uint64_t)r->m * r->cols : 0, offset = 0;
    if (p->layout)
        NPK_TRY(npk_image_ref_path(&p->ref_path, r->output, err));
    if (npk_equal(r->output, r->activations) || npk_equal(r->output, p->ref_path.text) ||
        npk_equal(r->activations, p->ref_path.text))
        return npk_fail(err, NPK_ERR_USAGE,
                        "the matrix, its .ref file and the activations need a name each");
    if (r->output)
        NPK_TRY(npk_output_begin_file(&p->matrix, r->output, force, matrix_bytes, err));
    if (p->layout)
        NPK_TRY(npk_output_begin_file(&p->ref, p->ref_path.text, force, 0, err));
    if (r->activations)
        NPK_TRY(npk_array_begin(&p->activations, r->activations, force, p->item, r->m, r->cols,
                                &offset, err));

    void *band = npk_buffer_reserve(&p->band, (size_t)NPK_BAND_ROWS * r->cols); /* ample for each */
    if (!band)
        return npk_no_memory(err);
    npk_job_begin(p->job, "writing", matrix_bytes + activation_bytes);
    if (r->output)
        NPK_TRY(p->layout ? write_image(p, band, err) : write_bands(p, band, err));
    if (r->activations)
        NPK_TRY(write_activations(p, offset, band, err));

    npk_output *outputs[] = {&p->ref, &p->matrix, &p->activations};
    for (size_t i = 0; i < NPK_COUNT(outputs); i++)
        if (outputs[i]->file)
            NPK_TRY(npk_output_commit_file(outputs[i], err));
    return NPK_OK;
}

static npk_json *describe_position(const npk_probe_request *r, npk_lab_format format)
{
    npk_position at = format.kind ? npk_q4_1_locate(r->cols, r->n, r->k)
                                  : npk_image_locate(format.layout, r->rows, r->cols, r->n, r->k);
    npk_json *row = npk_json_object();
    npk_json_put_string(row, "format", format.name);
    npk_json_put_int(row, "tile", at.tile);
    npk_json_put_int(row, "byte", at.code_offset);
    npk_json_put_int(row, "byte_in_tile",
                     at.code_offset % npk_lab_bytes(format, NPK_T2_ROWS, NPK_T2_COLS));
    npk_json_put_int(row, "lane", at.shift / at.bits);
    npk_json_put_int(row, "lane_bits", at.bits);
    npk_json_put_int(row, "scale_byte", at.scale_offset);
    return row;
}

static npk_json *describe_weight(const npk_probe_request *r, npk_lab_format format)
{
    npk_json *weight = npk_json_object(), *positions = npk_json_array();
    npk_json_put_int(weight, "n", r->n);
    npk_json_put_int(weight, "k", r->k);
    npk_json_push(positions,
                  describe_position(r, format.kind ? format : (npk_lab_format){.name = "t2"}));
    if (!format.kind && r->rows && r->rows % NPK_IMAGE_ROWS == 0) {
        uint32_t core = r->n * NPK_IMAGE_COLUMNS * NPK_IMAGE_COLUMN_CORES / r->rows;
        npk_json_put_int(weight, "core", core);
        npk_json_put_int(weight, "column", core / NPK_IMAGE_COLUMN_CORES);
        for (size_t i = 0; i < NPK_LAYOUTS; i++)
            npk_json_push(positions, describe_position(r, (npk_lab_format){npk_layouts[i].name,
                                                                           &npk_layouts[i], NULL}));
    }
    npk_json_put(weight, "positions", positions);
    return weight;
}

static npk_json *describe(const probe *p)
{
    static const char *const matrix_patterns[] = {"random", "uniform", "single"};
    const npk_probe_request *r = p->request;
    npk_json *report = npk_json_object();
    npk_json_put_int(report, "k", r->cols);
    if (r->rows)
        npk_json_put_int(report, "n", r->rows);
    npk_json_put_int(report, "seed", r->seed);
    if (r->output) {
        npk_json *matrix = npk_json_object();
        npk_json_put_string(matrix, "path", r->output);
        npk_json_put_string(matrix, "format", p->format.name);
        npk_json_put_string(matrix, "pattern", matrix_patterns[r->pattern]);
        if (r->pattern != NPK_PROBE_RANDOM)
            npk_json_put_int(matrix, "code", r->code);
        if (p->layout) {
            npk_json_put_string(matrix, "ref", p->ref_path.text);
            npk_json_put_int(matrix, "mode", p->mode_1);
        }
        npk_json_put(report, "matrix", matrix);
    }
    if (r->activations) {
        npk_json *activations = npk_json_object();
        npk_json_put_string(activations, "path", r->activations);
        npk_json_put_string(activations, "pattern", pattern_names[p->pattern]);
        npk_json_put_string(activations, "type", npk_item_types[p->item].name);
        npk_json_put_int(activations, "m", r->m);
        npk_json_put(report, "activations", activations);
    }
    if (r->locate)
        npk_json_put(report, "weight", describe_weight(r, p->format));
    return report;
}

npk_status npk_probe(npk_job *job, const npk_probe_request *request, npk_json **report,
                     npk_error *err)
{
    probe p = {.job = job, .request = request};
    npk_status status = check_request(&p, err);
    if (status == NPK_OK)
        status = write_files(&p, err);
    *report = status == NPK_OK ? describe(&p) : NULL;
    npk_output_release(&p.matrix);
    npk_output_release(&p.ref);
    npk_output_release(&p.activations);
    npk_buffer_free(&p.band);
    npk_buffer_free(&p.slab);
    npk_buffer_free(&p.side_table);
    return status;
}
