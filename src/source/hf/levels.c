/* Codes that index a table of levels, times a scale: FP8, plain int8, and bitsandbytes' NF4 and
 * FP4. The levels are uneven or too many, so these are read as floats only. */
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "source/hf/quantised.h"

/* A byte for each weight, and a scale for each block, which may be a row or the whole. */
typedef struct {
    npk_store store;
    const npk_safetensors_entry *codes, *scales;
    npk_float_type scale_type;
    size_t block_rows, block_cols;
    float levels[256];
} bytes;

static npk_status read_items(const npk_safetensors_entry *entry, uint64_t first, size_t count,
                             size_t size, void *to, npk_error *err)
{
    return npk_file_read(entry->file, entry->offset + first * size, to, count * size, err);
}

static npk_status read_bytes(const npk_store *store, npk_reader *reader, uint32_t first,
                             uint32_t count, float *out, npk_error *err)
{
    const bytes *self = (const bytes *)store;
    size_t cols = store->cols, across = NPK_DIV_UP(cols, self->block_cols),
           top = first / self->block_rows;
    size_t blocks = ((first + count - 1) / self->block_rows + 1 - top) * across;
    float *scales = npk_buffer_reserve(&reader->decoded, 2 * blocks * sizeof *scales);
    uint8_t *codes = npk_buffer_reserve(&reader->raw, count * cols);
    if (!scales || !codes)
        return npk_no_memory(err);
    NPK_TRY(read_items(self->codes, first, count, cols, codes, err));
    NPK_TRY(read_items(self->scales, top * across, blocks, npk_float_bytes(self->scale_type),
                       scales + blocks, err));
    npk_floats_widen(reader->cpu, self->scale_type, scales + blocks, blocks, scales);
    npk_reader_digest(reader, codes, count, cols);
    for (size_t row = first; row < first + count; row++, codes += cols, out += cols) {
        for (size_t block = 0; block < across; block++) {
            float scale = scales[(row / self->block_rows - top) * across + block];
            for (size_t k = block * self->block_cols;
                 k < NPK_MIN((block + 1) * self->block_cols, cols); k++)
                out[k] = self->levels[codes[k]] * scale;
        }
    }
    return NPK_OK;
}

/* | sign | 4 bits of exponent | 3 of mantissa |. Nothing is infinite. */
static float e4m3(int byte)
{
    int exponent = byte >> 3 & 15, mantissa = byte & 7;
    float size =
        exponent ? ldexpf((float)(8 + mantissa), exponent - 10) : ldexpf((float)mantissa, -9);
    return (byte & 0x7F) == 0x7F ? NAN : byte & 0x80 ? -size : size;
}

/* The size of the blocks that cut a side into `count`: the stated one if it fits. 0 if none does.
 */
static size_t block_size(size_t side, uint64_t count, size_t stated)
{
    return stated && NPK_DIV_UP(side, stated) == count ? stated
           : count && side % count == 0                ? side / count
                                                       : 0;
}

npk_status npk_byte_store(const npk_quant_module *module, const npk_store **store, npk_error *err)
{
    static const npk_store_ops ops = {.floats = read_bytes};
    const npk_safetensors_entry *codes = module->codes,
                                *scales = npk_quant_part(module, "weight_scale_inv");
    bool is_fp8 = npk_equal(codes->dtype, "F8_E4M3");
    if (!is_fp8 && !npk_equal(codes->dtype, "I8"))
        return npk_refuse(err, "has the dtype %.32s, which is no kind of code that we read",
                          codes->dtype);
    if (codes->rank < 2 || codes->shape[codes->rank - 1] != module->cols ||
        codes->size != (uint64_t)module->rows * module->cols)
        return npk_refuse(err, "is not [%u, %u], as config.json implies", module->rows,
                          module->cols);
    if (npk_quant_part(module, "weight_zero_point") || npk_quant_part(module, "weight_g_idx"))
        return npk_refuse(err, "has zero points or a group index beside codes that are not packed, "
                               "which we do not read");
    bytes *self = npk_arena_alloc(module->arena, 1, sizeof *self);
    if (!self)
        return npk_no_memory(err);
    scales = scales ? scales : npk_quant_part(module, "weight_scale"); /* both multiply */
    uint64_t down = scales && scales->rank ? scales->shape[0] : 1,
             across = scales && scales->rank > 1 ? scales->shape[1] : 1;
    *self = (bytes){
        {&ops, npk_file_path(codes->file), codes->name, codes->dtype, module->rows, module->cols,
         NPK_CODES_NONE},
        codes,
        scales,
        .block_rows = block_size(module->rows, down, module->scheme->block_rows),
        .block_cols = block_size(module->cols, across, module->scheme->group),
    };
    for (int byte = 0; byte < 256; byte++)
        self->levels[byte] = is_fp8 ? e4m3(byte) : (float)(int8_t)byte;
    *store = &self->store;
    return npk_quant_check_floats(scales, self->block_rows && self->block_cols ? down * across : 0,
                                  &self->scale_type, err);
}

/* The matrix as one run of nibbles, the high one first, with a scale for each block of that run. If
 * it is nested, a scale is itself a byte's level, times a scale, plus an offset. */
typedef struct {
    npk_store store;
    const npk_safetensors_entry *codes, *levels, *scales, *state;
    const npk_safetensors_entry *nested_levels, *nested_scales; /* or NULL */
    size_t block;
} nibbles;

enum { MAX_STATE_BYTES = 1024 };

