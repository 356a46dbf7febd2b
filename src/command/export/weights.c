/* model.safetensors: the inverse of source/hf/source.c, from the same table. */
#include <math.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/parallel.h"
#include "command/export/export.h"
#include "format/safetensors.h"

static npk_safetensors_entry entry_of(const npk_export_part *part)
{
    const npk_tensor *tensor = &part->tensor;
    npk_safetensors_entry entry = {
        .name = part->place.name.text,
        .dtype = part->type == NPK_FLOAT_F32 ? "F32" : "BF16",
        .offset = part->offset,
        .size = (uint64_t)part->place.all_rows * tensor->cols * npk_float_bytes(part->type),
    };
    uint32_t experts = part->place.experts;
    if (experts) {
        uint64_t rows = part->place.all_rows / experts;
        entry.shape[entry.rank++] = experts;
        if (tensor->rule->rows == NPK_EXPERTS) { /* biases */
            entry.shape[entry.rank++] = rows * tensor->cols;
            return entry;
        }
        entry.shape[entry.rank++] = part->place.transposed ? tensor->cols : rows;
        entry.shape[entry.rank++] = part->place.transposed ? rows : tensor->cols;
        return entry;
    }
    if (tensor->rule->rows != NPK_ONE || npk_ends_with(entry.name, "shared_expert_gate.weight"))
        entry.shape[entry.rank++] = part->place.all_rows;
    if (tensor->rule->cols == NPK_KERNEL)
        entry.shape[entry.rank++] = 1;
    entry.shape[entry.rank++] = tensor->cols;
    return entry;
}

static npk_status add_part(npk_export_weights *weights, const npk_model *model,
                           const npk_rule *rule, int layer, npk_float_type type, npk_error *err)
{
    npk_name name = npk_rule_name(rule, &model->dims, layer);
    const npk_tensor *tensor = npk_model_find(model, name.text);
    npk_hf_place place = npk_hf_locate(model->family, rule, &model->dims, layer);
    if (!tensor && npk_rule_is_required(rule, &model->dims, layer))
        return npk_refuse(err, "%s: %s is missing; only a complete model can be exported",
                          model->path, name.text);
    if (!tensor || !place.name.text[0] || (npk_equal(name.text, NPK_HEAD) && !weights->has_head))
        return NPK_OK;
    npk_export_part *part = &weights->parts[weights->part_count++];
    *part = (npk_export_part){npk_model_unfolded(model, tensor), place,
                              rule->storage == NPK_AS_F32_VECTOR ? NPK_FLOAT_F32 : type, 0};

    return NPK_OK;
}

/* The parts of a fused tensor follow each other, and the first makes its entry. */
static npk_status make_header(npk_export_weights *weights, npk_arena *arena, npk_error *err)
{
    npk_safetensors_entry *entries = npk_arena_alloc(arena, weights->part_count, sizeof *entries);
    if (!entries)
        return npk_no_memory(err);
    for (npk_export_part *part = weights->parts; part < weights->parts + weights->part_count;
         part++) {
        part->offset = part->place.first_row ? part[-1].offset : weights->data_bytes;
        if (part->place.first_row)
            continue;
        entries[weights->entry_count] = entry_of(part);
        weights->data_bytes += entries[weights->entry_count++].size;
    }
    npk_json *metadata = npk_json_object();
    npk_json_put_string(metadata, "format", "pt");
    weights->header.failed = !metadata;
    npk_safetensors_write_header(&weights->header, entries, weights->entry_count, metadata, 8);
    npk_json_free(metadata);
    return npk_text_check(&weights->header, err);
}

npk_status npk_export_lay_out(npk_export_weights *weights, const npk_model *model,
                              npk_float_type type, npk_arena *arena, npk_error *err)
{
    const npk_tensor *head = npk_model_find(model, NPK_HEAD);
    const npk_tensor *embedding = npk_model_find(model, NPK_EMBEDDING);
    *weights = (npk_export_weights){
        .parts = npk_arena_alloc(arena, model->tensors.count, sizeof *weights->parts),
        .has_head = !head || !embedding || head->store != embedding->store,
    };
    if (!weights->parts)
        return npk_no_memory(err);
    npk_rules rules = npk_family_rules(model->family);
    for (int layer = -1; layer <= (int)model->dims.layers; layer++)
        for (const npk_rule **rule = rules.at; *rule; rule++)
            if (npk_rule_applies(*rule, &model->dims, layer))
                NPK_TRY(add_part(weights, model, *rule, layer, type, err));
    return make_header(weights, arena, err);
}

