/* Checking a tower's file against its source. It finds each value by the formula in tower.h, and
 * shares no arithmetic of places with the writer. */
#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/half.h"
#include "tower/parts.h"

enum { ROWS = NPK_TOWER_TILE_ROWS };

typedef struct {
    const npk_tower *tower;
    const npk_safetensors_entry **entries; /* for each tensor; NULL if it cannot be compared */
} checker;

/* Of the file's matrix, padded. */
typedef struct {
    uint64_t rows, cols;
} extent;

static extent extent_of(const npk_tower_tensor *tensor, uint64_t tile)
{
    uint64_t rows = NPK_ROUND_UP(tensor->rows, tile), cols = NPK_ROUND_UP(tensor->cols, tile);
    return tensor->transposed ? (extent){cols, rows} : (extent){rows, cols};
}

/* `count` of the file's values from `at` on. The first `real` should be every `step`th of `source`,
 * and the others zero. */
static void compare(const uint16_t *found, uint64_t at, size_t count, const float *source,
                    size_t step, size_t real, npk_tower_tally *tally)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t expected = i < real ? npk_f32_to_bf16(source[i * step]) : 0;
        if (found[i] != expected && !tally->wrong++) {
            tally->first_wrong = at + i;
            tally->found = npk_bf16_to_f32(found[i]);
            tally->expected = npk_bf16_to_f32(expected);
        }
    }
}

static npk_status read_values(const npk_safetensors_entry *entry, uint64_t at, uint16_t *to,
                              size_t count, npk_error *err)
{
    return npk_file_read(entry->file, entry->offset + at * sizeof *to, to, count * sizeof *to, err);
}

/* The tile whose corner is row `top` and column `left` of the file's matrix. */
static npk_status check_tile(const checker *c, const npk_tower_block *block, uint64_t top,
                             uint64_t left, npk_tower_tally *tally, npk_error *err)
{
    const npk_tower_tensor *tensor = block->tensor;
    uint64_t tile = c->tower->tile;
    extent all = extent_of(tensor, tile);
    uint64_t band = (block->matrix * all.rows + top) / ROWS;
    uint64_t at = (band * (all.cols / tile) + left / tile) * ROWS * tile;
    NPK_TRY(read_values(c->entries[block->index], at, block->tiles, ROWS * tile, err));
    for (uint64_t n = 0; n < ROWS; n++) {
        size_t start = 0, step = tensor->transposed ? tensor->cols : 1, real = 0;
        if (tensor->transposed && top + n < tensor->cols) {
            start = top + n;
            real = block->rows;
        } else if (!tensor->transposed && n < block->rows) {
            start = n * tensor->cols + left;
            real = tensor->cols - left;
        }
        compare(block->tiles + n * tile, at + n * tile, tile, block->values + start, step, real,
                tally);
    }
    return NPK_OK;
}

static npk_status check_block(const void *context, const npk_tower_block *block,
                              npk_tower_tally *tally, npk_error *err)
{
    const checker *c = context;
    const npk_tower_tensor *tensor = block->tensor;
    if (!c->entries[block->index])
        return NPK_OK;
    if (!tensor->tiled) {
        uint64_t at = (uint64_t)block->first * tensor->cols;
        size_t count = (size_t)block->rows * tensor->cols;
        NPK_TRY(read_values(c->entries[block->index], at, block->halves, count, err));
        compare(block->halves, at, count, block->values, 1, count, tally);
        return NPK_OK;
    }
    extent all = extent_of(tensor, c->tower->tile);
    for (uint64_t top = 0; tensor->transposed && top < all.rows; top += ROWS)
        NPK_TRY(check_tile(c, block, top, block->first, tally, err));
    for (uint64_t left = 0; !tensor->transposed && left < all.cols; left += c->tower->tile)
        NPK_TRY(check_tile(c, block, block->first, left, tally, err));
    return NPK_OK;
}

/* Published files and the vendor's converter count the same tiles along different axes. */
static bool has_planned_shape(const npk_safetensors_entry *entry, const npk_tower_tensor *tensor)
{
    const npk_safetensors_entry *ours = &tensor->entry;
    if (!npk_equal(entry->dtype, ours->dtype) || entry->size != ours->size || !entry->rank)
        return false;
    if (tensor->tiled && entry->rank != ours->rank)
        return entry->shape[entry->rank - 1] == ours->shape[ours->rank - 1];
    return entry->rank == ours->rank &&
           !memcmp(entry->shape, ours->shape, ours->rank * sizeof *ours->shape);
}

