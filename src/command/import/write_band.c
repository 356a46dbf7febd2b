#include "command/import/write_band.h"

#include <inttypes.h>
#include <string.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "codec/floats.h"

void npk_band_writer_free(npk_band_writer *writer)
{
    npk_reader_free(&writer->reader);
    npk_buffer_free(&writer->values);
    npk_buffer_free(&writer->spare);
    npk_buffer_free(&writer->out);
}

size_t npk_band_writer_bytes(const npk_slot *slot)
{
    size_t rows = npk_slot_is_tiled(slot) ? NPK_BAND_ROWS : slot->band_rows;
    size_t per_weight = slot->form == NPK_FORM_T2 ? 1 : 3 * sizeof(float);
    return rows * slot->stored_cols * per_weight + 2 * slot->band_bytes;
}

static npk_status too_large(const npk_tensor *tensor, npk_span span, npk_error *err)
{
    return npk_refuse(
        err, "%s: %s: rows %" PRIu32 " to %" PRIu32 " hold a value too large to store",
        tensor->store->path, tensor->store->name, span.first, span.first + span.count - 1);
}

/* The span's rows as floats, with room for `room` rows. */
static npk_status read_floats(npk_band_writer *writer, const npk_slot *slot, npk_span span,
                              uint32_t room, float **out, npk_error *err)
{
    const npk_tensor *tensor = slot->parts[span.part];
    float *values = npk_buffer_reserve(&writer->values, sizeof(float) * room * tensor->cols);
    *out = values;
    if (!values)
        return npk_no_memory(err);
    NPK_TRY(npk_tensor_floats(tensor, &writer->reader, slot->first_row + span.first, span.count,
                              values, err));
    for (size_t i = 0; slot->gain != 0 && i < (size_t)span.count * tensor->cols; i++)
        values[i] *= slot->gain;
    return NPK_OK;
}

static npk_status repack_tiles(npk_band_writer *writer, const npk_slot *slot, npk_span span,
                               uint8_t *chunks, npk_loss *loss, npk_error *err)
{
    const npk_tensor *tensor = slot->parts[span.part];
    uint32_t rows = slot->rows_twice ? 2 * span.count : span.count;
    void *memory = npk_buffer_reserve(&writer->values, npk_groups_bytes(rows, tensor->cols));
    if (!memory)
        return npk_no_memory(err);
    npk_groups groups = npk_groups_over(memory, npk_tensor_codes(tensor), rows, tensor->cols);
    uint64_t digest = writer->reader.digest; /* rows that are read twice count once */
    for (uint32_t row = 0; row < rows; row += span.count) {
        npk_groups slice = npk_groups_slice(&groups, row, span.count);
        writer->reader.digest = digest;
        NPK_TRY(npk_tensor_groups(tensor, &writer->reader, span.first, &slice, err));
    }
    npk_band band = npk_slot_tiles(slot);
    bool stored = npk_band_encode(writer->reader.cpu, &band, &groups, chunks, loss);
    return stored ? NPK_OK : too_large(tensor, span, err);
}

static npk_status requantise_tiles(npk_band_writer *writer, const npk_slot *slot, npk_span span,
                                   uint8_t *chunks, npk_loss *loss, npk_error *err)
{
    const npk_tensor *tensor = slot->parts[span.part];
    uint32_t rows = slot->rows_twice ? 2 * span.count : span.count;
    size_t count = (size_t)span.count * tensor->cols;
    float *values;
    NPK_TRY(read_floats(writer, slot, span, rows, &values, err));
    if (slot->rows_twice)
        memcpy(values + count, values, count * sizeof *values);
    npk_band band = npk_slot_tiles(slot);
    bool guided = writer->guide && rows;
    void *scratch = guided ? npk_buffer_reserve(&writer->spare, npk_guided_bytes(&band)) : NULL;
    if (guided && !scratch)
        return npk_no_memory(err);
    bool stored = guided ? npk_band_quantise_guided(writer->reader.cpu, &band, writer->guide,
                                                    values, span.first - writer->guide_row, rows,
                                                    scratch, chunks, loss)
                         : npk_band_requantise(writer->reader.cpu, &band, writer->method, values,
                                               rows, tensor->cols, chunks, loss);
    return stored ? NPK_OK : too_large(tensor, span, err);
}

/* The bias has an entry of its own too, which is where its loss and digest are counted. */
static npk_status add_bias(npk_band_writer *writer, const npk_slot *slot, npk_span span,
                           uint8_t *first_chunk, npk_error *err)
{
    const npk_tensor *bias = slot->biases[span.part];
    float *values = npk_buffer_reserve(&writer->values, bias->cols * sizeof *values);
    if (!values)
        return npk_no_memory(err);
    uint64_t digest = writer->reader.digest;
    NPK_TRY(npk_tensor_floats(bias, &writer->reader, span.first / bias->cols, 1, values, err));
    writer->reader.digest = digest;
    bool stored = npk_mxfp4_set_bias(first_chunk, values + span.first % bias->cols, span.count,
                                     &(npk_loss){0});
    return stored ? NPK_OK : too_large(bias, span, err);
}