/* Read with the weights and not before, since the state's JSON is no part of the header. */
static npk_status read_state(const nibbles *self, uint64_t *nested_block, float *offset,
                             npk_error *err)
{
    char text[MAX_STATE_BYTES];
    npk_json *state;
    NPK_TRY(read_items(self->state, 0, self->state->size, 1, text, err));
    NPK_TRY(npk_json_parse(text, self->state->size, "its quant_state", &state, err));
    int64_t block = npk_json_get_int(state, "nested_blocksize", 0);
    bool fits =
        npk_json_get_int(state, "blocksize", 0) == (int64_t)self->block &&
        npk_json_as_int(npk_json_at(npk_json_get(state, "shape"), 0), 0) == self->store.rows &&
        (!self->nested_scales ||
         (block > 0 && NPK_DIV_UP(self->scales->size, (uint64_t)block) * sizeof(float) ==
                           self->nested_scales->size));
    *nested_block = (uint64_t)block;
    *offset = (float)npk_json_get_real(state, "nested_offset", 0);
    npk_json_free(state);
    return fits ? NPK_OK : npk_refuse(err, "its quant_state does not fit its tensors");
}

/* `scales` has room for three times `count`. */
static npk_status read_block_scales(const nibbles *self, uint64_t first, size_t count,
                                    float *scales, npk_error *err)
{
    uint64_t block;
    float offset, levels[256], *outer = scales + count;
    NPK_TRY(read_state(self, &block, &offset, err));
    if (!self->nested_scales)
        return read_items(self->scales, first, count, sizeof(float), scales, err);
    uint8_t *codes = (uint8_t *)(outer + count);
    NPK_TRY(read_items(self->scales, first, count, 1, codes, err));
    NPK_TRY(read_items(self->nested_levels, 0, 1, sizeof levels, levels, err));
    NPK_TRY(read_items(self->nested_scales, first / block,
                       (first + count - 1) / block + 1 - first / block, sizeof(float), outer, err));
    for (size_t i = 0; i < count; i++)
        scales[i] = levels[codes[i]] * outer[(first + i) / block - first / block] + offset;
    return NPK_OK;
}

static npk_status read_nibbles(const npk_store *store, npk_reader *reader, uint32_t first,
                               uint32_t count, float *out, npk_error *err)
{
    const nibbles *self = (const nibbles *)store;
    uint64_t start = (uint64_t)first * store->cols, end = start + (uint64_t)count * store->cols;
    size_t top = start / self->block, blocks = NPK_DIV_UP(end, self->block) - top;
    float levels[16], pairs[256][2],
        *scales = npk_buffer_reserve(&reader->decoded, 3 * blocks * sizeof *scales);
    uint8_t *codes = npk_buffer_reserve(&reader->raw, (end - start) / 2);
    if (!scales || !codes)
        return npk_no_memory(err);
    NPK_TRY(read_items(self->codes, first, count, store->cols / 2, codes, err));
    NPK_TRY(read_items(self->levels, 0, 1, sizeof levels, levels, err));
    NPK_TRY(read_block_scales(self, top, blocks, scales, err));
    npk_reader_digest(reader, codes, count, store->cols / 2);
    for (size_t byte = 0; byte < 256; byte++) {
        pairs[byte][0] = levels[byte >> 4];
        pairs[byte][1] = levels[byte & 15];
    }
    for (size_t block = 0, i = 0; block < blocks; block++) {
        size_t stop = NPK_MIN((top + block + 1) * self->block, end) - start;
        for (size_t at = i; at < stop; at += 2)
            memcpy(out + at, pairs[codes[at / 2]], sizeof *pairs);
        for (float scale = scales[block]; i < stop; i++)
            out[i] *= scale;
    }
    return NPK_OK;
}

static bool is_floats(const npk_safetensors_entry *entry, uint64_t count)
{
    return entry && npk_equal(entry->dtype, "F32") &&
           (!count || entry->size == count * sizeof(float));
}

npk_status npk_bitsandbytes_store(const npk_quant_module *module, const npk_store **store,
                                  npk_error *err)
{
    static const npk_store_ops ops = {.floats = read_nibbles};
    const npk_safetensors_entry *codes = module->codes,
                                *nf4 =
                                    npk_quant_part(module, "weight.quant_state.bitsandbytes__nf4");
    nibbles *self = npk_arena_alloc(module->arena, 1, sizeof *self);
    if (!self)
        return npk_no_memory(err);
    *self = (nibbles){
        {&ops, npk_file_path(codes->file), codes->name, nf4 ? "NF4" : "FP4", module->rows,
         module->cols, NPK_CODES_NONE},
        codes,
        npk_quant_part(module, "weight.quant_map"),
        npk_quant_part(module, "weight.absmax"),
        nf4 ? nf4 : npk_quant_part(module, "weight.quant_state.bitsandbytes__fp4"),
        npk_quant_part(module, "weight.nested_quant_map"),
        npk_quant_part(module, "weight.nested_absmax"),
        .block = 2,
    };
    uint64_t weights = (uint64_t)module->rows * module->cols;
    uint64_t blocks = self->scales->size / (self->nested_scales ? 1 : sizeof(float));
    while (self->block < weights && NPK_DIV_UP(weights, self->block) > blocks)
        self->block *= 2;
    bool sound = self->nested_scales
                     ? is_floats(self->nested_levels, 256) && is_floats(self->nested_scales, 0) &&
                           npk_equal(self->scales->dtype, "U8")
                     : is_floats(self->scales, 0);
    if (!sound || !is_floats(self->levels, 16) || !self->state ||
        self->state->size > MAX_STATE_BYTES || module->cols % 2 || codes->size != weights / 2 ||
        NPK_DIV_UP(weights, self->block) != blocks)
        return npk_refuse(err,
                          "is not [%u, %u] in NF4 or FP4, with its levels, scales and quant_state",
                          module->rows, module->cols);
    *store = &self->store;
    return NPK_OK;
}
