/* Integers packed into 32-bit words: w = (code - zero point) * scale, or MLX's code * scale + bias.
 *
 * The tools differ in which way each tensor lies, and in which way a word runs:
 *
 *                         codes          zero points    scales
 *     GPTQ                [K/8][N]       [G][N/8]       [G][N]
 *     AWQ, Quark          [K][N/8]       [G][N/8]       [G][N]
 *     compressed-tensors  [N][K/8]       [N/8][G]       [N][G]
 *     MLX                 [N][K/8]       floats [N][G]  [N][G]
 *
 * for N rows, K columns, G groups and 4 bits. Quark has [N][K/8] too, if G is 1. */
#include <string.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "codec/chunk_tile.h"
#include "source/hf/quantised.h"

enum { BAND = NPK_BAND_ROWS, WORD = 4, STRIP_BYTES = 1 << 20, FEWEST_STRIP_ROWS = 256 };
enum { CODES, ZEROS, SCALES, PLANES };

/* A tensor with `width` fields for each row of the matrix. */
typedef struct {
    const npk_safetensors_entry *entry; /* or NULL */
    size_t width, bits;
    bool rows_last;  /* the matrix's rows are its last axis */
    bool packs_rows; /* the fields of a word are in neighbouring rows */
    size_t held_at;
} plane;

/* A reader holds a strip of rows of each plane, since a band of one that has its rows last is
 * thousands of short pieces. */
typedef struct {
    npk_store store;
    npk_quant_scheme scheme;
    plane planes[PLANES];
    npk_float_type scale_type, bias_type;
    const npk_safetensors_entry *index; /* each column's group, if they are scattered */
    size_t groups, group, strip_rows, held_bytes;
} packed;

/* A band, unpacked. */
typedef struct {
    uint8_t *codes;        /* [BAND][cols] */
    float *scales, *zeros; /* [BAND][groups] */
    const uint32_t *index;
} band;

static size_t bytes_for(const plane *p, size_t rows)
{
    if (p->packs_rows)
        return NPK_DIV_UP(rows * p->bits, 32) * WORD * p->width;
    return rows * p->width * p->bits / 8;
}

/* How many runs of bytes a strip is in the file. */
static size_t lines_of(const plane *p)
{
    return !p->rows_last ? 1 : p->packs_rows || p->bits > 8 ? p->width : p->width * p->bits / 32;
}

static npk_status hold_strip(const packed *self, npk_reader *reader, size_t first, npk_error *err)
{
    if (reader->held_by == self && reader->held_at == first)
        return NPK_OK;
    reader->held_by = NULL;
    uint8_t *held = npk_buffer_reserve(&reader->held, self->held_bytes);
    size_t all = self->store.rows, rows = NPK_MIN(all - first, self->strip_rows);
    if (!held)
        return npk_no_memory(err);
    if (self->index)
        NPK_TRY(
            npk_file_read(self->index->file, self->index->offset, held, self->index->size, err));
    for (size_t k = 0; self->index && k < self->store.cols; k++)
        if (npk_load_u32(held + WORD * k) >= self->groups)
            return npk_refuse(err, "its group index names a group that it does not have");
    for (const plane *p = self->planes; p < self->planes + PLANES; p++) {
        size_t lines = rows == all ? 1 : lines_of(p), size = bytes_for(p, rows) / lines;
        for (size_t line = 0; p->entry && line < lines; line++)
            NPK_TRY(npk_file_read(p->entry->file,
                                  p->entry->offset +
                                      (line * bytes_for(p, all) + bytes_for(p, first)) / lines,
                                  held + p->held_at + line * size, size, err));
    }
    reader->held_by = self;
    reader->held_at = first;
    return NPK_OK;
}

/* Four nibbles, each in the low end of 16 bits. */
static uint64_t spread(uint64_t nibbles)
{
    nibbles = (nibbles | nibbles << 24) & 0x000000FF000000FF;
    return (nibbles | nibbles << 12) & 0x000F000F000F000F;
}

