/* A changed tensor as a store. It is worked out in float32 for each band, so that the import
 * quantises it once. */
#include <math.h>

#include "base/checked.h"
#include "kernel/ops.h"
#include "source/adapter/change.h"

enum { BAND = NPK_BAND_ROWS, RANKS = 32 /* that are multiplied at once */ };

typedef struct {
    npk_store store;
    npk_tensor base;
    npk_change change;
    const float *column_gains; /* or NULL */
} merged;

static npk_status add_pair(const npk_change *c, npk_reader *reader, uint32_t first, uint32_t count,
                           float *out, npk_error *err)
{
    size_t cols = c->a.cols, rank = c->a.rows;
    float *a =
        npk_buffer_reserve(&reader->merging, sizeof(float) * ((RANKS + 2) * cols + BAND * rank));
    if (!a)
        return npk_no_memory(err);
    float *sums = a + RANKS * cols, *b = sums + 2 * cols, scale = c->scale;
    b[0] = 1;
    if (c->b.store)
        NPK_TRY(npk_tensor_floats(&c->b, reader, first, count, b, err));
    for (uint32_t at = 0, ranks; at < rank; at += ranks) {
        ranks = (uint32_t)NPK_MIN(rank - at, RANKS);
        NPK_TRY(npk_tensor_floats(&c->a, reader, at, ranks, a, err));
        for (size_t row = 0, rows; row < count; row += rows) {
            rows = NPK_MIN(count - row, 2);
            npk_ops_for(reader->cpu)
                ->mix((npk_rows){sums, cols}, (npk_rows){b + row * rank + at, rank},
                      (npk_rows){a, cols}, rows, cols, ranks);
            for (size_t i = 0; i < rows * cols; i++)
                out[row * cols + i] += scale * sums[i];
        }
    }
    return NPK_OK;
}

static npk_status set_row_lengths(const npk_change *c, npk_reader *reader, uint32_t first,
                                  uint32_t count, size_t cols, float *out, npk_error *err)
{
    float lengths[BAND];
    NPK_TRY(npk_tensor_floats(&c->lengths, reader, first, count, lengths, err));
    for (size_t r = 0; r < count; r++, out += cols) {
        float squares;
        npk_ops_for(reader->cpu)
            ->dots((npk_rows){&squares, 0}, (npk_rows){out, 0}, (npk_rows){out, 0}, 1, 1, cols);
        float gain = lengths[r] / sqrtf(squares);
        for (size_t k = 0; k < cols; k++)
            out[k] *= gain;
    }
    return NPK_OK;
}

static npk_status merge_rows(const merged *self, npk_reader *reader, uint32_t first, uint32_t count,
                             float *out, npk_error *err)
{
    const npk_change *c = &self->change;
    size_t cols = self->store.cols;
    NPK_TRY(npk_tensor_floats(&self->base, reader, first, count, out, err));
    for (uint32_t i = 0; c->token_rows.store && i < c->token_rows.rows; i++)
        if (c->tokens[i] - first < count)
            NPK_TRY(npk_tensor_floats(&c->token_rows, reader, i, 1,
                                      out + (c->tokens[i] - first) * cols, err));
    if (c->a.store)
        NPK_TRY(add_pair(c, reader, first, count, out, err));
    for (size_t r = 0; self->column_gains && r < count; r++)
        for (size_t k = 0; k < cols; k++)
            out[r * cols + k] *= self->column_gains[k];
    return c->lengths.store && !c->by_column
               ? set_row_lengths(c, reader, first, count, cols, out, err)
               : NPK_OK;
}

/* The digest is that of the result, so that it tells one adapter from another. */
static npk_status read_merged(const npk_store *store, npk_reader *reader, uint32_t first,
                              uint32_t count, float *out, npk_error *err)
{
    bool digests = reader->digests;
    reader->digests = false;
    npk_status status = merge_rows((const merged *)store, reader, first, count, out, err);
    reader->digests = digests;
    if (status == NPK_OK)
        npk_reader_digest(reader, out, count, store->cols * sizeof *out);
    return status;
}

/* Takes a pass over the whole tensor. `rows` has room for a band, and `squares` is zero. */
static npk_status find_column_gains(merged *self, npk_reader *reader, float *rows, double *squares,
                                    float *gains, npk_error *err)
{
    size_t cols = self->store.cols;
    if (!rows || !squares || !gains)
        return npk_no_memory(err);
    for (uint32_t first = 0, count; first < self->store.rows; first += count) {
        count = NPK_MIN(self->store.rows - first, BAND);
        NPK_TRY(merge_rows(self, reader, first, count, rows, err));
        for (size_t r = 0; r < count; r++)
            for (size_t k = 0; k < cols; k++)
                squares[k] += (double)rows[r * cols + k] * rows[r * cols + k];
    }
    NPK_TRY(npk_tensor_floats(&self->change.lengths, reader, 0, (uint32_t)cols, gains, err));
    for (size_t k = 0; k < cols; k++)
        gains[k] /= (float)sqrt(squares[k]);
    self->column_gains = gains;
    return NPK_OK;
}

npk_status npk_change_apply(npk_job *job, npk_arena *arena, const npk_change *change,
                            npk_tensor *tensor, npk_error *err)
{
    static const npk_store_ops ops = {.floats = read_merged};
    npk_tensor result = change->whole.store ? change->whole : *tensor;
    npk_status status = NPK_OK;
    if (change->token_rows.store || change->a.store) {
        merged *self = npk_arena_alloc(arena, 1, sizeof *self);
        const char *type = npk_arena_printf(arena, "%s+LoRA", result.store->type);
        if (!self || !type)
            return npk_no_memory(err);
        *self = (merged){{&ops, result.store->path, result.store->name, type, result.rows,
                          result.cols, NPK_CODES_NONE},
                         result,
                         *change,
                         NULL};
        result = npk_tensor_of(NULL, &self->store);
        if (change->lengths.store && change->by_column) {
            npk_reader reader = {.cpu = job->cpu};
            npk_arena scratch = {0};
            status = find_column_gains(self, &reader,
                                       npk_arena_alloc(&scratch, BAND, result.cols * sizeof(float)),
                                       npk_arena_alloc(&scratch, result.cols, sizeof(double)),
                                       npk_arena_alloc(arena, result.cols, sizeof(float)), err);
            npk_arena_free(&scratch);
            npk_reader_free(&reader);
        }
    }
    result.name = tensor->name;
    result.rule = tensor->rule;
    result.layer = tensor->layer;
    *tensor = result;
    return status;
}
