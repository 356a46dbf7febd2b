/* The stores through which a pack's tensors are read. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "codec/ryzen.h"
#include "source/ryzen/pack.h"

/* The longest run of lead subvolumes: those of a paired unit at a block size of 128. */
enum { MAX_LEAD_BYTES = 8576 };

typedef struct {
    npk_store store;
    union {
        npk_ryzen_bytes floats;
        npk_ryzen_nbits nbits;
        npk_ryzen_units units;
    };
} pack_store;

npk_status npk_ryzen_lacks(npk_ryzen_pack *pack, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(pack->lack, sizeof pack->lack, format, args);
    va_end(args);
    return NPK_OK;
}

npk_status npk_ryzen_add(npk_ryzen_pack *pack, const char *name, const npk_store *store,
                         uint32_t first_row, uint32_t rows)
{
    if (!store) {
        npk_notes_add(&pack->model->refusals, name, "%s", pack->lack);
        return NPK_OK;
    }
    npk_tensor *tensor;
    NPK_TRY(npk_model_add(pack->model, name, store, &tensor, pack->err));
    tensor->first_row = first_row;
    tensor->rows = rows;
    return NPK_OK;
}

static npk_status keep(npk_ryzen_pack *pack, const pack_store *made, const npk_store **store)
{
    pack_store *copy = npk_arena_alloc(pack->arena, 1, sizeof *copy);
    char *name = npk_arena_copy(pack->arena, made->store.name, strlen(made->store.name));
    if (!copy || !name)
        return npk_no_memory(pack->err);
    *copy = *made;
    copy->store.name = name;
    *store = &copy->store;
    return NPK_OK;
}

/* Floats */

static npk_status read_floats(const npk_store *store, npk_reader *reader, uint32_t first,
                              uint32_t count, float *out, npk_error *err)
{
    const npk_ryzen_bytes *at = &((const pack_store *)store)->floats;
    size_t row_bytes = store->cols * npk_float_bytes(at->type);
    void *raw = npk_buffer_reserve(&reader->raw, count * row_bytes);
    if (!raw)
        return npk_no_memory(err);
    NPK_TRY(npk_file_read(at->file, at->offset + first * row_bytes, raw, count * row_bytes, err));
    npk_floats_widen(reader->cpu, at->type, raw, (size_t)count * store->cols, out);
    return NPK_OK;
}

npk_status npk_ryzen_float_store(npk_ryzen_pack *pack, const char *name, npk_ryzen_bytes at,
                                 uint32_t rows, uint32_t cols, const npk_store **store)
{
    static const npk_store_ops ops = {.floats = read_floats};
    static const char *const types[] = {"F32", "F16", "BF16"};
    npk_store base = {&ops, npk_file_path(at.file), name, types[at.type], rows,
                      cols, NPK_CODES_NONE};
    return keep(pack, &(pack_store){base, .floats = at}, store);
}

npk_status npk_ryzen_probe_vector(npk_ryzen_pack *pack, const npk_store *vector, bool *is_finite,
                                  bool *is_zero)
{
    npk_reader reader = {.cpu = pack->job->cpu};
    float *values = npk_buffer_reserve(&reader.pivot, vector->cols * sizeof *values);
    npk_status status = values ? vector->ops->floats(vector, &reader, 0, 1, values, pack->err)
                               : npk_no_memory(pack->err);
    if (status == NPK_OK) {
        *is_finite = npk_floats_first_nonfinite(reader.cpu, values, vector->cols) == vector->cols;
        *is_zero = true;
        for (size_t i = 0; i < vector->cols; i++)
            *is_zero &= values[i] == 0;
    }
    npk_reader_free(&reader);
    return status;
}

/* MatMulNBits: row-major nibbles, a scale for each block, and zero points padded to a byte a row */

static npk_status read_rows(const npk_ryzen_bytes *at, size_t row_bytes, uint32_t first,
                            uint32_t count, void *to, npk_error *err)
{
    return npk_file_read(at->file, at->offset + (uint64_t)first * row_bytes, to, count * row_bytes,
                         err);
}

