#include "command/convert/numbers.h"

#include <float.h>

#include "base/checked.h"
#include "base/half.h"
#include "codec/chunks.h"
#include "codec/t2.h"

static npk_status read_array(const npk_store *store, npk_reader *reader, uint32_t first,
                             uint32_t count, float *out, npk_error *err)
{
    const npk_bare_store *self = (const npk_bare_store *)store;
    NPK_TRY(npk_array_read(&self->array, first, count, &reader->raw, err));
    bool narrowed = false;
    for (size_t i = 0; i < (size_t)count * store->cols; i++) {
        double value = npk_item_value(self->array.item, reader->raw.data, i);
        out[i] = fabs(value) > FLT_MAX ? INFINITY : (float)value; /* which the view refuses */
        narrowed |= out[i] != value;
    }
    if (narrowed)
        *self->narrowed = true;
    return NPK_OK;
}

const npk_store_ops npk_array_store_ops = {.floats = read_array};

static npk_status read_chunks(const npk_store *store, npk_reader *reader, uint32_t first,
                              npk_band *band, npk_error *err)
{
    const npk_chunk_kind *kind = &npk_chunk_kinds[NPK_CHUNK_Q4_1];
    *band = (npk_band){kind, NPK_DIV_UP(store->cols, kind->cols), kind->width};
    size_t size = band->tiles * band->stride;
    void *chunks = npk_buffer_reserve(&reader->raw, size);
    if (!chunks)
        return npk_no_memory(err);
    uint32_t index = first / kind->rows;
    NPK_TRY(npk_file_read(((const npk_bare_store *)store)->array.file, (uint64_t)index * size,
                          chunks, size, err));
    uint32_t rows = NPK_MIN(store->rows - index * kind->rows, kind->rows);
    if (npk_band_padding_is_zero(reader->cpu, band, chunks, rows, store->cols))
        return NPK_OK;
    return npk_refuse(
        err, "holds weights outside N = %u, K = %u; expected padding there. Check -K and -N",
        store->rows, store->cols);
}

static npk_status read_q4_1_floats(const npk_store *store, npk_reader *reader, uint32_t first,
                                   uint32_t count, float *out, npk_error *err)
{
    npk_band band;
    NPK_TRY(read_chunks(store, reader, first, &band, err));
    npk_band_to_floats(reader->cpu, &band, reader->raw.data, first % NPK_BAND_ROWS, count,
                       store->cols, out);
    return NPK_OK;
}

static npk_status read_q4_1_groups(const npk_store *store, npk_reader *reader, uint32_t first,
                                   const npk_groups *out, npk_error *err)
{
    npk_band band;
    NPK_TRY(read_chunks(store, reader, first, &band, err));
    npk_band_to_groups(reader->cpu, &band, reader->raw.data, first % NPK_BAND_ROWS, out);
    return NPK_OK;
}

const npk_store_ops npk_q4_1_store_ops = {.floats = read_q4_1_floats, .groups = read_q4_1_groups};

npk_status npk_floats_to_t2(const float *rows, uint32_t first, uint32_t count, uint32_t cols,
                            bool round_scale, uint8_t *t2, npk_loss *loss, npk_error *err)
{
    npk_t2_fill_padding(t2, cols);
    for (size_t at = 0; at < (size_t)count * cols; at += NPK_T2_GROUP) {
        uint32_t row = (uint32_t)(at / cols), start = (uint32_t)(at % cols), used = 0;
        float scale = 0;
        for (uint32_t i = 0; i < NPK_T2_GROUP; i++) {
            float weight = rows[at + i];
            scale = scale != 0 ? scale : fabsf(weight);
            if (weight != 0 && fabsf(weight) != scale)
                return npk_refuse(err,
                                  "is not ternary: row %u, column %u is %.9g; expected 0 or "
                                  "+-%.9g, as earlier in its group of %d. q4_1 takes any weights",
                                  first + row, start + i, weight, scale, NPK_T2_GROUP);
            npk_t2_set_code(t2, row, start + i, (weight > 0) - (weight < 0));
            used += weight != 0;
        }
        uint16_t bits = npk_f32_to_f16(scale);
        double stored = npk_f16_to_f32(bits);
        bool in_range = isfinite(stored) && stored != 0;
        if (stored != scale && !(round_scale && in_range))
            return npk_refuse(err, "has the scale %.9g in row %u, group %u, which %s", scale,
                              first + row, start / NPK_T2_GROUP,
                              in_range ? "is not exactly an fp16; --round-scale rounds it"
                                       : "lies outside the range of fp16");
        npk_t2_set_scale(t2, row, start / NPK_T2_GROUP, bits);
        loss->error += used * (stored - scale) * (stored - scale);
        loss->norm += used * (double)scale * scale;
    }
    return NPK_OK;
}
