#include "command/convert/input.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>

#include "base/checked.h"
#include "base/files.h"
#include "base/half.h"
#include "codec/chunks.h"
#include "format/bare/extension.h"
#include "format/gguf.h"
#include "format/safetensors.h"
#include "q4nx/container.h"
#include "source/open.h"
#include "source/stores.h"

static npk_status read_t2(const npk_convert_input *input, npk_cpu cpu, uint32_t band,
                          uint32_t count, uint8_t *t2, npk_error *err)
{
    size_t size = npk_t2_band_bytes(input->cols);
    uint32_t first = band * NPK_T2_ROWS;
    NPK_TRY(npk_file_read(input->file, input->offset + band * size, t2, size, err));
    NPK_TRY(npk_t2_check_codes(cpu, t2, 0, count, input->cols, first, err));
    NPK_TRY(npk_t2_check_scales(t2, 0, count, input->cols, first, err));
    if (npk_t2_padding_is_clean(t2, count, input->cols))
        return NPK_OK;
    return npk_refuse(err,
                      "the tiles of rows %u and on hold weights outside N = %u, K = %u; expected "
                      "padding there. Check -K and -N",
                      first, input->rows, input->cols);
}

static npk_status read_blocks(const npk_convert_input *input, npk_reader *reader, uint32_t band,
                              uint32_t count, uint8_t *t2, npk_error *err)
{
    size_t row_bytes = npk_ternary_row_bytes(input->type, input->cols);
    uint8_t *blocks = npk_buffer_reserve(&reader->raw, count * row_bytes);
    if (!blocks)
        return npk_no_memory(err);
    npk_ternary_rows rows = {
        .type = input->type,
        .data = blocks,
        .first = band * NPK_T2_ROWS,
        .count = count,
        .cols = input->cols,
        .tensor_scale = input->tensor_scale,
        .clamped = reader->clamp ? &reader->clamped : NULL,
    };
    NPK_TRY(npk_file_read(input->file, input->offset + rows.first * row_bytes, blocks,
                          count * row_bytes, err));
    if (count < NPK_T2_ROWS || input->cols % NPK_T2_COLS)
        npk_t2_fill_padding(t2, input->cols);
    return npk_ternary_decode(reader->cpu, &rows, t2, 0, err);
}

static npk_status read_tensor_band(const void *context, npk_reader *reader, uint32_t band,
                                   uint8_t *t2, npk_error *err)
{
    const npk_convert_input *input = context;
    if (npk_tensor_is_ternary(&input->tensor))
        return npk_tensor_t2(&input->tensor, reader, band, t2, err);
    uint32_t first = band * NPK_T2_ROWS, count = NPK_MIN(NPK_T2_ROWS, input->rows - first);
    npk_buffer buffer = {0}; /* the reader's are the store's to use */
    float *values = npk_buffer_reserve(&buffer, sizeof(float) * count * input->cols);
    npk_status status = values
                            ? npk_tensor_floats(&input->tensor, reader, first, count, values, err)
                            : npk_no_memory(err);
    if (status == NPK_OK) {
        status = npk_floats_to_t2(values, first, count, input->cols, input->round_scale, t2,
                                  &input->losses[band], err);
        if (status != NPK_OK)
            npk_error_prefix(err, "%s", input->source.name);
    }
    npk_buffer_free(&buffer);
    return status;
}

static npk_status read_band(const void *context, npk_reader *reader, uint32_t band, uint8_t *t2,
                            npk_error *err)
{
    const npk_convert_input *input = context;
    uint32_t count = NPK_MIN(NPK_T2_ROWS, input->rows - band * NPK_T2_ROWS);
    npk_status status = input->type ? read_blocks(input, reader, band, count, t2, err)
                                    : read_t2(input, reader->cpu, band, count, t2, err);
    if (status == NPK_ERR_INPUT)
        npk_error_prefix(err, "%s", input->source.name);
    return status;
}

static npk_status set_shape(npk_convert_input *input, uint64_t rows, uint64_t cols, npk_error *err)
{
    const char *name = input->source.name;
    if (!rows || rows > NPK_IMAGE_MAX_ROWS || !cols || cols > NPK_IMAGE_MAX_COLS)
        return npk_refuse(err, "%s: N = %" PRIu64 ", K = %" PRIu64 "; expected 1 to %d and 1 to %d",
                          name, rows, cols, NPK_IMAGE_MAX_ROWS, NPK_IMAGE_MAX_COLS);
    input->rows = (uint32_t)rows;
    input->cols = (uint32_t)cols;
    unsigned unit = input->type ? NPK_MAX(input->type->block_weights, NPK_T2_GROUP) : NPK_T2_GROUP;
    if (input->tensor.store)
        unit = input->tensor.store->ops == &npk_q4_1_store_ops ? NPK_GROUP : 1;
    if (cols % unit)
        return npk_refuse(err, "%s: K = %u is not whole groups; %s needs a multiple of %u", name,
                          input->cols, input->format, unit);
    return NPK_OK;
}

