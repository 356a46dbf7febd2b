#include "command/convert/input.h"

#include <inttypes.h>
#include <math.h>

#include "base/checked.h"
#include "base/files.h"
#include "base/half.h"
#include "format/gguf.h"
#include "format/safetensors.h"
#include "source/open.h"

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
    if (cols % unit)
        return npk_refuse(err, "%s: K = %u is not whole groups; %s needs a multiple of %u", name,
                          input->cols, input->format, unit);
    return NPK_OK;
}

static npk_status check_size(const npk_convert_input *input, uint64_t size, npk_error *err)
{
    const npk_ternary_type *type = input->type;
    uint64_t expected =
        type ? input->rows * npk_ternary_row_bytes(type, input->cols) + type->trailer_bytes
             : NPK_DIV_UP(input->rows, NPK_T2_ROWS) * npk_t2_band_bytes(input->cols);
    if (size == expected)
        return NPK_OK;
    return npk_refuse(err,
                      "%s has %" PRIu64 " bytes; expected %" PRIu64 " for %s of N = %u, K = %u. "
                      "Check --from, -K and -N",
                      input->source.name, size, expected, input->format, input->rows, input->cols);
}

static npk_status open_gguf_tensor(npk_convert_input *input, npk_job *job, npk_arena *arena,
                                   const char *path, const char *name, npk_error *err)
{
    npk_gguf *gguf;
    NPK_TRY(npk_gguf_open(arena, path, job->options.q2_0_group, &gguf, err));
    const npk_gguf_tensor *tensor = npk_gguf_find_tensor(gguf, name);
    if (!tensor)
        return npk_refuse(err, "%s has no tensor '%s'; 'npu-pack info --tensors' lists them", path,
                          name);
    input->type = npk_ternary_find(tensor->type_id, tensor->block_weights);
    if (!input->type)
        return npk_refuse(err, "%s is %s; expected a ternary type", input->source.name,
                          tensor->type_name);
    input->format = input->type->option;
    input->file = tensor->file;
    input->offset = tensor->offset;
    uint64_t cols = tensor->dims[0];
    return set_shape(input, cols ? tensor->weights / cols : 0, cols, err);
}

/* The shape is [N / 32, K / 256, 2176], or [tiles, 2176], which leaves K to the caller. */
static npk_status open_container_tensor(npk_convert_input *input, npk_arena *arena,
                                        const char *path, const npk_conversion *asked,
                                        npk_error *err)
{
    npk_safetensors *set;
    NPK_TRY(npk_safetensors_open(arena, path, &set, err));
    const npk_safetensors_entry *entry = npk_safetensors_find(set, asked->tensor);
    if (!entry)
        return npk_refuse(err, "%s has no tensor '%s'; 'npu-pack info --tensors' lists them", path,
                          asked->tensor);
    if (entry->rank < 2 || entry->rank > 3 || entry->shape[entry->rank - 1] != NPK_T2_TILE_BYTES ||
        npk_safetensors_item_size(entry->dtype) != 1 || !entry->size)
        return npk_refuse(err, "%s is not t2; expected bytes in a shape that ends in %d",
                          input->source.name, NPK_T2_TILE_BYTES);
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

static npk_status open_tensor(npk_convert_input *input, npk_job *job, npk_arena *arena,
                              const npk_conversion *asked, npk_error *err)
{
    npk_input found;
    input->source.name = npk_arena_printf(arena, "%s: tensor '%s'", asked->input, asked->tensor);
    if (!input->source.name)
        return npk_no_memory(err);
    NPK_TRY(npk_sniff(job, asked->input, &found, err));
    if (found.source == &npk_ryzen_source || !*found.file.text)
        return npk_refuse(err, "%s has no ternary tensors; expected a GGUF or a container",
                          asked->input);
    const char *path = npk_arena_printf(arena, "%s", found.file.text);
    if (!path)
        return npk_no_memory(err);
    if (found.source == &npk_gguf_source)
        NPK_TRY(open_gguf_tensor(input, job, arena, path, asked->tensor, err));
    else
        NPK_TRY(open_container_tensor(input, arena, path, asked, err));

    if (asked->from && !npk_equal(asked->from, input->format))
        return npk_refuse(err, "%s is %s, not %s; leave out --from", input->source.name,
                          input->format, asked->from);
    if ((asked->k && asked->k != input->cols) || (asked->n && asked->n != input->rows))
        return npk_refuse(err, "%s has N = %u, K = %u; leave out -K and -N", input->source.name,
                          input->rows, input->cols);
    return NPK_OK;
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

static npk_status open_bare(npk_convert_input *input, npk_arena *arena, const npk_conversion *asked,
                            npk_error *err)
{
    npk_file *file;
    if (!asked->k || !asked->n)
        return npk_fail(err, NPK_ERR_USAGE,
                        "a bare %s file does not tell its shape; give -K and -N", asked->from);
    NPK_TRY(npk_file_open_in(arena, asked->input, &file, err));
    input->file = file;
    input->type = npk_ternary_named(asked->from);
    NPK_TRY(set_shape(input, asked->n, asked->k, err));
    return check_size(input, npk_file_size(file), err);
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
    const char *from = input->format = conversion->from;
    const npk_layout *layout = npk_layout_named(from);
    input->source = (npk_matrix_source){NULL, read_band, input, conversion->input};
    if (!from && !conversion->tensor)
        return npk_fail(err, NPK_ERR_USAGE, "a bare file does not tell its format; give --from");
    if (from && !layout && !npk_equal(from, "t2") && !npk_ternary_named(from))
        return npk_fail(err, NPK_ERR_USAGE,
                        "cannot read '%s'; expected t2, pb16i, t2s1, t2s2, " NPK_TERNARY_OPTIONS,
                        from);
    if (conversion->tensor)
        NPK_TRY(open_tensor(input, job, arena, conversion, err));
    else if (layout)
        NPK_TRY(open_image(input, arena, layout, conversion, err));
    else
        NPK_TRY(open_bare(input, arena, conversion, err));
    if (input->type && input->type->trailer_bytes)
        return read_tensor_scale(input, job->options.round_scale, err);
    return NPK_OK;
}
