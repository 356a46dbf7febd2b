#include "base/checked.h"
#include "codec/lanes.h"

enum { TILE_ROWS = 3 };

#include "kernel/product_body.h"

/* A work item is a square of c. Its rows of a, DEPTH at a time, stay in the second-level cache. */
enum { SIDE = 192, DEPTH = 256, ROWS_AHEAD = 4 };

typedef struct {
    float a[SIDE][DEPTH + 16], panels[SIDE / NPK_PANEL][DEPTH][NPK_PANEL],
        sums[SIDE / NPK_PANEL][SIDE][NPK_PANEL];
} scratch;

typedef struct {
    const npk_product *product;
    npk_cpu cpu;
    scratch *scratch; /* one a thread */
} multiplying;

const npk_product_ops *npk_product_ops_for(npk_cpu cpu)
{
    static const npk_product_ops plain = {add_panel, transpose};
    return NPK_UP_TO_AVX512(cpu, &plain, &npk_product_ops_avx2, &npk_product_ops_avx512);
}

void npk_panel_of_rows(npk_cpu cpu, float *panel, npk_rows from, size_t rows, size_t cols)
{
    if (rows < NPK_PANEL)
        memset(panel, 0, cols * NPK_PANEL * sizeof *panel);
    npk_product_ops_for(cpu)->transpose((npk_rows){panel, NPK_PANEL}, from, rows, cols);
}

static npk_rows corner(npk_rows all, size_t row, size_t col)
{
    return (npk_rows){npk_row(all, row) + col, all.stride};
}

/* Copies a block of up to SIDE columns to `panels`, which lie `apart` floats apart, or `back`. It
 * goes row by row, since the block is seldom in a cache and its rows lie far apart. */
static void cut_into_panels(float *panels, size_t apart, npk_rows block, size_t rows, size_t cols,
                            bool back)
{
    for (size_t r = 0; r < rows; r++) {
        for (size_t col = 0; col < cols; col += NPK_PANEL) {
            float *kept = panels + col / NPK_PANEL * apart + r * NPK_PANEL,
                  *given = npk_row(block, r) + col;
            for (size_t i = 0; !back && r + ROWS_AHEAD < rows && i < NPK_PANEL; i += NPK_PANEL / 2)
                __builtin_prefetch(given + ROWS_AHEAD * block.stride + i);
            if (cols - col >= NPK_PANEL) /* a known size needs no call */
                memcpy(back ? given : kept, back ? kept : given, NPK_PANEL * sizeof(float));
            else
                memcpy(back ? given : kept, back ? kept : given, (cols - col) * sizeof(float));
        }
    }
}

/* Adds the terms from `at` on to the square at row i and column j. */
static void add_terms(const multiplying *work, scratch *own, size_t i, size_t j, size_t at)
{
    const npk_product *p = work->product;
    const npk_product_ops *ops = npk_product_ops_for(work->cpu);
    size_t rows = NPK_MIN(p->m - i, SIDE), depth = NPK_MIN(p->k - at, DEPTH);
    npk_rows a = {*own->a, NPK_COUNT(*own->a)};
    if (p->a_transposed)
        ops->transpose(a, corner(p->a, at, i), depth, rows);
    else
        a = corner(p->a, i, at);
    if (!p->b_transposed)
        cut_into_panels(**own->panels, (size_t)DEPTH * NPK_PANEL, corner(p->b, at, j), depth,
                        NPK_MIN(p->n - j, SIDE), false);
    for (size_t col = j; col < NPK_MIN(p->n, j + SIDE); col += NPK_PANEL) {
        size_t width = NPK_MIN(p->n - col, NPK_PANEL), diagonal = i + p->n - p->m;
        size_t skipped = p->lower && col > diagonal ? col - diagonal : 0;
        if (skipped >= rows)
            return;
        npk_rows panel = {*own->panels[p->b_transposed ? 0 : (col - j) / NPK_PANEL], NPK_PANEL};
        if (p->b_transposed)
            ops->transpose(panel, corner(p->b, col, at), width, depth);
        ops->add_panel((npk_rows){own->sums[(col - j) / NPK_PANEL][skipped], NPK_PANEL},
                       corner(a, skipped, 0), panel.at, rows - skipped, depth);
    }
}

static npk_status add_square(void *context, size_t item, int worker, npk_error *err)
{
    (void)err;
    const multiplying *work = context;
    const npk_product *p = work->product;
    scratch *own = &work->scratch[worker];
    size_t across = NPK_DIV_UP(p->n, SIDE), i = item / across * SIDE, j = item % across * SIDE;
    size_t rows = NPK_MIN(p->m - i, SIDE), cols = NPK_MIN(p->n - j, SIDE);
    if (p->lower && j >= i + rows + p->n - p->m)
        return NPK_OK;
    if (cols % NPK_PANEL) /* the columns past the end are summed too, and must be numbers */
        memset(own, 0, sizeof *own);
    cut_into_panels(**own->sums, (size_t)SIDE * NPK_PANEL, corner(p->c, i, j), rows, cols, false);
    for (size_t at = 0; at < p->k; at += DEPTH)
        add_terms(work, own, i, j, at);
    cut_into_panels(**own->sums, (size_t)SIDE * NPK_PANEL, corner(p->c, i, j), rows, cols, true);
    return NPK_OK;
}

npk_status npk_product_add(npk_job *job, const npk_product *product, npk_error *err)
{
    size_t items = NPK_DIV_UP(product->m, SIDE) * NPK_DIV_UP(product->n, SIDE);
    int threads = npk_job_threads(job, 4 * sizeof(scratch));
    multiplying work = {product, job->cpu,
                        npk_buffer_reserve(&job->scratch, (size_t)threads * sizeof(scratch))};
    return work.scratch ? npk_parallel_for(&job->pool, threads, items, add_square, &work, err)
                        : npk_no_memory(err);
}
