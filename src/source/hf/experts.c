/* Checkpoints keep a layer's experts in four ways. Each is read as the first: one tall matrix,
 * [expert][matrix][row], or with gpt-oss [expert][row][matrix]. */
#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "codec/gguf_blocks.h"
#include "source/hf/source.h"

/* A tensor for each expert's each matrix. */
typedef struct {
    npk_store store;
    const npk_store *const *pieces;
} joined;

static npk_status read_joined(const npk_store *store, npk_reader *reader, uint32_t first,
                              uint32_t count, float *out, npk_error *err)
{
    const npk_store *const *pieces = ((const joined *)store)->pieces;
    for (uint32_t rows = pieces[0]->rows, done = 0, run; done < count; done += run) {
        const npk_store *piece = pieces[(first + done) / rows];
        run = NPK_MIN(count - done, rows - (first + done) % rows);
        NPK_TRY(piece->ops->floats(piece, reader, (first + done) % rows, run,
                                   out + (size_t)done * store->cols, err));
    }
    return NPK_OK;
}

/* Pieces are whole bands, if they are to be read so. */
static npk_status read_joined_groups(const npk_store *store, npk_reader *reader, uint32_t first,
                                     const npk_groups *out, npk_error *err)
{
    const npk_store *const *pieces = ((const joined *)store)->pieces;
    const npk_store *piece = pieces[first / pieces[0]->rows];
    return piece->ops->groups(piece, reader, first % pieces[0]->rows, out, err);
}

npk_status npk_hf_join(npk_arena *arena, const npk_store *const *pieces, uint32_t count,
                       const npk_store **store, npk_error *err)
{
    static const npk_store_ops ops = {.floats = read_joined, .groups = read_joined_groups};
    joined *self = npk_arena_alloc(arena, 1, sizeof *self);
    if (!self)
        return npk_no_memory(err);
    *self = (joined){*pieces[0], pieces};
    self->store.ops = &ops;
    self->store.rows *= count;
    for (uint32_t i = 0; i < count; i++)
        if (pieces[i]->codes != pieces[0]->codes || pieces[i]->rows % NPK_BAND_ROWS)
            self->store.codes = NPK_CODES_NONE;
    *store = &self->store;
    return NPK_OK;
}

/* [expert][column][row]. A reader holds a strip of rows, so that each read takes many values. */
typedef struct {
    npk_store store;
    const npk_safetensors_entry *entry;
    npk_float_type type;
    uint32_t expert_rows;
} transposed;

enum { STRIP_ROWS = 256 };

static npk_status hold_strip(const transposed *self, npk_reader *reader, uint32_t first,
                             npk_error *err)
{
    if (reader->held_by == self && reader->held_at == first)
        return NPK_OK;
    uint32_t cols = self->store.cols, row = first % self->expert_rows;
    size_t rows = NPK_MIN(self->expert_rows - row, STRIP_ROWS), bytes = npk_float_bytes(self->type);
    reader->held_by = NULL;
    float *strip = npk_buffer_reserve(&reader->held, sizeof(float) * STRIP_ROWS * cols);
    float raw[STRIP_ROWS];
    if (!strip)
        return npk_no_memory(err);
    for (uint64_t col = 0; col < cols; col++) {
        uint64_t at = (uint64_t)(first - row) * cols + col * self->expert_rows + row;
        NPK_TRY(npk_file_read(self->entry->file, self->entry->offset + at * bytes, raw,
                              rows * bytes, err));
        npk_floats_widen(reader->cpu, self->type, raw, rows, strip + col * STRIP_ROWS);
    }
    reader->held_by = self;
    reader->held_at = first;
    return NPK_OK;
}

static npk_status read_transposed(const npk_store *store, npk_reader *reader, uint32_t first,
                                  uint32_t count, float *out, npk_error *err)
{
    const transposed *self = (const transposed *)store;
    for (uint32_t row = first; row < first + count; row++, out += store->cols) {
        uint32_t within = row % self->expert_rows % STRIP_ROWS;
        NPK_TRY(hold_strip(self, reader, row - within, err));
        for (size_t col = 0; col < store->cols; col++)
            out[col] = ((const float *)reader->held.data)[col * STRIP_ROWS + within];
        npk_reader_digest(reader, out, 1, store->cols * sizeof *out);
    }
    return NPK_OK;
}