static void note_tensor(const npk_tower_tensor *tensor, const npk_safetensors_entry *entry,
                        const npk_tower_tally *tally, npk_notes *problems)
{
    const char *name = tensor->entry.name;
    if (!entry && tensor->frames[0].store) { /* the vendor's converter writes no identity */
        npk_notes_add(problems, name, "is missing");
    } else if (entry && !has_planned_shape(entry, tensor)) {
        npk_text text = {0};
        npk_safetensors_shape_text(&text, entry);
        npk_text_printf(&text, "; expected ");
        npk_safetensors_shape_text(&text, &tensor->entry);
        npk_notes_add(problems, name, "is %s", npk_text_get(&text));
        problems->failed |= text.failed;
        npk_text_free(&text);
    } else if (tally->wrong) {
        npk_notes_add(problems, name,
                      "differs from the source in %" PRIu64 " of %" PRIu64 " values; value %" PRIu64
                      " is %g, and should be %g",
                      tally->wrong, tensor->entry.size / sizeof(uint16_t), tally->first_wrong,
                      (double)tally->found, (double)tally->expected);
    }
}

/* For want of a tiled matrix in the file any width will do, since all are then missing. */
static npk_status adopt_tile(npk_tower *tower, const npk_safetensors *file, npk_error *err)
{
    uint64_t tile = ROWS;
    for (size_t i = 0; i < tower->tensors.count && tile == ROWS; i++) {
        const npk_tower_tensor *tensor = tower->tensors.items[i];
        const npk_safetensors_entry *entry = npk_safetensors_find(file, tensor->entry.name);
        uint64_t width = entry && entry->rank ? entry->shape[entry->rank - 1] / ROWS : 0;
        if (tensor->tiled && npk_tower_is_tile(width))
            tile = width;
    }
    return npk_tower_plan(tower, tile, err);
}

static npk_status check(npk_job *job, npk_tower *tower, const char *path, npk_arena *arena,
                        npk_notes *problems, npk_error *err)
{
    npk_safetensors *file;
    NPK_TRY(npk_safetensors_open(arena, path, &file, err));
    if (!tower->tile)
        NPK_TRY(adopt_tile(tower, file, err));

    npk_index ours = {0};
    checker c = {tower, npk_arena_alloc(arena, tower->tensors.count, sizeof(void *))};
    if (!c.entries)
        return npk_no_memory(err);
    for (size_t i = 0; i < tower->tensors.count; i++) {
        npk_tower_tensor *tensor = tower->tensors.items[i];
        const npk_safetensors_entry *entry = npk_safetensors_find(file, tensor->entry.name);
        c.entries[i] = entry && has_planned_shape(entry, tensor) ? entry : NULL;
        NPK_TRY(npk_index_put(&ours, arena, tensor->entry.name, tensor, err));
    }
    const npk_tower_tally *tallies;
    NPK_TRY(npk_tower_each_block(job, tower, "check tower", check_block, &c, arena, &tallies, err));

    for (size_t i = 0; i < tower->tensors.count; i++) {
        const npk_tower_tensor *tensor = tower->tensors.items[i];
        note_tensor(tensor, npk_safetensors_find(file, tensor->entry.name), &tallies[i], problems);
    }
    for (size_t i = 0; i < file->entries.count; i++) {
        const char *name = ((const npk_safetensors_entry *)file->entries.items[i])->name;
        if (!npk_index_get(&ours, name) && !npk_starts_with(name, "model.audio."))
            npk_notes_add(problems, name, "is not in the source");
    }
    return problems->failed ? npk_no_memory(err) : NPK_OK;
}

npk_status npk_tower_check(npk_job *job, npk_tower *tower, const char *path, npk_notes *problems,
                           npk_error *err)
{
    npk_arena arena = {0};
    npk_status status = check(job, tower, path, &arena, problems, err);
    npk_arena_free(&arena);
    return status;
}
