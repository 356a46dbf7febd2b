#include "command/lab/sums_q4_1.h"

#include "base/checked.h"
#include "base/parallel.h"
#include "codec/chunk_tile.h"

typedef struct {
    const uint8_t *chunks;
    uint32_t rows, cols;
    const float *x;
    size_t count;
    npk_right_sums to;
} product;

/* `sums`, and `squares` unless it is NULL, start at the tile's first row. */
static void add_tile(const product *p, const npk_chunk_tile *tile, size_t first_col, double *sums,
                     double *squares)
{
    for (size_t g = 0; g < NPK_CHUNK_GROUPS; g++) {
        double weights[NPK_GROUP][NPK_CHUNK_ROWS];
        for (size_t c = 0; c < NPK_GROUP; c++)
            for (size_t r = 0; r < NPK_CHUNK_ROWS; r++)
                weights[c][r] = (double)tile->codes[g * NPK_GROUP + c][r] * tile->scale.at[g][r] +
                                tile->zero.at[g][r];
        for (size_t m = 0; m < p->count; m++) {
            const float *x = p->x + m * p->cols + first_col + g * NPK_GROUP;
            for (size_t r = 0; r < NPK_CHUNK_ROWS; r++) {
                double sum = 0, square = 0;
                for (size_t c = 0; c < NPK_GROUP; c++) {
                    double term = weights[c][r] * x[c];
                    sum += term;
                    square += term * term;
                }
                sums[m * p->rows + r] += sum;
                if (squares)
                    squares[m * p->rows + r] += square;
            }
        }
    }
}

static npk_status sum_band(void *context, size_t band, int worker, npk_error *err)
{
    (void)worker;
    const product *p = context;
    const npk_chunk_kind *kind = &npk_chunk_kinds[NPK_CHUNK_Q4_1];
    size_t row = band * NPK_CHUNK_ROWS;
    const uint8_t *chunk = p->chunks + band * (p->cols / NPK_CHUNK_COLS) * kind->width;
    for (size_t col = 0; col < p->cols; col += NPK_CHUNK_COLS, chunk += kind->width) {
        npk_chunk_tile tile;
        npk_chunk_load(kind, chunk, &tile);
        if (!npk_chunk_planes_are_finite(kind, &tile))
            return npk_refuse(err,
                              "the chunk at row %zu, column %zu has a scale or a zero that is NaN "
                              "or infinite. The data is damaged or not q4_1",
                              row, col);
        add_tile(p, &tile, col, p->to.sums + row, p->to.sizes + row);
        if (!p->to.other_order)
            continue;
        npk_chunk_load(&npk_chunk_kinds[NPK_CHUNK_Q4_1_COL], chunk, &tile);
        add_tile(p, &tile, col, p->to.other_order + row, NULL);
    }
    return NPK_OK;
}

npk_status npk_q4_1_sums(npk_job *job, const uint8_t *chunks, uint32_t rows, uint32_t cols,
                         const float *x, size_t count, npk_right_sums to, npk_error *err)
{
    product p = {chunks, rows, cols, x, count, to};
    for (size_t i = 0; i < count * rows; i++) {
        to.sums[i] = to.sizes[i] = 0;
        if (to.other_order)
            to.other_order[i] = 0;
    }
    NPK_TRY(npk_parallel_for(&job->pool, job->options.threads, rows / NPK_CHUNK_ROWS, sum_band, &p,
                             err));
    for (size_t i = 0; i < count * rows; i++)
        to.sizes[i] = fmax(sqrt(to.sizes[i]), fabs(to.sums[i]));
    return NPK_OK;
}