static npk_status read_nbits(const npk_store *store, npk_reader *reader, uint32_t first,
                             const npk_groups *out, npk_error *err)
{
    const npk_ryzen_nbits *m = &((const pack_store *)store)->nbits;
    size_t rows = out->rows, blocks = m->cols / m->block, groups = m->block / NPK_GROUP;
    size_t zero_point_bytes = NPK_DIV_UP(blocks, 2);
    uint8_t *raw = npk_buffer_reserve(&reader->raw, rows * m->cols / 2); /* the most of the three */
    float *scales = npk_buffer_reserve(&reader->decoded, rows * blocks * sizeof *scales);
    if (!raw || !scales)
        return npk_no_memory(err);

    NPK_TRY(read_rows(&m->codes, m->cols / 2, first, out->rows, raw, err));
    for (size_t i = 0; m->is_signed && i < rows * m->cols / 2; i++)
        raw[i] ^= 0x88;
    npk_nibbles_unpack(reader->cpu, raw, rows * m->cols, out->codes);

    NPK_TRY(read_rows(&m->scales, blocks * npk_float_bytes(m->scales.type), first, out->rows, raw,
                      err));
    npk_floats_widen(reader->cpu, m->scales.type, raw, rows * blocks, scales);

    if (m->zero_points.file)
        NPK_TRY(read_rows(&m->zero_points, zero_point_bytes, first, out->rows, raw, err));
    else
        memset(raw, 0x88, rows * zero_point_bytes);
    const npk_groups to = *out;
    for (size_t row = 0, i = 0; row < rows; row++, raw += zero_point_bytes)
        for (size_t block = 0; block < blocks; block++, i++)
            npk_groups_set_block(&to, i * groups, groups, scales[i], npk_nibble(raw, block));
    return NPK_OK;
}

npk_status npk_ryzen_nbits_store(npk_ryzen_pack *pack, const char *name,
                                 const npk_ryzen_nbits *matrix, const npk_store **store)
{
    static const npk_store_ops ops = {.groups = read_nbits};
    const char *path = npk_file_path(matrix->codes.file);
    npk_store base = {&ops, path, name, "MatMulNBits", matrix->rows, matrix->cols, NPK_CODES_U4};
    return keep(pack, &(pack_store){base, .nbits = *matrix}, store);
}

/* Units of the Token file */

static uint64_t file_offset(const npk_ryzen_units *m, uint64_t plain)
{
    uint64_t run;
    return npk_fconst_locate(m->map, plain, &run);
}

/* A unit interleaves two bands, so the reader holds on to it for the second. */
static npk_status hold_unit(const npk_ryzen_units *m, npk_reader *reader, uint64_t at,
                            npk_error *err)
{
    if (reader->held_by == m->map && reader->held_at == at)
        return NPK_OK;
    reader->held_by = NULL;
    if (!npk_buffer_reserve(&reader->held, m->unit.bytes))
        return npk_no_memory(err);
    NPK_TRY(npk_fconst_read(m->map, at, reader->held.data, m->unit.bytes, err));
    reader->held_by = m->map;
    reader->held_at = at;
    return NPK_OK;
}

