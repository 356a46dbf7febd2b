#include "model/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/checksum.h"
#include "codec/floats.h"
#include "codec/t2.h"
#include "kernel/hadamard.h"

void npk_reader_free(npk_reader *reader)
{
    npk_buffer_free(&reader->raw);
    npk_buffer_free(&reader->decoded);
    npk_buffer_free(&reader->pivot);
    npk_buffer_free(&reader->moved);
    npk_buffer_free(&reader->merging);
    npk_buffer_free(&reader->held);
    reader->held_by = NULL;
}

void npk_reader_digest(npk_reader *reader, const void *rows, uint32_t count, size_t row_bytes)
{
    for (uint32_t row = 0; reader->digests && row < count; row++)
        reader->digest += npk_checksum(reader->cpu, (const char *)rows + row * row_bytes, row_bytes,
                                       row_bytes, 0);
}

uint32_t npk_order_source(const npk_order *order, uint32_t index)
{
    if (!order->unit || index < order->skip)
        return index;
    uint32_t at = (index - order->skip) % (order->unit * order->outer * order->inner);
    uint32_t run = at / order->unit;
    uint32_t source_run = run % order->inner * order->outer + run / order->inner;
    return index - at + source_run * order->unit + at % order->unit;
}

npk_tensor npk_tensor_of(const char *name, const npk_store *store)
{
    return (npk_tensor){
        .name = name, .rows = store->rows, .cols = store->cols, .store = store, .layer = -1};
}

static bool loses_codes(const npk_tensor *tensor)
{
    return tensor->unrotate_block || tensor->negate_exp || tensor->addend != 0 ||
           tensor->column_gains;
}

bool npk_tensor_is_transformed(const npk_tensor *tensor)
{
    return loses_codes(tensor) || tensor->gain != 0 || tensor->row_signs;
}

/* Whether the view moves columns in whole runs of `unit`. */
static bool keeps_runs(const npk_tensor *tensor, uint32_t unit)
{
    return tensor->cols % unit == 0 && tensor->col_order.unit % unit == 0 &&
           tensor->col_order.skip % unit == 0;
}

bool npk_tensor_is_ternary(const npk_tensor *tensor)
{
    return tensor->store->ops->t2 && !tensor->outside_fold && !npk_tensor_is_transformed(tensor) &&
           keeps_runs(tensor, NPK_T2_GROUP);
}

npk_codes npk_tensor_codes(const npk_tensor *tensor)
{
    npk_codes codes = tensor->store->codes;
    bool kept = !loses_codes(tensor) && keeps_runs(tensor, NPK_GROUP) &&
                (tensor->gain == 0 || codes != NPK_CODES_MXFP4);
    return kept ? codes : NPK_CODES_NONE;
}

/* Rows of the view that are neighbours in one band of the store too. */
typedef struct {
    uint32_t source, count;
} row_run;

static row_run run_from(const npk_tensor *tensor, uint32_t row, uint32_t limit)
{
    uint32_t moved = npk_order_source(&tensor->row_order, row);
    row_run run = {tensor->first_row + moved, 1};
    limit = NPK_MIN(limit, NPK_BAND_ROWS - run.source % NPK_BAND_ROWS);
    while (run.count < limit &&
           npk_order_source(&tensor->row_order, row + run.count) == moved + run.count)
        run.count++;
    return run;
}

/* What is wrong with the data gets the tensor's name; what is wrong with the system has its own. */
static npk_status blame(const npk_tensor *tensor, npk_status status, npk_error *err)
{
    if (status == NPK_ERR_INPUT)
        npk_error_prefix(err, "%s: %s", tensor->store->path, tensor->store->name);
    return status;
}

static npk_status check_finite(npk_cpu cpu, const float *values, row_run run, size_t per_row,
                               const char *what, npk_error *err)
{
    size_t at = npk_floats_first_nonfinite(cpu, values, run.count * per_row);
    if (at == run.count * per_row)
        return NPK_OK;
    return npk_refuse(err, "row %zu has a %s that is %s; the source is damaged",
                      run.source + at / per_row, what, isnan(values[at]) ? "NaN" : "infinite");
}