typedef struct {
    npk_reader reader;
    npk_buffer floats, narrow, expert;
} scratch;

typedef struct {
    npk_job *job;
    npk_file *file;
    uint64_t data_start;
    scratch *scratch; /* for each worker */
    const npk_export_part *part;
    npk_loss *losses; /* for each of its bands, so that their sum has one order */
} writing;

static npk_status restore_values(const npk_export_part *part, float *values, size_t count,
                                 npk_error *err)
{
    for (size_t i = 0; part->place.addend != 0 && i < count; i++)
        values[i] -= part->place.addend;
    for (size_t i = 0; part->place.negate_exp && i < count; i++) {
        if (values[i] >= 0)
            return npk_refuse(err, "%s: %s holds %g; expected a negative decay rate",
                              part->tensor.store->path, part->tensor.name, values[i]);
        values[i] = (float)log(-(double)values[i]);
    }
    return NPK_OK;
}

/* Rows that stay neighbours in their order go out in one write. */
static npk_status write_rows(const writing *w, uint32_t first, uint32_t count, const uint8_t *rows,
                             npk_error *err)
{
    const npk_hf_place *place = &w->part->place;
    size_t row_bytes = w->part->tensor.cols * npk_float_bytes(w->part->type);
    for (uint32_t done = 0, run; done < count; done += run) {
        uint64_t row = npk_order_source(&place->row_order, first + done);
        for (run = 1; done + run < count; run++)
            if (npk_order_source(&place->row_order, first + done + run) != row + run)
                break;
        uint64_t offset = w->data_start + w->part->offset + (place->first_row + row) * row_bytes;
        NPK_TRY(npk_file_write(w->file, offset, rows + done * row_bytes, run * row_bytes, err));
    }
    return NPK_OK;
}

/* Does nothing if `out` is `values`. */
static npk_status narrow(const writing *w, const float *values, size_t count, void *out,
                         npk_loss *loss, npk_error *err)
{
    *loss = (npk_loss){0};
    if (out == values || npk_floats_to_bf16(w->job->cpu, values, count, out, loss))
        return NPK_OK;
    return npk_refuse(err, "%s: %s has a value too large for bf16; give --dtype f32",
                      w->part->tensor.store->path, w->part->tensor.name);
}

static npk_status write_band(void *context, size_t band, int worker, npk_error *err)
{
    const writing *w = context;
    const npk_tensor *tensor = &w->part->tensor;
    scratch *own = &w->scratch[worker];
    uint32_t first = (uint32_t)band * NPK_BAND_ROWS;
    uint32_t rows = NPK_MIN(tensor->rows - first, NPK_BAND_ROWS);
    size_t count = (size_t)rows * tensor->cols, bytes = count * npk_float_bytes(w->part->type);
    bool narrows = w->part->type == NPK_FLOAT_BF16;

    float *values = npk_buffer_reserve(&own->floats, count * sizeof *values);
    void *out = narrows ? npk_buffer_reserve(&own->narrow, bytes) : values;
    if (!values || !out)
        return npk_no_memory(err);
    NPK_TRY(npk_tensor_floats(tensor, &own->reader, first, rows, values, err));
    NPK_TRY(restore_values(w->part, values, count, err));
    NPK_TRY(narrow(w, values, count, out, &w->losses[band], err));
    NPK_TRY(write_rows(w, first, rows, out, err));
    return npk_job_advance(w->job, bytes, worker, err);
}

