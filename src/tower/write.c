/* Writing a tower's file. */
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "base/half.h"
#include "codec/floats.h"
#include "tower/parts.h"

enum { ROWS = NPK_TOWER_TILE_ROWS };

typedef struct {
    const npk_tower *tower;
    npk_cpu cpu;
    npk_file *file;
} writer;

/* `at` and `count` are in values. */
static npk_status put(const writer *w, const npk_tower_block *block, uint64_t at,
                      const uint16_t *values, size_t count, npk_error *err)
{
    uint64_t offset = w->tower->header.length + block->tensor->entry.offset + at * sizeof *values;
    return npk_file_write(w->file, offset, values, count * sizeof *values, err);
}

static npk_status write_band(const writer *w, const npk_tower_block *block, npk_error *err)
{
    size_t tile = w->tower->tile, cols = block->tensor->cols, width = NPK_ROUND_UP(cols, tile);
    if (block->rows < ROWS || cols < width)
        memset(block->tiles, 0, ROWS * width * sizeof *block->tiles);
    for (size_t row = 0; row < block->rows; row++)
        for (size_t col = 0; col < cols; col += tile)
            memcpy(block->tiles + col * ROWS + row * tile, block->halves + row * cols + col,
                   NPK_MIN(tile, cols - col) * sizeof *block->tiles);
    return put(w, block, block->first * width, block->tiles, ROWS * width, err);
}

/* The block's rows become the columns of one tile in each band. */
static npk_status write_transposed(const writer *w, const npk_tower_block *block, npk_error *err)
{
    size_t tile = w->tower->tile, cols = block->tensor->cols;
    size_t height = NPK_ROUND_UP(cols, tile), width = NPK_ROUND_UP(block->tensor->rows, tile);
    for (size_t top = 0; top < height; top += ROWS) {
        memset(block->tiles, 0, ROWS * tile * sizeof *block->tiles);
        for (size_t row = 0; row < block->rows; row++)
            for (size_t col = top; col < NPK_MIN(top + ROWS, cols); col++)
                block->tiles[(col - top) * tile + row] = block->halves[row * cols + col];
        uint64_t at = (block->matrix * height + top) * width + (size_t)block->first * ROWS;
        NPK_TRY(put(w, block, at, block->tiles, ROWS * tile, err));
    }
    return NPK_OK;
}

static npk_status write_block(const void *context, const npk_tower_block *block,
                              npk_tower_tally *tally, npk_error *err)
{
    const writer *w = context;
    const npk_tower_tensor *tensor = block->tensor;
    size_t count = (size_t)block->rows * tensor->cols;
    if (tensor->is_bound)
        block->halves[0] = npk_f32_to_bf16(block->values[0]);
    else if (!npk_floats_to_bf16(w->cpu, block->values, count, block->halves, &tally->loss))
        return npk_refuse(err, "%s: %s has a weight that is too large for bf16", w->tower->path,
                          tensor->frames[0].name);
    if (!tensor->tiled)
        return put(w, block, (uint64_t)block->first * tensor->cols, block->halves, count, err);
    return (tensor->transposed ? write_transposed : write_band)(w, block, err);
}

/* A download in several streams can leave a matrix of zeros. */
static npk_status sum_up(npk_job *job, const npk_tower *tower, const npk_tower_tally *tallies,
                         double *error, npk_error *err)
{
    npk_loss total = {0};
    const char *first = NULL;
    size_t holes = 0;
    for (size_t i = 0; i < tower->tensors.count; i++) {
        const npk_tower_tensor *tensor = tower->tensors.items[i];
        total.error += tallies[i].loss.error;
        total.norm += tensor->frames[0].store ? tallies[i].loss.norm : 0;
        if (tensor->tiled && tallies[i].loss.norm == 0 && !holes++)
            first = tensor->frames[0].name;
    }
    *error = npk_relative_error(&total);
    if (holes && !job->options.allow_incomplete)
        return npk_refuse(
            err,
            "%s: %s is all zeros (%zu such matri%s). It looks like a damaged "
            "download; download it again, or give --allow-incomplete if that is meant",
            tower->path, first, holes, holes == 1 ? "x" : "ces");
    if (holes)
        npk_notice(job, "%s is all zeros, as in a damaged download (%zu in all)", first, holes);
    return NPK_OK;
}

npk_status npk_tower_write(npk_job *job, const npk_tower *tower, npk_file *file, double *error,
                           npk_error *err)
{
    NPK_TRY(npk_tower_require_tile(tower, err));
    NPK_TRY(tower->gguf ? npk_gguf_check_tail(tower->gguf, err)
                        : npk_safetensors_check_tail(tower->checkpoint, err));
    NPK_TRY(npk_file_write(file, 0, tower->header.data, tower->header.length, err));
    npk_arena arena = {0};
    const npk_tower_tally *tallies;
    npk_status status = npk_tower_each_block(
        job, tower, "tower", write_block, &(writer){tower, job->cpu, file}, &arena, &tallies, err);
    if (status == NPK_OK)
        status = sum_up(job, tower, tallies, error, err);
    npk_arena_free(&arena);
    return status == NPK_OK ? npk_files_check_unchanged(&tower->arena, err) : status;
}

npk_status npk_tower_write_in(npk_job *job, const npk_tower *tower, const char *dir, double *error,
                              npk_error *err)
{
    npk_path path;
    npk_file *file;
    NPK_TRY(npk_path_join(&path, dir, tower->family->file_name, err));
    NPK_TRY(npk_file_create(path.text, &file, err));
    npk_status status = npk_tower_write(job, tower, file, error, err);
    if (status == NPK_OK)
        status = npk_file_sync(file, err);
    npk_file_close(file);
    return status;
}