static uint64_t expected_size(const npk_convert_input *input)
{
    const npk_chunk_kind *q4_1 = &npk_chunk_kinds[NPK_CHUNK_Q4_1];
    uint64_t rows = input->rows, bands = NPK_DIV_UP(rows, NPK_BAND_ROWS);
    if (input->type)
        return rows * npk_ternary_row_bytes(input->type, input->cols) + input->type->trailer_bytes;
    if (input->bare.store.ops == &npk_array_store_ops)
        return rows * input->cols * npk_item_types[input->bare.array.item].bytes;
    if (input->bare.store.ops == &npk_q4_1_store_ops)
        return bands * NPK_DIV_UP(input->cols, q4_1->cols) * q4_1->width;
    return bands * npk_t2_band_bytes(input->cols);
}

static npk_status check_size(const npk_convert_input *input, uint64_t size, npk_error *err)
{
    uint64_t expected = expected_size(input);
    if (size == expected)
        return NPK_OK;
    return npk_refuse(err,
                      "%s has %" PRIu64 " bytes; expected %" PRIu64 " for %s of N = %u, K = %u. "
                      "Check --from, -K and -N",
                      input->source.name, size, expected, input->format, input->rows, input->cols);
}

static npk_status take_tensor(npk_convert_input *input, npk_arena *arena, npk_tensor tensor,
                              npk_error *err)
{
    char *format = npk_arena_printf(arena, "%s", tensor.store->type);
    if (!format)
        return npk_no_memory(err);
    for (char *at = format; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    input->format = format;
    input->tensor = tensor;
    input->scale_error = tensor.read_error;
    input->source.read = read_tensor_band;
    return set_shape(input, tensor.rows, tensor.cols, err);
}

/* The two ways to a tensor that its file alone describes. They leave `file` NULL for any other. */

static npk_status open_gguf_tensor(npk_convert_input *input, npk_job *job, npk_arena *arena,
                                   const char *path, const char *name, npk_error *err)
{
    npk_gguf *gguf;
    NPK_TRY(npk_gguf_open(arena, path, job->options.q2_0_group, &gguf, err));
    const npk_gguf_tensor *tensor = npk_gguf_find_tensor(gguf, name);
    if (!tensor)
        return NPK_OK;
    input->file = tensor->file;
    input->type = npk_ternary_find(tensor->type_id, tensor->block_weights);
    if (!input->type) {
        const npk_store *store;
        npk_status status = npk_gguf_store(arena, tensor, false, &store, err);
        if (status != NPK_OK)
            npk_error_prefix(err, "%s", input->source.name);
        return status == NPK_OK ? take_tensor(input, arena, npk_tensor_of(name, store), err)
                                : status;
    }
    input->format = input->type->option;
    input->offset = tensor->offset;
    uint64_t cols = tensor->dims[0];
    return set_shape(input, cols ? tensor->weights / cols : 0, cols, err);
}

/* t2 has the shape [N / 32, K / 256, 2176], or [tiles, 2176], which leaves K to the caller. */
static npk_status open_framed_tensor(npk_convert_input *input, npk_arena *arena,
                                     const npk_input *found, const npk_conversion *asked,
                                     npk_error *err)
{
    npk_safetensors *set;
    const char *path =
        npk_arena_printf(arena, "%s", *found->file.text ? found->file.text : found->dir.text);
    if (!path)
        return npk_no_memory(err);
    NPK_TRY((*found->file.text ? npk_safetensors_open : npk_safetensors_open_folder)(arena, path,
                                                                                     &set, err));
    const npk_safetensors_entry *entry = npk_safetensors_find(set, asked->tensor);
    const npk_store *store;
    if (entry && npk_matches_any(entry->dtype, "F32 F16 BF16")) {
        input->file = entry->file;
        NPK_TRY(npk_hf_store(arena, entry, &store, err));
        return take_tensor(input, arena, npk_tensor_of(entry->name, store), err);
    }
    if (!entry || found->source != &npk_q4nx_source || entry->rank < 2 || entry->rank > 3 ||
        entry->shape[entry->rank - 1] != NPK_T2_TILE_BYTES ||
        npk_safetensors_item_size(entry->dtype) != 1 || !entry->size)
        return NPK_OK;
    if (entry->rank == 2 && !asked->k)
        return npk_fail(err, NPK_ERR_USAGE, "%s is a flat list of tiles; give -K",
                        input->source.name);
    input->format = "t2";
    input->file = entry->file;
    input->offset = entry->offset;
    uint64_t tiles = entry->rank == 3 ? entry->shape[1] : npk_t2_tiles(asked->k);
    uint64_t bands = entry->size / NPK_T2_TILE_BYTES / tiles;
    /* The container has the padded shape; one that pads to it is taken as the true one. */
    uint64_t cols = npk_t2_tiles(asked->k) == tiles ? asked->k : tiles * NPK_T2_COLS;
    uint64_t rows = NPK_DIV_UP(asked->n, NPK_T2_ROWS) == bands ? asked->n : bands * NPK_T2_ROWS;
    NPK_TRY(set_shape(input, rows, cols, err));
    return check_size(input, entry->size, err);
}

static void free_model(void *model)
{
    npk_model_free(model);
}

/* Not every entry of a container is a tensor of its model: a folded head is there twice. */
static npk_status take_slot(npk_convert_input *input, npk_arena *arena, const npk_slot *slot,
                            npk_error *err)
{
    if (slot->experts)
        return npk_refuse(err, "%s interleaves three tensors; name one of %s, %s and %s",
                          input->source.name, slot->parts[0]->name, slot->parts[1]->name,
                          slot->parts[2]->name);
    npk_slot_store *store = npk_arena_alloc(arena, 1, sizeof *store);
    if (!store)
        return npk_no_memory(err);
    *store = npk_slot_store_of(slot, 0);
    return take_tensor(input, arena, npk_tensor_of(slot->entry.name, &store->store), err);
}

/* Chunks, quantised checkpoints and Ryzen AI packs can be decoded only with the model's config. */
static npk_status open_model_tensor(npk_convert_input *input, npk_job *job, npk_arena *arena,
                                    const npk_conversion *asked, npk_error *err)
{
    npk_model *model;
    npk_status status = npk_source_open(job, asked->input, npk_open_options_of(job), &model, err);
    if (status == NPK_ERR_INPUT)
        npk_error_prefix(err, "%s has no plain tensor '%s', and does not open as a model",
                         asked->input, asked->tensor);
    NPK_TRY(status);
    NPK_TRY(npk_arena_own(arena, free_model, model, err));
    input->model = model;
    for (size_t i = 0; model->container && i < model->container->slots.count; i++) {
        const npk_slot *slot = model->container->slots.items[i];
        if (npk_equal(slot->entry.name, asked->tensor))
            return take_slot(input, arena, slot, err);
    }
    for (size_t i = 0; i < model->tensors.count; i++) {
        const npk_store *store = ((const npk_tensor *)model->tensors.items[i])->store;
        if (npk_equal(store->name, asked->tensor))
            return take_tensor(input, arena, npk_tensor_of(store->name, store), err);
    }
    const npk_tensor *tensor = npk_model_find(model, asked->tensor);
    input->by_model_name = true;
    if (tensor)
        return take_tensor(input, arena, *tensor, err);
    return npk_refuse(
        err, "%s has no tensor '%s' that we can decode; 'npu-pack info --tensors' lists them",
        asked->input, asked->tensor);
}

/* What a file says of itself, flags may only repeat. */
static npk_status check_flags(const npk_convert_input *input, const npk_conversion *asked,
                              npk_error *err)
{
    if (asked->from && !npk_equal(asked->from, input->format))
        return npk_refuse(err, "%s is %s, not %s; leave out --from", input->source.name,
                          input->format, asked->from);
    if ((asked->k && asked->k != input->cols) || (asked->n && asked->n != input->rows))
        return npk_refuse(err, "%s has N = %u, K = %u; leave out -K and -N", input->source.name,
                          input->rows, input->cols);
    return NPK_OK;
}

static npk_status open_tensor(npk_convert_input *input, npk_job *job, npk_arena *arena,
                              const npk_conversion *asked, npk_error *err)
{
    npk_input found;
    NPK_TRY(npk_sniff(job, asked->input, &found, err));
    const char *path = npk_arena_printf(arena, "%s", found.file.text);
    input->source.name = npk_arena_printf(arena, "%s: tensor '%s'", asked->input, asked->tensor);
    if (!path || !input->source.name)
        return npk_no_memory(err);
    if (found.source == &npk_gguf_source)
        NPK_TRY(open_gguf_tensor(input, job, arena, path, asked->tensor, err));
    else if (found.source != &npk_ryzen_source)
        NPK_TRY(open_framed_tensor(input, arena, &found, asked, err));
    if (!input->file)
        NPK_TRY(open_model_tensor(input, job, arena, asked, err));
    return check_flags(input, asked, err);
}

static void close_image(void *image)
{
    npk_image_file_close(image);
}

static npk_status open_image(npk_convert_input *input, npk_arena *arena, const npk_layout *layout,
                             const npk_conversion *asked, npk_error *err)
{
    NPK_TRY(npk_arena_own(arena, close_image, &input->image, err));
    NPK_TRY(npk_image_file_open(&input->image, asked->input, layout,
                                NPK_ROUND_UP(asked->n, NPK_T2_ROWS),
                                NPK_ROUND_UP(asked->k, NPK_T2_COLS), err));
    input->source.image = &input->image;
    input->file = input->image.file;
    input->rows = input->image.rows;
    input->cols = input->image.cols;
    return NPK_OK;
}

/* A .npy file of any dtype passes for f32. */
static npk_status open_npy(npk_convert_input *input, const npk_conversion *asked, npk_error *err)
{
    const npk_array *array = &input->bare.array;
    npk_conversion rest = *asked;
    rest.from = npk_equal(asked->from, "f32") ? NULL : asked->from;
    input->format = npk_item_types[array->item].name;
    NPK_TRY(set_shape(input, array->rows, array->cols, err));
    return check_flags(input, &rest, err);
}

static npk_status open_bare(npk_convert_input *input, npk_arena *arena, const npk_conversion *asked,
                            npk_error *err)
{
    npk_bare_store *bare = &input->bare;
    const char *from = input->format = asked->from ? asked->from : npk_format_by_name(asked->input);
    npk_item item = npk_item_named(from);
    NPK_TRY(npk_array_open(arena, asked->input, item, &bare->array, err));
    input->file = bare->array.file;
    bool numbers = bare->array.is_npy || item != NPK_ITEMS;
    if (numbers || npk_equal(from, "q4_1")) {
        bare->store.ops = numbers ? &npk_array_store_ops : &npk_q4_1_store_ops;
        input->tensor.store = &bare->store;
    }
    if (bare->array.is_npy) {
        NPK_TRY(open_npy(input, asked, err));
    } else if (npk_layout_named(from)) {
        return open_image(input, arena, npk_layout_named(from), asked, err);
    } else {
        input->type = npk_ternary_named(from);
        if (!from)
            return npk_fail(err, NPK_ERR_USAGE,
                            "%s does not tell its format; give --from, or for a model --tensor",
                            asked->input);
        if (!input->type && !bare->store.ops && !npk_equal(from, "t2"))
            return npk_fail(err, NPK_ERR_USAGE,
                            "cannot read '%s'; expected f32, f16, bf16, q4_1, t2, pb16i, t2s1, "
                            "t2s2, " NPK_TERNARY_OPTIONS,
                            from);
        if (!asked->k || !asked->n)
            return npk_fail(err, NPK_ERR_USAGE,
                            "a bare %s file does not tell its shape; give -K and -N", from);
        NPK_TRY(set_shape(input, asked->n, asked->k, err));
        NPK_TRY(check_size(input, bare->array.size, err));
    }
    if (!bare->store.ops)
        return NPK_OK;
    bare->array.rows = input->rows;
    bare->array.cols = input->cols;
    bare->narrowed = &input->narrowed;
    bare->store = (npk_store){bare->store.ops,
                              asked->input,
                              "the matrix",
                              input->format,
                              input->rows,
                              input->cols,
                              numbers ? NPK_CODES_NONE : NPK_CODES_U4};
    return take_tensor(input, arena, npk_tensor_of(asked->input, &bare->store), err);
}

static npk_status read_tensor_scale(npk_convert_input *input, bool round, npk_error *err)
{
    float scale;
    uint64_t offset = input->offset + input->rows * npk_ternary_row_bytes(input->type, input->cols);
    NPK_TRY(npk_file_read(input->file, offset, &scale, sizeof scale, err));
    npk_status status = npk_ternary_tensor_scale(scale, round, &input->tensor_scale, err);
    if (status != NPK_OK)
        npk_error_prefix(err, "%s", input->source.name);
    else if (scale != 0)
        input->scale_error = fabs((double)npk_f16_to_f32(input->tensor_scale) / scale - 1);
    return status;
}

npk_status npk_convert_input_open(npk_convert_input *input, npk_job *job, npk_arena *arena,
                                  const npk_conversion *conversion, npk_error *err)
{
    input->source = (npk_matrix_source){NULL, read_band, input, conversion->input};
    input->round_scale = job->options.round_scale;
    NPK_TRY(conversion->tensor ? open_tensor(input, job, arena, conversion, err)
                               : open_bare(input, arena, conversion, err));
    if (input->type && input->type->trailer_bytes)
        return read_tensor_scale(input, job->options.round_scale, err);
    return NPK_OK;
}