/* Makes rows [real, filled) of 32 that have been written into copies of the mean row. */
static npk_status fill_tiles(npk_band_writer *writer, const npk_slot *slot, uint32_t real,
                             uint32_t filled, uint8_t *chunks, npk_error *err)
{
    void *memory = npk_buffer_reserve(&writer->values, npk_groups_bytes(filled, slot->cols));
    if (!memory)
        return npk_no_memory(err);
    npk_cpu cpu = writer->reader.cpu;
    npk_band band = npk_slot_tiles(slot);
    npk_groups all = npk_groups_over(memory, slot->kind->codes, filled, slot->cols);
    npk_groups kept = npk_groups_slice(&all, 0, real), mean = npk_groups_slice(&all, real, 1);
    npk_band_to_groups(cpu, &band, chunks, 0, &kept);
    npk_band_requantise(cpu, &band, NPK_REQUANT_SEARCH, writer->mean_row, 1, slot->cols, chunks,
                        &(npk_loss){0});
    npk_band_to_groups(cpu, &band, chunks, 0, &mean);
    for (uint32_t row = real + 1; row < filled; row++) {
        npk_groups copy = npk_groups_slice(&all, row, 1);
        memcpy(copy.codes, mean.codes, slot->cols);
        memcpy(copy.scale, mean.scale, slot->cols / NPK_GROUP * sizeof(float));
        memcpy(copy.zero, mean.zero, slot->cols / NPK_GROUP * sizeof(float));
    }
    npk_band_encode(cpu, &band, &all, chunks, &(npk_loss){0});
    return NPK_OK;
}

static npk_status write_chunks(npk_band_writer *writer, const npk_slot *slot, uint32_t band,
                               uint8_t *out, npk_loss *loss, npk_error *err)
{
    if (slot->kind->rows < NPK_BAND_ROWS) /* its second row of tiles may be all padding */
        memset(out, 0, slot->band_bytes);
    for (uint32_t g = 0; g < slot->group; g++) {
        uint32_t first = band * slot->band_rows + g * NPK_BAND_ROWS;
        npk_span span = npk_slot_span(slot, first, NPK_BAND_ROWS);
        uint8_t *chunks = out + (size_t)g * slot->kind->width;
        bool fits =
            npk_chunk_fit(slot->kind, npk_tensor_codes(slot->parts[span.part])) != NPK_FIT_NONE;
        NPK_TRY((fits ? repack_tiles : requantise_tiles)(writer, slot, span, chunks, loss, err));
        if (npk_slot_rows_in_use(slot, first) > span.count && !slot->rows_twice)
            NPK_TRY(fill_tiles(writer, slot, span.count, npk_slot_rows_in_use(slot, first), chunks,
                               err));
        if (slot->marks_unsigned && span.count)
            npk_mark_unsigned(chunks);
        if (slot->experts && span.count)
            NPK_TRY(add_bias(writer, slot, span, chunks, err));
    }
    return NPK_OK;
}

static npk_status write_bf16(npk_band_writer *writer, const npk_slot *slot, npk_span span,
                             const float *values, uint8_t *out, size_t size, npk_loss *loss,
                             npk_error *err)
{
    size_t count = (size_t)span.count * slot->cols;
    bool in_order = slot->form == NPK_FORM_ROWS && count * sizeof(uint16_t) == size;
    uint16_t *halves = in_order ? NULL : npk_buffer_reserve(&writer->spare, count * sizeof *halves);
    if (!in_order && !halves)
        return npk_no_memory(err);
    if (!npk_floats_to_bf16(writer->reader.cpu, values, count, halves ? (void *)halves : out, loss))
        return too_large(slot->parts[0], span, err);
    if (in_order)
        return NPK_OK;
    memset(out, 0, size);
    for (uint32_t r = 0; r < span.count; r++)
        for (uint32_t k = 0; k < slot->cols; k++)
            npk_store_u16(out + sizeof *halves * npk_slot_index(slot, r, k), *halves++);
    return NPK_OK;
}

/* Codes and scales are two entries, far apart in the file; each is made by itself. */
static npk_status write_int8(npk_band_writer *writer, const npk_slot *slot, const float *values,
                             size_t count, uint8_t *out, npk_loss *loss, npk_error *err)
{
    void *other = npk_buffer_reserve(&writer->spare, count);
    if (!other)
        return npk_no_memory(err);
    bool codes = slot->form == NPK_FORM_INT8;
    npk_int8_table_encode(writer->reader.cpu, values, count, codes ? out : other,
                          codes ? other : out, loss);
    return NPK_OK;
}

npk_status npk_write_band(npk_band_writer *writer, const npk_slot *slot, uint32_t band,
                          uint8_t *out, npk_loss *loss, npk_error *err)
{
    if (slot->form == NPK_FORM_T2)
        return npk_tensor_t2(slot->parts[0], &writer->reader, band, out, err);
    if (slot->form == NPK_FORM_CHUNKS)
        return write_chunks(writer, slot, band, out, loss, err);

    npk_span span = npk_slot_span(slot, band * slot->band_rows, slot->band_rows);
    size_t size = npk_slot_band_size(slot, band);
    float *values;
    NPK_TRY(read_floats(writer, slot, span, span.count, &values, err));
    if (slot->form == NPK_FORM_F32) {
        memcpy(out, values, size);
        return NPK_OK;
    }
    if (npk_slot_is_int8(slot) && span.count < slot->band_rows)
        memset(out, 0, size);
    if (npk_slot_is_int8(slot))
        return write_int8(writer, slot, values, (size_t)span.count * slot->cols, out, loss, err);
    return write_bf16(writer, slot, span, values, out, size, loss, err);
}