/* One expert of a transposed stack, from the one or two parts that it has. */
static npk_status write_expert(void *context, size_t index, int worker, npk_error *err)
{
    const writing *w = context;
    const npk_hf_place *place = &w->part->place;
    scratch *own = &w->scratch[worker];
    uint32_t cols = w->part->tensor.cols, rows = place->all_rows / place->experts;
    uint32_t parts = place->all_rows / w->part->tensor.rows;
    size_t count = (size_t)rows * cols, bytes = count * npk_float_bytes(w->part->type);
    float *row = npk_buffer_reserve(&own->floats, cols * sizeof *row);
    float *values = npk_buffer_reserve(&own->expert, count * sizeof *values);
    void *out = w->part->type == NPK_FLOAT_BF16 ? npk_buffer_reserve(&own->narrow, bytes) : values;
    if (!row || !values || !out)
        return npk_no_memory(err);
    for (uint32_t r = 0; r < rows; r++) {
        NPK_TRY(npk_tensor_floats(&w->part[r % parts].tensor, &own->reader,
                                  ((uint32_t)index * rows + r) / parts, 1, row, err));
        for (size_t c = 0; c < cols; c++)
            values[c * rows + r] = row[c];
    }
    NPK_TRY(narrow(w, values, count, out, &w->losses[index], err));
    NPK_TRY(
        npk_file_write(w->file, w->data_start + w->part->offset + index * bytes, out, bytes, err));
    return npk_job_advance(w->job, bytes, worker, err);
}

static npk_status write_parts(const npk_export_weights *weights, writing *w, int threads,
                              npk_loss *loss, npk_error *err)
{
    NPK_TRY(npk_file_write(w->file, 0, weights->header.data, weights->header.length, err));
    npk_job_begin(w->job, "exporting", weights->data_bytes);
    for (size_t i = 0; i < weights->part_count; i++) {
        w->part = &weights->parts[i];
        const npk_hf_place *place = &w->part->place;
        if (place->transposed && place->first_row)
            continue;
        size_t bands =
            place->transposed ? place->experts : NPK_DIV_UP(w->part->tensor.rows, NPK_BAND_ROWS);
        /* A whole expert is too large for each thread to hold one. */
        NPK_TRY(npk_parallel_for(&w->job->pool, place->transposed ? 1 : threads, bands,
                                 place->transposed ? write_expert : write_band, w, err));
        for (size_t band = 0; band < bands; band++) {
            loss->error += w->losses[band].error;
            loss->norm += w->losses[band].norm;
        }
    }
    return npk_file_sync(w->file, err);
}

npk_status npk_export_write(const npk_export_weights *weights, npk_job *job, const char *path,
                            npk_loss *loss, npk_error *err)
{
    enum { SCRATCH_BYTES_A_WEIGHT = 16 }; /* ours and the reader's */
    size_t rows = 0, cols = 0;
    for (size_t i = 0; i < weights->part_count; i++) {
        rows = NPK_MAX(rows, weights->parts[i].tensor.rows +
                                 NPK_BAND_ROWS * weights->parts[i].place.experts);
        cols = NPK_MAX(cols, weights->parts[i].tensor.cols);
    }
    int threads = npk_job_threads(job, cols * NPK_BAND_ROWS * SCRATCH_BYTES_A_WEIGHT);
    writing w = {
        .job = job,
        .data_start = weights->header.length,
        .scratch = calloc((size_t)threads, sizeof *w.scratch),
        .losses = calloc(rows / NPK_BAND_ROWS + 1, sizeof *w.losses),
    };
    *loss = (npk_loss){0};
    npk_status status =
        w.scratch && w.losses ? npk_file_create(path, &w.file, err) : npk_no_memory(err);
    for (int i = 0; w.scratch && i < threads; i++)
        w.scratch[i].reader.cpu = job->cpu;
    if (status == NPK_OK)
        status = write_parts(weights, &w, threads, loss, err);

    for (int i = 0; w.scratch && i < threads; i++) {
        npk_reader_free(&w.scratch[i].reader);
        npk_buffer_free(&w.scratch[i].floats);
        npk_buffer_free(&w.scratch[i].narrow);
        npk_buffer_free(&w.scratch[i].expert);
    }
    free(w.scratch);
    free(w.losses);
    npk_file_close(w.file);
    return status;
}