static uint64_t nibbles_of(uint32_t word, bool interleaved)
{
    if (interleaved)
        return spread(word & 0xFFFF) | spread(word >> 16) << 8;
    uint64_t bytes = (word | (uint64_t)word << 16) & 0x0000FFFF0000FFFF;
    bytes = (bytes | bytes << 8) & 0x00FF00FF00FF00FF;
    return (bytes | bytes << 4) & 0x0F0F0F0F0F0F0F0F;
}

/* Unpacks `count` fields, and up to 7 more, from words that lie `stride` bytes apart. Each word is
 * first raised by `carry`, which may spill from field to field. */
static void unpack(const packed *self, const uint8_t *words, size_t stride, uint32_t carry,
                   size_t count, uint8_t *to)
{
    size_t bits = self->planes[CODES].bits;
    if (bits == 4) {
        uint32_t flip = self->scheme.is_signed ? 0x88888888 : 0;
        bool interleaved = self->scheme.interleaved;
        for (size_t i = 0; i < count; i += 8, words += stride) {
            uint64_t eight = nibbles_of((npk_load_u32(words) + carry) ^ flip, interleaved);
            memcpy(to + i, &eight, sizeof eight);
        }
        return;
    }
    uint64_t pending = 0;
    for (size_t i = 0, have = 0; i < count; i++, have -= bits, pending >>= bits) {
        if (have < bits) {
            pending |= (uint64_t)(npk_load_u32(words) + carry) << have;
            have += 32;
            words += stride;
        }
        to[i] = (uint8_t)(pending & ((1u << bits) - 1));
    }
}

/* One column of a plane that packs its rows: `count` of them from `row` of a strip of `rows`. */
static void unpack_column(const packed *self, const plane *p, const uint8_t *held, size_t rows,
                          size_t row, size_t count, size_t column, uint32_t carry, uint8_t *to)
{
    size_t word = row * p->bits / 32, line = bytes_for(p, rows) / p->width;
    const uint8_t *at =
        held + p->held_at +
        (p->rows_last ? column * line + word * WORD : (word * p->width + column) * WORD);
    unpack(self, at, p->rows_last ? WORD : p->width * WORD, carry, count, to);
}

static void unpack_codes(const packed *self, npk_cpu cpu, const uint8_t *held, size_t rows,
                         size_t row, size_t count, uint8_t *codes)
{
    const plane *p = &self->planes[CODES];
    for (size_t k = 0; p->packs_rows && k < p->width; k += NPK_GROUP) {
        uint8_t square[NPK_GROUP][BAND] = {{0}};
        for (size_t c = 0; c < NPK_GROUP; c++)
            unpack_column(self, p, held, rows, row, count, k + c, 0, square[c]);
        npk_chunk_ops_for(cpu)->transpose_codes(*square, BAND, codes + k, p->width);
    }
    for (size_t r = 0; !p->packs_rows && r < count; r++)
        unpack(self, held + p->held_at + (p->rows_last ? (row + r) * WORD : bytes_for(p, row + r)),
               p->rows_last ? rows * WORD : WORD, 0, p->width, codes + r * p->width);
}

static void unpack_floats(const plane *p, npk_float_type type, npk_cpu cpu, const uint8_t *held,
                          size_t rows, size_t row, size_t count, float *to)
{
    held += p->held_at;
    if (!p->rows_last)
        npk_floats_widen(cpu, type, held + bytes_for(p, row), count * p->width, to);
    for (size_t g = 0; p->rows_last && g < p->width; g++) {
        float column[BAND];
        npk_floats_widen(cpu, type, held + (g * rows + row) * p->bits / 8, count, column);
        for (size_t r = 0; r < count; r++)
            to[r * p->width + g] = column[r];
    }
}

/* GPTQ took 1 from each field of a whole word, so a field of 0 borrowed from its neighbour. Fields
 * of 3 bits straddle words, and were changed singly. */