static npk_status read_units(const npk_store *store, npk_reader *reader, uint32_t first,
                             const npk_groups *out, npk_error *err)
{
    const npk_ryzen_units *m = &((const pack_store *)store)->units;
    uint64_t at = m->offset + first / NPK_FCONST_UNIT_ROWS * m->unit.bytes;
    NPK_TRY(hold_unit(m, reader, at, err));

    npk_groups band = *out;
    if (out->rows < NPK_BAND_ROWS) {
        void *memory =
            npk_buffer_reserve(&reader->decoded, npk_groups_bytes(NPK_BAND_ROWS, out->cols));
        if (!memory)
            return npk_no_memory(err);
        band = npk_groups_over(memory, out->type, NPK_BAND_ROWS, out->cols);
    }
    const uint8_t *unit = reader->held.data;
    const uint8_t *wrong = npk_fconst_decode(reader->cpu, &m->unit, unit, first / NPK_BAND_ROWS % 2,
                                             m->first_slot, &band);
    if (wrong)
        return npk_refuse(err,
                          "%s at offset %" PRIu64 "; the file is damaged, or laid out in a way "
                          "that we do not know",
                          npk_fconst_is_scale(&m->unit, (uint64_t)(wrong - unit))
                              ? "a scale is not finite"
                              : "the padding is not zero",
                          file_offset(m, at + (uint64_t)(wrong - unit)));
    if (out->rows < NPK_BAND_ROWS) {
        npk_groups part = npk_groups_slice(&band, first % NPK_BAND_ROWS, out->rows);
        size_t groups = (size_t)out->rows * (out->cols / NPK_GROUP);
        memcpy(out->codes, part.codes, groups * NPK_GROUP);
        memcpy(out->scale, part.scale, groups * sizeof *out->scale);
        memcpy(out->zero, part.zero, groups * sizeof *out->zero);
    }
    return NPK_OK;
}

npk_status npk_ryzen_units_store(npk_ryzen_pack *pack, const char *name,
                                 const npk_ryzen_units *matrix, const npk_store **store)
{
    static const npk_store_ops ops = {.groups = read_units};
    const char *path = npk_file_path(matrix->map->file);
    npk_store base = {&ops, path, name, "fconst", matrix->rows, matrix->unit.cols, NPK_CODES_U4};
    return keep(pack, &(pack_store){base, .units = *matrix}, store);
}

static npk_status read_unit_bias(const npk_ryzen_units *m, uint32_t row, float *bias,
                                 uint64_t *stray, npk_error *err)
{
    uint8_t lead[MAX_LEAD_BYTES];
    uint64_t at = m->offset + row / NPK_FCONST_UNIT_ROWS * m->unit.bytes;
    NPK_TRY(npk_fconst_read(m->map, at, lead, m->unit.lead_bytes, err));
    const uint8_t *wrong = npk_fconst_bias(&m->unit, lead, m->first_slot, bias);
    *stray = wrong ? file_offset(m, at + (uint64_t)(wrong - lead)) : 0;
    return NPK_OK;
}

npk_status npk_ryzen_probe_bias(npk_ryzen_pack *pack, const npk_ryzen_units *matrix, bool *has_bias,
                                uint64_t *stray)
{
    *has_bias = false;
    *stray = 0;
    for (uint32_t row = 0; row < matrix->rows && !*stray; row += NPK_FCONST_UNIT_ROWS) {
        float bias[NPK_FCONST_UNIT_ROWS];
        NPK_TRY(read_unit_bias(matrix, row, bias, stray, pack->err));
        for (size_t i = 0; i < NPK_FCONST_UNIT_ROWS; i++)
            *has_bias |= bias[i] != 0;
        NPK_TRY(npk_job_advance(pack->job, matrix->unit.bytes, 0, pack->err));
    }
    return NPK_OK;
}

static npk_status read_bias(const npk_store *store, npk_reader *reader, uint32_t first,
                            uint32_t count, float *out, npk_error *err)
{
    const npk_ryzen_units *m = &((const pack_store *)store)->units;
    uint64_t stray;
    (void)reader, (void)first, (void)count; /* a vector is one row */
    for (uint32_t row = 0; row < m->rows; row += NPK_FCONST_UNIT_ROWS)
        NPK_TRY(read_unit_bias(m, row, out + row, &stray, err));
    return NPK_OK;
}

npk_status npk_ryzen_bias_store(npk_ryzen_pack *pack, const char *name,
                                const npk_ryzen_units *matrix, const npk_store **store)
{
    static const npk_store_ops ops = {.floats = read_bias};
    const char *path = npk_file_path(matrix->map->file);
    npk_store base = {&ops, path, name, "BF16", 1, matrix->rows, NPK_CODES_NONE};
    return keep(pack, &(pack_store){base, .units = *matrix}, store);
}
