/* Cuts a product into panels and hands them to threads. */
#include "kernel/matmul.h"

#include "base/checked.h"
#include "base/parallel.h"
#include "kernel/hadamard.h"
#include "kernel/panel.h"
#include "kernel/quantise.h"
#include "kernel/tile.h"

enum {
    CACHE_LINE = 64,
    THREAD_TILES = 32,   /* with less work than this, waking a thread costs more than it saves */
    THREAD_VALUES = 8192 /* the same for quantising */
};

static size_t useful_threads(const npk_workspace *space, size_t work, size_t least_each)
{
    return NPK_MAX(1, NPK_MIN((size_t)space->threads, work / least_each));
}

typedef struct {
    const npk_activations *a;
    npk_cpu cpu;
    const float *x, *signs;
    size_t width, block;
    float *copies; /* a row for each worker */
} quantising;

static npk_status quantise_row(void *context, size_t row, int worker, npk_error *err)
{
    (void)err;
    const quantising *q = context;
    const float *x = q->x + row * q->width;
    if (q->block) {
        float *copy = memcpy(q->copies + (size_t)worker * q->width, x, q->width * sizeof *x);
        npk_rotate(q->cpu, copy, q->signs, q->width, q->block);
        x = copy;
    }
    int8_t *values = q->a->values + row * q->a->cols;
    q->a->scales[row] = npk_quantise_activations(q->cpu, x, q->width, values);
    memset(values + q->width, 0, q->a->cols - q->width);
    return NPK_OK;
}

npk_status npk_activations_set(npk_activations *a, npk_workspace *space, const float *x,
                               size_t rows, uint32_t width, const float *signs, size_t block,
                               npk_error *err)
{
    if (block)
        NPK_TRY(npk_check_hadamard_block(block, width, err));
    uint32_t cols = npk_t2_tiles(width) * NPK_T2_COLS;
    uint64_t bytes;
    if (!npk_mul(rows, cols + sizeof(float), &bytes) || !npk_buffer_reserve(&a->memory, bytes))
        return npk_no_memory(err);
    a->rows = rows;
    a->cols = cols;
    a->values = a->memory.data;
    a->scales = (float *)(a->values + rows * cols);

    size_t threads = useful_threads(space, rows * width, THREAD_VALUES);
    float *copies = npk_buffer_reserve(&space->scratch, block ? threads * width * sizeof *x : 0);
    if (!copies)
        return npk_no_memory(err);
    quantising q = {a, space->cpu, x, signs, width, block, copies};
    return npk_parallel_for(space->pool, (int)threads, rows, quantise_row, &q, err);
}

void npk_activations_free(npk_activations *a)
{
    npk_buffer_free(&a->memory);
    *a = (npk_activations){0};
}

typedef struct {
    npk_cpu cpu;
    const npk_weights *weights;
    const int8_t *a;
    size_t rows;
    int64_t *sums;
    float *y;
    const float *scales;
    size_t out_stride;
    uint32_t out_count;

    size_t batches; /* of NPK_PANEL_ROWS activation rows */
    size_t cuts;    /* runs of bands */
    uint8_t *scratch;
    size_t scratch_bytes; /* for each worker */
} product;

/* NULL where multiplying is faster: lookups cost the same for 1 row as for 16, their tables must
 * serve enough bands, and AVX-512 beats them. */
static const npk_panel_lookup *lookup_for(const product *p, size_t rows, size_t bands)
{
    bool pays = p->weights->tiling != NPK_TILING_PB16I && p->weights->cols <= NPK_LOOKUP_MAX_COLS &&
                rows * bands >= 9 * bands + 32;
    return pays ? NPK_UP_TO_AVX512(p->cpu, NULL, &npk_panel_lookup_avx2, NULL) : NULL;
}

/* Runs start on a multiple of NPK_STREAMS, so that a panel's streams are equally long. */
static size_t cut_start(const product *p, size_t cut)
{
    size_t bands = p->weights->rows / NPK_T2_ROWS;
    size_t start = NPK_DIV_UP(bands, NPK_STREAMS) * cut / p->cuts * NPK_STREAMS;
    return NPK_MIN(start, bands);
}