static void unpack_zeros(const packed *self, const uint8_t *held, size_t rows, size_t row,
                         size_t count, float *to)
{
    const plane *p = &self->planes[ZEROS];
    uint32_t most = (1u << self->planes[CODES].bits) - 1,
             singly = self->scheme.zeros_less_one && p->bits == 3;
    uint32_t carry = self->scheme.zeros_less_one && !singly ? UINT32_MAX / most : 0;
    for (size_t g = 0; g < self->groups; g++) {
        uint8_t column[BAND] = {0};
        if (p->entry)
            unpack_column(self, p, held, rows, row, count, g, carry, column);
        for (size_t r = 0; r < count; r++)
            to[r * self->groups + g] =
                (float)(p->entry ? (column[r] + singly) & most : (most + 1) / 2);
    }
}

/* Unpacks the band of row `first`, and points `b` at that row. */
static npk_status read_band(const packed *self, npk_reader *reader, uint32_t first, uint32_t wanted,
                            band *b, npk_error *err)
{
    size_t cols = self->store.cols, parameters = BAND * self->groups, skipped = first % BAND;
    size_t row = first % self->strip_rows - skipped, strip = first - first % self->strip_rows;
    size_t rows = NPK_MIN(self->store.rows - strip, self->strip_rows),
           count = NPK_MIN(rows - row, BAND);
    NPK_TRY(hold_strip(self, reader, strip, err));
    const uint8_t *held = reader->held.data;
    float *scales =
        npk_buffer_reserve(&reader->decoded, 2 * parameters * sizeof(float) + BAND * cols);
    if (!scales)
        return npk_no_memory(err);
    float *zeros = scales + parameters;
    uint8_t *codes = (uint8_t *)(zeros + parameters);
    unpack_codes(self, reader->cpu, held, rows, row, count, codes);
    unpack_floats(&self->planes[SCALES], self->scale_type, reader->cpu, held, rows, row, count,
                  scales);
    if (self->scheme.method == NPK_BY_MLX)
        unpack_floats(&self->planes[ZEROS], self->bias_type, reader->cpu, held, rows, row, count,
                      zeros);
    else
        unpack_zeros(self, held, rows, row, count, zeros);
    *b = (band){codes + skipped * cols, scales + skipped * self->groups,
                zeros + skipped * self->groups, self->index ? reader->held.data : NULL};
    npk_reader_digest(reader, b->codes, wanted, cols);
    npk_reader_digest(reader, b->scales, wanted, self->groups * sizeof(float));
    return NPK_OK;
}

static npk_status read_floats(const npk_store *store, npk_reader *reader, uint32_t first,
                              uint32_t count, float *out, npk_error *err)
{
    const packed *self = (const packed *)store;
    band b;
    NPK_TRY(read_band(self, reader, first, count, &b, err));
    bool biased = self->scheme.method == NPK_BY_MLX;
    for (size_t r = 0, cols = store->cols; r < count; r++, out += cols) {
        const uint8_t *codes = b.codes + r * cols;
        const float *scales = b.scales + r * self->groups, *zeros = b.zeros + r * self->groups;
        for (size_t k = 0; b.index && k < cols; k++)
            out[k] = ((float)codes[k] - zeros[b.index[k]]) * scales[b.index[k]];
        for (size_t g = 0; !b.index && g < self->groups; g++) {
            float scale = scales[g], zero = biased ? 0 : zeros[g], bias = biased ? zeros[g] : 0;
            for (size_t k = g * self->group; k < NPK_MIN((g + 1) * self->group, cols); k++)
                out[k] = ((float)codes[k] - zero) * scale + bias;
        }
    }
    return NPK_OK;
}