/* Decodes a run into the first rows of a band in the reader's pivot. */
static npk_status pivot_t2(const npk_store *store, npk_reader *reader, row_run run,
                           const uint8_t **band, npk_error *err)
{
    uint8_t *tiles = npk_buffer_reserve(&reader->pivot, npk_t2_band_bytes(store->cols));
    *band = tiles;
    return tiles ? store->ops->t2(store, reader, run.source, run.count, tiles, 0, err)
                 : npk_no_memory(err);
}

static npk_status read_group_run(const npk_store *store, npk_reader *reader, row_run run,
                                 const npk_groups *out, npk_error *err)
{
    if (!store->ops->groups) {
        const uint8_t *band;
        NPK_TRY(pivot_t2(store, reader, run, &band, err));
        npk_t2_to_groups(reader->cpu, band, 0, out);
        return NPK_OK;
    }
    NPK_TRY(store->ops->groups(store, reader, run.source, out, err));
    NPK_TRY(check_finite(reader->cpu, out->scale, run, out->cols / NPK_GROUP, "scale", err));
    return check_finite(reader->cpu, out->zero, run, out->cols / NPK_GROUP, "scale", err);
}

static npk_status read_float_run(const npk_store *store, npk_reader *reader, row_run run,
                                 float *out, npk_error *err)
{
    if (store->ops->floats) {
        NPK_TRY(store->ops->floats(store, reader, run.source, run.count, out, err));
    } else if (store->ops->t2) {
        const uint8_t *band;
        NPK_TRY(pivot_t2(store, reader, run, &band, err));
        npk_t2_to_floats(reader->cpu, band, 0, run.count, store->cols, out);
        return NPK_OK; /* its scales have been checked */
    } else {
        void *memory = npk_buffer_reserve(&reader->pivot, npk_groups_bytes(run.count, store->cols));
        if (!memory)
            return npk_no_memory(err);
        npk_groups groups = npk_groups_over(memory, store->codes, run.count, store->cols);
        NPK_TRY(store->ops->groups(store, reader, run.source, &groups, err));
        npk_groups_to_floats(reader->cpu, &groups, out);
    }
    return check_finite(reader->cpu, out, run, store->cols, "weight", err);
}

/* Reorders each of `rows` rows in place; `size` bytes stand for `per` columns. */
static npk_status move_columns(const npk_tensor *tensor, npk_reader *reader, void *data,
                               uint32_t rows, size_t size, uint32_t per, npk_error *err)
{
    const npk_order *order = &tensor->col_order;
    if (!order->unit)
        return NPK_OK;
    size_t row_bytes = tensor->cols / per * size;
    char *copy = npk_buffer_reserve(&reader->moved, row_bytes), *row = data;
    if (!copy)
        return npk_no_memory(err);
    for (uint32_t r = 0; r < rows; r++, row += row_bytes) {
        memcpy(copy, row, row_bytes);
        for (uint32_t k = order->skip; k < tensor->cols; k += order->unit)
            memcpy(row + k / per * size, copy + npk_order_source(order, k) / per * size,
                   order->unit / per * size);
    }
    return NPK_OK;
}

static npk_status transform(const npk_tensor *tensor, npk_cpu cpu, float *values, row_run run,
                            npk_error *err)
{
    size_t count = (size_t)run.count * tensor->cols;
    for (size_t at = 0; tensor->unrotate_block && at < count; at += tensor->cols)
        npk_unrotate(cpu, values + at, tensor->unrotate_signs, tensor->cols,
                     tensor->unrotate_block);
    for (size_t i = 0; tensor->negate_exp && i < count; i++)
        values[i] = -expf(values[i]);
    for (size_t i = 0; tensor->gain != 0 && i < count; i++)
        values[i] *= tensor->gain;
    for (size_t i = 0; tensor->addend != 0 && i < count; i++)
        values[i] += tensor->addend;
    bool may_overflow = tensor->negate_exp || tensor->gain > 1 ||
                        (tensor->unrotate_block && !tensor->store->ops->t2);
    return may_overflow ? check_finite(cpu, values, run, tensor->cols, "weight", err) : NPK_OK;
}

