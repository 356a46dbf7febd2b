/* The rows of one GGUF tensor. */
#include <inttypes.h>

#include "base/checked.h"
#include "base/half.h"
#include "codec/gguf_blocks.h"
#include "codec/ternary_sources.h"
#include "source/gguf/source.h"

typedef struct {
    npk_store store;
    const npk_gguf_tensor *tensor;
    size_t row_bytes;
    const npk_block_type *blocks; /* one of these two */
    const npk_ternary_type *ternary;
    uint16_t tensor_scale;
    double rounding; /* of that scale, relative */
} gguf_store;

static npk_status fetch(const gguf_store *from, npk_reader *reader, uint32_t first, uint32_t count,
                        const uint8_t **raw, npk_error *err)
{
    size_t size = count * from->row_bytes;
    uint8_t *buffer = npk_buffer_reserve(&reader->raw, size);
    *raw = buffer;
    if (!buffer)
        return npk_no_memory(err);
    NPK_TRY(npk_file_read(from->tensor->file, from->tensor->offset + first * from->row_bytes,
                          buffer, size, err));
    npk_reader_digest(reader, buffer, count, from->row_bytes);
    return NPK_OK;
}

static npk_status read_floats(const npk_store *store, npk_reader *reader, uint32_t first,
                              uint32_t count, float *out, npk_error *err)
{
    const gguf_store *from = (const gguf_store *)store;
    const uint8_t *raw;
    NPK_TRY(fetch(from, reader, first, count, &raw, err));
    npk_blocks_to_floats(reader->cpu, from->blocks, raw, (size_t)count * store->cols, out);
    return NPK_OK;
}

static npk_status read_groups(const npk_store *store, npk_reader *reader, uint32_t first,
                              const npk_groups *out, npk_error *err)
{
    const gguf_store *from = (const gguf_store *)store;
    const uint8_t *raw;
    NPK_TRY(fetch(from, reader, first, out->rows, &raw, err));
    npk_blocks_to_groups(reader->cpu, from->blocks, raw, out);
    return NPK_OK;
}

static npk_status read_t2(const npk_store *store, npk_reader *reader, uint32_t first,
                          uint32_t count, uint8_t *tiles, uint32_t tile_row, npk_error *err)
{
    const gguf_store *from = (const gguf_store *)store;
    npk_ternary_rows rows = {
        .type = from->ternary,
        .first = first,
        .count = count,
        .cols = store->cols,
        .tensor_scale = from->tensor_scale,
        .clamped = reader->clamp ? &reader->clamped : NULL,
    };
    NPK_TRY(fetch(from, reader, first, count, &rows.data, err));
    return npk_ternary_decode(reader->cpu, &rows, tiles, tile_row, err);
}

static npk_status prepare_ternary(gguf_store *from, bool round_scale, npk_error *err)
{
    static const npk_store_ops ops = {.t2 = read_t2};
    from->store.ops = &ops;
    from->store.codes = NPK_CODES_U4;
    NPK_TRY(npk_ternary_check_cols(from->ternary, from->store.cols, err));
    from->row_bytes = npk_ternary_row_bytes(from->ternary, from->store.cols);
    if (!from->ternary->trailer_bytes)
        return NPK_OK;
    float scale;
    NPK_TRY(npk_file_read(from->tensor->file,
                          from->tensor->offset + from->store.rows * from->row_bytes, &scale,
                          sizeof scale, err));
    NPK_TRY(npk_ternary_tensor_scale(scale, round_scale, &from->tensor_scale, err));
    from->rounding = scale != 0 ? fabs((double)npk_f16_to_f32(from->tensor_scale) / scale - 1) : 0;
    return NPK_OK;
}

npk_status npk_gguf_store(npk_arena *arena, const npk_gguf_tensor *tensor, bool round_scale,
                          const npk_store **store, npk_error *err)
{
    static const npk_store_ops block_ops = {.floats = read_floats, .groups = read_groups};
    uint64_t cols = tensor->dims[0], rows = cols ? tensor->weights / cols : 0;
    if (!rows || rows > NPK_MAX_ROWS || cols > NPK_MAX_WIDTH)
        return npk_refuse(err,
                          "has %" PRIu64 " rows of %" PRIu64 "; we take 1 to %d rows of up to %d",
                          rows, cols, NPK_MAX_ROWS, NPK_MAX_WIDTH);
    gguf_store *from = npk_arena_alloc(arena, 1, sizeof *from);
    if (!from)
        return npk_no_memory(err);
    from->store = (npk_store){&block_ops,     npk_file_path(tensor->file),
                              tensor->name,   tensor->type_name,
                              (uint32_t)rows, (uint32_t)cols,
                              NPK_CODES_NONE};
    from->tensor = tensor;
    from->ternary = tensor->type ? npk_ternary_find(tensor->type_id, tensor->block_weights) : NULL;
    from->blocks = tensor->type;
    *store = &from->store;
    if (from->ternary)
        return prepare_ternary(from, round_scale, err);
    if (!from->blocks || !from->blocks->decodable)
        return npk_refuse(err, "is %s, which we cannot decode; use a Q4_K_M, Q8_0 or F16 file",
                          tensor->type_name);
    from->store.codes = from->blocks->codes;
    from->row_bytes = cols / from->blocks->weights * from->blocks->bytes;
    return NPK_OK;
}

double npk_gguf_store_rounding(const npk_store *store)
{
    return ((const gguf_store *)store)->rounding;
}