static npk_status read_groups(const npk_store *store, npk_reader *reader, uint32_t first,
                              const npk_groups *out, npk_error *err)
{
    const packed *self = (const packed *)store;
    band b;
    NPK_TRY(read_band(self, reader, first, out->rows, &b, err));
    memcpy(out->codes, b.codes, (size_t)out->rows * store->cols);
    size_t per_row = store->cols / NPK_GROUP;
    for (size_t g = 0; g < per_row; g++) {
        size_t own = b.index ? b.index[g * NPK_GROUP] : g * NPK_GROUP / self->group;
        for (size_t r = 0; r < out->rows; r++) {
            float scale = b.scales[r * self->groups + own], zero = b.zeros[r * self->groups + own];
            out->scale[r * per_row + g] = scale;
            out->zero[r * per_row + g] = self->scheme.method == NPK_BY_MLX ? zero : -zero * scale;
        }
    }
    return NPK_OK;
}

/* Sets the planes' tensors and directions. */
static void find_planes(packed *self, const npk_quant_module *module)
{
    npk_quant_method method = self->scheme.method;
    bool plain_names = method == NPK_BY_COMPRESSED_TENSORS || method == NPK_BY_QUARK;
    plane *p = self->planes;
    p[CODES].entry = module->codes;
    p[SCALES].entry = npk_quant_part(module, plain_names ? "weight_scale" : "scales");
    p[ZEROS].entry = npk_quant_part(module, plain_names            ? "weight_zero_point"
                                            : method == NPK_BY_MLX ? "biases"
                                                                   : "qzeros");
    self->index = npk_quant_part(module, plain_names ? "weight_g_idx" : "g_idx");
    bool by_group = p[SCALES].entry && p[SCALES].entry->rank == 2;
    p[CODES].packs_rows = method == NPK_BY_AWQ || (method == NPK_BY_QUARK && by_group);
    p[ZEROS].packs_rows = method != NPK_BY_MLX;
    for (size_t i = 0; i < PLANES; i++)
        p[i].rows_last = method == NPK_BY_GPTQ || p[CODES].packs_rows;
}

static bool has_words(const plane *p, size_t rows)
{
    const npk_safetensors_entry *e = p->entry;
    size_t first_axis = p->rows_last    ? lines_of(p)
                        : p->packs_rows ? NPK_DIV_UP(rows * p->bits, 32)
                                        : rows;
    return npk_matches_any(e->dtype, "I32 U32") && e->size == bytes_for(p, rows) &&
           (e->rank < 2 || e->shape[0] == first_axis);
}

/* Bits and groups follow from the shapes, since a config may override them for any module. */
static npk_status measure(packed *self, npk_error *err)
{
    plane *p = self->planes;
    size_t rows = self->store.rows, cols = self->store.cols,
           bits = p[CODES].entry->size * 8 / (rows * cols);
    const npk_safetensors_entry *scales = p[SCALES].entry;
    self->groups =
        scales ? scales->size / NPK_MAX(npk_safetensors_item_size(scales->dtype), 1) / rows : 0;
    NPK_TRY(npk_quant_check_floats(scales, self->groups * rows, &self->scale_type, err));
    p[CODES].width = cols;
    p[ZEROS].width = p[SCALES].width = self->groups;
    p[CODES].bits = p[ZEROS].bits = bits;
    p[SCALES].bits = 8 * npk_float_bytes(self->scale_type);
    if (self->scheme.method == NPK_BY_MLX) {
        NPK_TRY(npk_quant_check_floats(p[ZEROS].entry, self->groups * rows, &self->bias_type, err));
        p[ZEROS].bits = 8 * npk_float_bytes(self->bias_type);
    }
    bool odd_bits = self->scheme.method == NPK_BY_MLX ? bits == 7 : bits > 4 && bits != 8;
    if (bits < 2 || bits > 8 || odd_bits ||
        (bits != 4 && (self->scheme.interleaved || self->scheme.is_signed)) || cols % NPK_GROUP ||
        !has_words(&p[CODES], rows))
        return npk_refuse(err,
                          "is not [%zu, %zu] in codes of 2, 3, 4 or 8 bits, as config.json implies",
                          rows, cols);
    bool needs_zeros = self->scheme.method != NPK_BY_COMPRESSED_TENSORS && !self->scheme.is_signed;
    if (p[ZEROS].entry ? p[ZEROS].packs_rows && !has_words(&p[ZEROS], rows) : needs_zeros)
        return npk_refuse(err, "its zero points are missing, or are not packed as its codes are");

    size_t usual = self->scheme.group;
    self->group = usual && NPK_DIV_UP(cols, usual) == self->groups ? usual : cols / self->groups;
    if (!self->group || NPK_DIV_UP(cols, self->group) != self->groups ||
        (scales->rank == 2 && scales->shape[p[SCALES].rows_last] != rows) ||
        (self->index &&
         (!npk_equal(self->index->dtype, "I32") || self->index->size != cols * WORD)))
        return npk_refuse(err, "its scales, or its group index, do not fit its %zu columns", cols);
    return NPK_OK;
}