npk_status npk_tensor_floats(const npk_tensor *tensor, npk_reader *reader, uint32_t first,
                             uint32_t count, float *out, npk_error *err)
{
    for (uint32_t done = 0; done < count;) {
        row_run run = run_from(tensor, first + done, count - done);
        float *values = out + (size_t)done * tensor->cols;
        NPK_TRY(blame(tensor, read_float_run(tensor->store, reader, run, values, err), err));
        NPK_TRY(blame(tensor, transform(tensor, reader->cpu, values, run, err), err));
        done += run.count;
    }
    NPK_TRY(move_columns(tensor, reader, out, count, sizeof(float), 1, err));
    for (size_t row = 0; tensor->column_gains && row < count; row++)
        for (size_t k = 0; k < tensor->cols; k++)
            out[row * tensor->cols + k] *= tensor->column_gains[k];
    for (size_t row = 0; tensor->row_signs && row < count; row++)
        for (size_t k = 0; k < tensor->cols; k++)
            out[row * tensor->cols + k] *= tensor->row_signs[first + row];
    return NPK_OK;
}

static void transform_groups(const npk_tensor *tensor, uint32_t first, const npk_groups *groups)
{
    size_t cols = tensor->cols;
    for (size_t g = 0; tensor->gain != 0 && g < groups->rows * cols / NPK_GROUP; g++) {
        groups->scale[g] *= tensor->gain;
        groups->zero[g] *= tensor->gain;
    }
    for (size_t row = 0; tensor->row_signs && row < groups->rows; row++) {
        uint8_t *codes = groups->codes + row * cols;
        if (tensor->row_signs[first + row] < 0)
            for (size_t k = 0; k < cols; k++)
                codes[k] = (uint8_t)(2 - codes[k]);
    }
}

npk_status npk_tensor_groups(const npk_tensor *tensor, npk_reader *reader, uint32_t first,
                             const npk_groups *out, npk_error *err)
{
    for (uint32_t done = 0; done < out->rows;) {
        row_run run = run_from(tensor, first + done, out->rows - done);
        npk_groups slice = npk_groups_slice(out, done, run.count);
        NPK_TRY(blame(tensor, read_group_run(tensor->store, reader, run, &slice, err), err));
        done += run.count;
    }
    transform_groups(tensor, first, out);
    NPK_TRY(move_columns(tensor, reader, out->codes, out->rows, 1, 1, err));
    NPK_TRY(move_columns(tensor, reader, out->scale, out->rows, sizeof(float), NPK_GROUP, err));
    return move_columns(tensor, reader, out->zero, out->rows, sizeof(float), NPK_GROUP, err);
}

npk_status npk_tensor_t2(const npk_tensor *tensor, npk_reader *reader, uint32_t band,
                         uint8_t *tiles, npk_error *err)
{
    const npk_store *store = tensor->store;
    uint32_t first = band * NPK_BAND_ROWS, cols = tensor->cols;
    uint32_t rows = first < tensor->rows ? NPK_MIN(tensor->rows - first, NPK_BAND_ROWS) : 0;
    uint8_t *unmoved = tensor->col_order.unit
                           ? npk_buffer_reserve(&reader->moved, npk_t2_band_bytes(cols))
                           : tiles;
    if (!unmoved)
        return npk_no_memory(err);
    if (rows < NPK_BAND_ROWS || cols % NPK_T2_COLS) {
        npk_t2_fill_padding(tiles, cols);
        npk_t2_fill_padding(unmoved, cols);
    }
    for (uint32_t done = 0; done < rows;) {
        row_run run = run_from(tensor, first + done, rows - done);
        NPK_TRY(blame(
            tensor, store->ops->t2(store, reader, run.source, run.count, unmoved, done, err), err));
        done += run.count;
    }
    for (uint32_t k = 0; unmoved != tiles && k < cols; k += NPK_T2_GROUP)
        npk_t2_copy_group(tiles, k / NPK_T2_GROUP, unmoved,
                          npk_order_source(&tensor->col_order, k) / NPK_T2_GROUP);
    return NPK_OK;
}