static npk_status multiply_panel(void *context, size_t item, int worker, npk_error *err)
{
    (void)err;
    const product *p = context;
    size_t cut = item / p->batches, first = cut_start(p, cut);
    size_t row = item % p->batches * NPK_PANEL_ROWS;
    npk_panel panel = {
        .cpu = p->cpu,
        .weights = p->weights,
        .band_count = cut_start(p, cut + 1) - first,
        .a = p->a + row * p->weights->cols,
        .rows = NPK_MIN(p->rows - row, (size_t)NPK_PANEL_ROWS),
        .sums = p->sums ? p->sums + row * p->out_stride : NULL,
        .y = p->sums ? NULL : p->y + row * p->out_stride,
        .scales = p->sums ? NULL : p->scales + row,
        .out_stride = p->out_stride,
        .out_count = p->out_count,
    };
    for (size_t i = 0; i < panel.band_count; i++)
        panel.bands[i] = npk_weights_band(p->weights, first + i);

    void *scratch = p->scratch + (size_t)worker * p->scratch_bytes;
    const npk_panel_lookup *lookup = lookup_for(p, panel.rows, panel.band_count);
    if (lookup)
        lookup->multiply(&panel, scratch);
    else
        npk_panel_stream(&panel, scratch);
    return NPK_OK;
}

/* The fewest runs that fit a panel, or a few more if that gives every thread the same load. */
static size_t count_cuts(size_t bands, size_t batches, size_t threads)
{
    size_t units = NPK_DIV_UP(bands, NPK_STREAMS);
    size_t cuts = NPK_DIV_UP(units, NPK_PANEL_BANDS / NPK_STREAMS);
    while (cuts < units && cuts * batches % threads && cuts * batches < 8 * threads)
        cuts++;
    return cuts;
}

static npk_status multiply_all(product *p, npk_workspace *space, npk_error *err)
{
    if (!p->rows)
        return NPK_OK;
    size_t bands = p->weights->rows / NPK_T2_ROWS, rows = NPK_MIN(p->rows, (size_t)NPK_PANEL_ROWS);
    size_t tiles = bands * (p->weights->cols / NPK_T2_COLS);
    size_t threads = useful_threads(space, tiles * p->rows, THREAD_TILES);
    p->cpu = space->cpu;
    p->batches = NPK_DIV_UP(p->rows, NPK_PANEL_ROWS);
    p->cuts = count_cuts(bands, p->batches, threads);
    threads = NPK_MIN(threads, p->cuts * p->batches);

    size_t bytes = npk_panel_stream_scratch(p->cpu, p->weights, rows);
    const npk_panel_lookup *lookup = lookup_for(p, rows, NPK_PANEL_BANDS);
    if (lookup)
        bytes = NPK_MAX(bytes, lookup->scratch_bytes);
    p->scratch_bytes = NPK_ROUND_UP(bytes, CACHE_LINE);
    p->scratch = npk_buffer_reserve(&space->scratch, threads * p->scratch_bytes);
    if (!p->scratch)
        return npk_no_memory(err);
    return npk_parallel_for(space->pool, (int)threads, p->cuts * p->batches, multiply_panel, p,
                            err);
}

npk_status npk_kernel_sums(npk_workspace *space, const npk_weights *weights, const int8_t *a,
                           size_t rows, int64_t *sums, npk_error *err)
{
    NPK_TRY(npk_weights_require_fit(weights, err));
    product p = {
        .weights = weights, .a = a, .rows = rows, .sums = sums, .out_stride = weights->rows};
    return multiply_all(&p, space, err);
}

npk_status npk_kernel_project(npk_workspace *space, const npk_weights *weights,
                              const npk_activations *a, uint32_t count, float *y, size_t y_stride,
                              npk_error *err)
{
    if (a->cols != weights->cols || count > weights->rows)
        return npk_fail(err, NPK_ERR_USAGE,
                        "a matrix of K = %u, N = %u cannot take %u values to %u", weights->cols,
                        weights->rows, a->cols, count);
    product p = {
        .weights = weights,
        .a = a->values,
        .rows = a->rows,
        .y = y,
        .scales = a->scales,
        .out_stride = y_stride,
        .out_count = count,
    };
    return multiply_all(&p, space, err);
}
