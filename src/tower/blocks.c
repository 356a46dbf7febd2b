/* Reading a tower's source a block at a time, on every core. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/pieces.h"
#include "tower/parts.h"

typedef struct {
    npk_reader reader;
    npk_buffer values, halves, tiles;
} scratch;

typedef struct {
    npk_job *job;
    const npk_tower *tower;
    npk_tower_block_fn use;
    const void *context;
    npk_pieces items;         /* their rows count through the stack, padding included */
    npk_tower_tally *tallies; /* one an item */
    scratch *scratches;       /* one a thread */
} walk;

static uint32_t padded_rows(const npk_tower *tower, const npk_tower_tensor *tensor)
{
    return tensor->tiled ? NPK_ROUND_UP(tensor->rows, tower->tile) : tensor->rows;
}

static size_t band_bytes(const npk_tower *tower, const npk_tower_tensor *tensor)
{
    size_t cols = tensor->transposed ? tower->tile : NPK_ROUND_UP(tensor->cols, tower->tile);
    return NPK_TOWER_TILE_ROWS * cols * sizeof(uint16_t);
}

/* A view would refuse the infinity of a bound that clips nothing. */
static npk_status read_bound(const npk_store *store, npk_reader *reader, float *out, npk_error *err)
{
    NPK_TRY(store->ops->floats(store, reader, 0, 1, out, err));
    return isnan(*out)
               ? npk_refuse(err, "%s: %s is NaN; the source is damaged", store->path, store->name)
               : NPK_OK;
}

static npk_status read_rows(const npk_tower_tensor *tensor, npk_reader *reader, uint32_t first,
                            uint32_t rows, float *out, npk_error *err)
{
    const npk_tensor *frames = tensor->frames;
    if (!frames[0].store) {
        memset(out, 0, sizeof *out * rows * tensor->cols);
        for (size_t row = 0; row < rows; row++)
            out[row * tensor->cols + first + row] = 1;
        return NPK_OK;
    }
    if (tensor->is_bound && frames[0].store->ops->floats)
        return read_bound(frames[0].store, reader, out, err);
    uint32_t runs = tensor->cols / frames[0].cols; /* of the store's rows in one of ours */
    if (!frames[1].store)
        return npk_tensor_floats(frames, reader, first * runs, rows * runs, out, err);
    for (uint32_t run = first * runs; run < (first + rows) * runs; run++, out += frames[0].cols)
        NPK_TRY(npk_tensor_floats(&frames[run % 2], reader, run / 2, 1, out, err));
    return NPK_OK;
}

static npk_status do_item(void *context, size_t index, int worker, npk_error *err)
{
    const walk *w = context;
    npk_piece item = w->items.pieces[index];
    const npk_tower_tensor *tensor = w->tower->tensors.items[item.owner];
    scratch *own = &w->scratches[worker];
    size_t count = (size_t)item.count * tensor->cols;
    uint32_t height = padded_rows(w->tower, tensor), first = item.first % height;
    float *values = npk_buffer_reserve(&own->values, count * sizeof *values);
    npk_tower_block block = {
        .tensor = tensor,
        .index = item.owner,
        .matrix = item.first / height,
        .first = first,
        .rows = first < tensor->rows ? NPK_MIN(item.count, tensor->rows - first) : 0,
        .values = values,
        .halves = npk_buffer_reserve(&own->halves, count * sizeof(uint16_t)),
        .tiles = npk_buffer_reserve(&own->tiles, band_bytes(w->tower, tensor)),
    };
    if (!values || !block.halves || !block.tiles)
        return npk_no_memory(err);
    own->reader.cpu = w->job->cpu;
    NPK_TRY(read_rows(tensor, &own->reader, block.matrix * tensor->rows + first, block.rows, values,
                      err));
    NPK_TRY(w->use(w->context, &block, &w->tallies[index], err));
    return npk_job_advance(w->job, tensor->entry.size / height / tensor->stack * item.count, worker,
                           err);
}

/* A block of a transposed matrix is a column of tiles, and any other a band of them. */
static npk_status cut(walk *w, size_t *scratch_bytes, npk_error *err)
{
    for (uint32_t i = 0; i < w->tower->tensors.count; i++) {
        const npk_tower_tensor *tensor = w->tower->tensors.items[i];
        uint32_t step = tensor->transposed ? w->tower->tile : NPK_TOWER_TILE_ROWS;
        uint32_t rows = tensor->stack * padded_rows(w->tower, tensor);
        for (uint32_t first = 0; first < rows; first += step)
            NPK_TRY(npk_pieces_push(&w->items, (npk_piece){i, first, NPK_MIN(step, rows - first)},
                                    err));
        /* The floats, the halves, and the bytes that the floats were decoded from. */
        size_t bytes = (size_t)step * tensor->cols * 8 + band_bytes(w->tower, tensor);
        *scratch_bytes = NPK_MAX(*scratch_bytes, bytes);
    }
    return NPK_OK;
}

static void add_tally(npk_tower_tally *sum, const npk_tower_tally *part)
{
    if (part->wrong && !sum->wrong) {
        sum->first_wrong = part->first_wrong;
        sum->found = part->found;
        sum->expected = part->expected;
    }
    sum->wrong += part->wrong;
    sum->loss.error += part->loss.error;
    sum->loss.norm += part->loss.norm;
}

static npk_status run(walk *w, npk_arena *arena, npk_tower_tally *sums, npk_error *err)
{
    size_t scratch_bytes = 0;
    NPK_TRY(cut(w, &scratch_bytes, err));
    int threads = npk_job_threads(w->job, scratch_bytes);
    w->tallies = npk_arena_alloc(arena, w->items.count, sizeof *w->tallies);
    w->scratches = npk_arena_alloc(arena, (size_t)threads, sizeof *w->scratches);
    if (!sums || !w->tallies || !w->scratches)
        return npk_no_memory(err);
    npk_status status = npk_parallel_for(&w->job->pool, threads, w->items.count, do_item, w, err);
    for (int i = 0; i < threads; i++) {
        npk_reader_free(&w->scratches[i].reader);
        npk_buffer_free(&w->scratches[i].values);
        npk_buffer_free(&w->scratches[i].halves);
        npk_buffer_free(&w->scratches[i].tiles);
    }
    for (size_t i = 0; i < w->items.count; i++)
        add_tally(&sums[w->items.pieces[i].owner], &w->tallies[i]);
    return status;
}

npk_status npk_tower_each_block(npk_job *job, const npk_tower *tower, const char *stage,
                                npk_tower_block_fn use, const void *context, npk_arena *arena,
                                const npk_tower_tally **tallies, npk_error *err)
{
    walk w = {job, tower, use, .context = context};
    npk_tower_tally *sums = npk_arena_alloc(arena, tower->tensors.count, sizeof *sums);
    *tallies = sums;
    npk_job_begin(job, stage, tower->bytes - tower->header.length);
    npk_status status = run(&w, arena, sums, err);
    free(w.items.pieces);
    return status;
}