/* Codes can be kept if each 32 columns are of one group; as signed ones, if every zero point is 8.
 */
static npk_status find_codes(packed *self, npk_buffer *buffer, npk_error *err)
{
    const plane *zeros = &self->planes[ZEROS];
    size_t cols = self->store.cols, step = cols * WORD;
    uint32_t *words = npk_buffer_reserve(buffer, step);
    bool whole = self->group % NPK_GROUP == 0 || self->index, in_order = true;
    if (!words)
        return npk_no_memory(err);
    if (self->index)
        NPK_TRY(npk_file_read(self->index->file, self->index->offset, words, step, err));
    for (size_t k = 0; self->index && k < cols; k++) {
        whole &= words[k] == words[k - k % NPK_GROUP];
        in_order &= words[k] == k / self->group;
    }
    self->index = in_order ? NULL : self->index;
    if (!whole || self->planes[CODES].bits > 4)
        return NPK_OK;

    uint32_t eights = self->scheme.is_signed        ? 0
                      : self->scheme.zeros_less_one ? 0x77777777
                                                    : 0x88888888;
    bool centred = zeros->bits == 4;
    for (uint64_t at = 0; centred && zeros->entry && at < zeros->entry->size; at += step) {
        size_t size = NPK_MIN(zeros->entry->size - at, step);
        NPK_TRY(npk_file_read(zeros->entry->file, zeros->entry->offset + at, words, size, err));
        for (size_t i = 0; i < size / WORD; i++)
            centred &= words[i] == eights;
    }
    self->store.codes = centred ? NPK_CODES_S4 : NPK_CODES_U4;
    return NPK_OK;
}

npk_status npk_packed_store(const npk_quant_module *module, const npk_store **store, npk_error *err)
{
    static const npk_store_ops ops = {.floats = read_floats, .groups = read_groups};
    packed *self = npk_arena_alloc(module->arena, 1, sizeof *self);
    if (!self)
        return npk_no_memory(err);
    self->store = (npk_store){&ops,
                              npk_file_path(module->codes->file),
                              module->codes->name,
                              NULL,
                              module->rows,
                              module->cols,
                              NPK_CODES_NONE};
    self->scheme = *module->scheme;
    find_planes(self, module);
    NPK_TRY(measure(self, err));
    npk_buffer buffer = {0};
    npk_status status = find_codes(self, &buffer, err);
    npk_buffer_free(&buffer);

    const plane *codes = &self->planes[CODES];
    size_t affordable = STRIP_BYTES / bytes_for(codes, BAND) * BAND;
    self->strip_rows = codes->rows_last ? NPK_MAX(affordable, FEWEST_STRIP_ROWS) : BAND;
    self->held_bytes = self->index ? self->index->size : 0;
    for (plane *p = self->planes; p < self->planes + PLANES; p++) {
        p->held_at = self->held_bytes;
        self->held_bytes += bytes_for(p, self->strip_rows);
    }
    self->store.type =
        npk_arena_printf(module->arena, "%s-int%zu", self->scheme.label, codes->bits);
    *store = &self->store;
    return self->store.type ? status : npk_no_memory(err);
}