npk_status npk_hf_transpose(npk_arena *arena, const npk_safetensors_entry *entry, uint32_t cols,
                            const npk_store **store, npk_error *err)
{
    static const npk_store_ops ops = {.floats = read_transposed};
    NPK_TRY(npk_hf_store(arena, entry, store, err));
    uint64_t values = (uint64_t)(*store)->rows * (*store)->cols;
    if (!values || entry->rank < 2 || entry->row_stride || entry->col_stride ||
        values % (entry->shape[0] * cols) || values / cols > UINT32_MAX ||
        (entry->rank > 2 && entry->shape[1] != cols))
        return npk_refuse(err, "is not [experts, %" PRIu32 ", rows], as config.json implies", cols);
    transposed *self = npk_arena_alloc(arena, 1, sizeof *self);
    if (!self)
        return npk_no_memory(err);
    *self = (transposed){**store, entry, npk_hf_float_type(*store),
                         (uint32_t)(values / cols / entry->shape[0])};
    self->store.ops = &ops;
    self->store.rows = (uint32_t)(values / cols);
    self->store.cols = cols;
    *store = &self->store;
    return NPK_OK;
}

/* MXFP4: 16 bytes of codes for each group, neighbours sharing a byte, and its exponent apart. */
typedef struct {
    npk_store store;
    const npk_safetensors_entry *codes, *exponents;
} mxfp4;

enum { CODE_BYTES = NPK_GROUP / 2, BLOCK_BYTES = CODE_BYTES + 1 };

/* Makes a GGUF's blocks of them: the exponent, then code j with code j + 16. */
static npk_status read_mxfp4(const npk_store *store, npk_reader *reader, uint32_t first,
                             const npk_groups *out, npk_error *err)
{
    const mxfp4 *self = (const mxfp4 *)store;
    size_t per_row = store->cols / NPK_GROUP, groups = out->rows * per_row;
    uint8_t *blocks = npk_buffer_reserve(&reader->raw, 2 * groups * BLOCK_BYTES);
    if (!blocks)
        return npk_no_memory(err);
    uint8_t *codes = blocks + groups * BLOCK_BYTES, *exponents = codes + groups * CODE_BYTES;
    NPK_TRY(npk_file_read(self->codes->file, self->codes->offset + first * per_row * CODE_BYTES,
                          codes, groups * CODE_BYTES, err));
    NPK_TRY(npk_file_read(self->exponents->file, self->exponents->offset + first * per_row,
                          exponents, groups, err));
    for (size_t g = 0; g < groups; g++) {
        const uint8_t *from = codes + g * CODE_BYTES;
        uint8_t *to = blocks + g * BLOCK_BYTES;
        *to++ = exponents[g];
        for (size_t j = 0; j < CODE_BYTES / 2; j++) {
            *to++ = (uint8_t)((from[j] & 15) | from[j + CODE_BYTES / 2] << 4);
            *to++ = (uint8_t)(from[j] >> 4 | (from[j + CODE_BYTES / 2] & 0xF0));
        }
    }
    npk_reader_digest(reader, blocks, out->rows, per_row * BLOCK_BYTES);
    npk_blocks_to_groups(reader->cpu, npk_block_type_find(NPK_BLOCK_MXFP4), blocks, out);
    return NPK_OK;
}

npk_status npk_hf_mxfp4(npk_arena *arena, const npk_safetensors_entry *codes,
                        const npk_safetensors_entry *exponents, const npk_store **store,
                        npk_error *err)
{
    static const npk_store_ops ops = {.groups = read_mxfp4};
    const uint64_t *shape = codes->shape;
    if (!npk_equal(codes->dtype, "U8") || !npk_equal(exponents->dtype, "U8") || codes->rank != 4 ||
        !codes->size || shape[3] != CODE_BYTES || exponents->size != codes->size / CODE_BYTES ||
        shape[0] * shape[1] > UINT32_MAX || shape[2] > NPK_MAX_WIDTH / NPK_GROUP)
        return npk_refuse(
            err,
            "is not MXFP4: U8 [experts, rows, groups, 16], with a byte of scale for each group");
    mxfp4 *self = npk_arena_alloc(arena, 1, sizeof *self);
    if (!self)
        return npk_no_memory(err);
    *self =
        (mxfp4){{&ops, npk_file_path(codes->file), codes->name, "MXFP4",
                 (uint32_t)(shape[0] * shape[1]), (uint32_t)shape[2] * NPK_GROUP, NPK_CODES_MXFP4},
                codes,
                exponents};
    *store = &self->store;
    return NPK_OK;
}
