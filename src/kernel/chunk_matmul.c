#include "kernel/chunk_matmul.h"

#include <float.h>
#include <math.h>

#include "base/checked.h"
#include "base/parallel.h"
#include "kernel/chunk_kernels.h"

enum { ITEM_PRODUCTS = 1 << 22 }; /* about what a thread takes at a time */

typedef struct {
    npk_cpu cpu;
    const npk_chunk_matrix *weights;
    const float *x;
    float *y;
    uint32_t tokens;
    size_t bands, items;
    const npk_chunk_kernel *kernel;
    npk_chunk_input *inputs; /* [tokens][cols / 32] */
} matmul;

static npk_status quantise_token(void *context, size_t token, int worker, npk_error *err)
{
    (void)worker;
    (void)err;
    const matmul *job = context;
    size_t cols = job->weights->cols;
    const float *x = job->x + token * cols;
    npk_chunk_input *inputs = job->inputs + token * (cols / NPK_GROUP);
    npk_codes weight_codes = job->weights->kind->codes;
    int bias = weight_codes == NPK_CODES_S8 ? 128 : weight_codes == NPK_CODES_S4 ? 8 : 0;
    bool finite = npk_floats_first_nonfinite(job->cpu, x, cols) == cols;

    for (size_t g = 0; g < cols / NPK_GROUP; g++) {
        npk_chunk_input *input = &inputs[g];
        uint8_t codes[NPK_GROUP];
        float scale = npk_chunk_ops_for(job->cpu)->group_to_int8(x + g * NPK_GROUP, FLT_MIN, codes);
        int16_t sum = 0;
        for (size_t c = 0; c < NPK_GROUP; c++)
            sum = (int16_t)(sum + (int8_t)codes[c]);
        if (job->kernel->input == NPK_INPUT_NARROW) {
            memcpy(input->narrow.codes, codes, NPK_GROUP);
            input->narrow.bias_sum = bias * sum;
        } else if (job->kernel->input == NPK_INPUT_TWICE) {
            for (size_t pair = 0; pair < NPK_GROUP / 2; pair++)
                npk_store_u32(input->twice[pair], npk_load_u16(codes + 2 * pair) * 0x10001u);
        } else {
            for (size_t c = 0; c < NPK_GROUP; c++)
                input->wide[c] = (int16_t)(int8_t)codes[c];
        }
        input->code_sum = sum;
        input->scale = finite ? scale : NAN; /* rounding would hide it */
        input->sum = input->scale * (float)sum;
    }
    return NPK_OK;
}

static void put_sums(const matmul *job, size_t band, size_t token, const float *sums)
{
    const npk_chunk_matrix *weights = job->weights;
    size_t first = band * weights->kind->rows;
    size_t rows = NPK_MIN(weights->rows - first, weights->kind->rows);
    float in_order[NPK_CHUNK_ROWS];
#pragma GCC unroll 32
    for (size_t r = 0; r < NPK_CHUNK_ROWS; r++)
        in_order[r] = sums[npk_chunk_sum_index(r)];
    memcpy(job->y + token * weights->rows + first, in_order, rows * sizeof *in_order);
}

static const uint8_t *band_at(const matmul *job, size_t band)
{
    const npk_chunk_matrix *weights = job->weights;
    return (const uint8_t *)weights->data + band * weights->tiles * weights->kind->width;
}

/* One band by the tokens from `token` on. */
static void multiply_band(const matmul *job, size_t band, uint32_t token)
{
    const npk_chunk_kind *kind = job->weights->kind;
    size_t groups = job->weights->cols / NPK_GROUP, tile_groups = kind->cols / NPK_GROUP;
    const uint8_t *next_band = band_at(job, NPK_MIN(band + 1, job->bands - 1));

    _Alignas(64) float sums[NPK_CHUNK_TOKENS][NPK_CHUNK_ROWS];
    npk_chunk_product product = {.kind = kind,
                                 .chunk = band_at(job, band),
                                 .tokens = NPK_MIN(job->tokens - token, job->kernel->most_tokens),
                                 .input_stride = groups,
                                 .sums = sums};
    memset(sums, 0, product.tokens * sizeof *sums);
    for (size_t g = 0; g < groups; g += tile_groups, product.chunk += kind->width) {
        product.groups = (uint32_t)NPK_MIN(groups - g, tile_groups);
        product.inputs = job->inputs + token * groups + g;
        product.upcoming = g + tile_groups < groups ? product.chunk + kind->width : next_band;
        job->kernel->multiply(&product);
    }
    for (size_t k = 0; k < product.tokens; k++)
        put_sums(job, band, token + k, sums[k]);
}

static void multiply_two_bands(const matmul *job, size_t one, size_t other)
{
    _Alignas(64) float sums[2][NPK_CHUNK_ROWS] = {0};
    npk_chunk_product product = {.kind = job->weights->kind,
                                 .chunk = band_at(job, one),
                                 .partner = band_at(job, other),
                                 .groups = job->weights->cols / NPK_GROUP,
                                 .inputs = job->inputs,
                                 .sums = sums};
    job->kernel->multiply_bands(&product);
    put_sums(job, one, 0, sums[0]);
    put_sums(job, other, 0, sums[1]);
}

/* Items start on an even band, so that only the last can have one without a partner. */
static size_t item_start(const matmul *job, size_t item)
{
    return NPK_MIN(NPK_DIV_UP(job->bands, 2) * item / job->items * 2, job->bands);
}

static npk_status multiply_chunks(void *context, size_t item, int worker, npk_error *err)
{
    (void)worker;
    (void)err;
    const matmul *job = context;
    size_t first = item_start(job, item), end = item_start(job, item + 1);
    size_t pairs = job->tokens == 1 && job->kernel->multiply_bands ? (end - first) / 2 : 0;
    for (size_t band = first; band < first + pairs; band++)
        multiply_two_bands(job, band, band + pairs);
    for (size_t band = first + 2 * pairs; band < end; band++)
        for (uint32_t token = 0; token < job->tokens; token += job->kernel->most_tokens)
            multiply_band(job, band, token);
    return NPK_OK;
}

/* Rows first, first + step, ... below `end`, by the tokens from `token` on. Rows far apart keep
 * more cache misses in flight than neighbours would. */
static void multiply_bf16_rows(const matmul *job, size_t first, size_t step, size_t end,
                               uint32_t token)
{
    size_t cols = job->weights->cols;
    npk_bf16_product product;
    product.x = job->x + token * cols;
    product.x_stride = cols;
    product.cols = cols - cols % NPK_BF16_LANES;
    product.tokens = NPK_MIN(job->tokens - token, NPK_BF16_TOKENS);
    for (size_t i = 0; i < NPK_BF16_ROWS; i++)
        product.weights[i] =
            (const uint8_t *)job->weights->data + 2 * cols * NPK_MIN(first + i * step, end - 1);
    npk_bf16_multiply(job->cpu, &product);

    for (size_t k = 0; k < product.tokens; k++) {
        for (size_t i = 0, row = first; row < end; i++, row += step) {
            const float *s = product.sums[k][i];
            float sum = ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
            for (size_t c = product.cols; c < cols; c++)
                sum += npk_bf16_to_f32(npk_load_u16(product.weights[i] + 2 * c)) *
                       product.x[k * cols + c];
            job->y[(token + k) * job->weights->rows + row] = sum;
        }
    }
}

static npk_status multiply_bf16(void *context, size_t item, int worker, npk_error *err)
{
    (void)worker;
    (void)err;
    const matmul *job = context;
    size_t first = job->bands * item / job->items * NPK_BAND_ROWS;
    size_t end = NPK_MIN(job->bands * (item + 1) / job->items * NPK_BAND_ROWS, job->weights->rows);
    size_t step = NPK_DIV_UP(end - first, NPK_BF16_ROWS);
    for (uint32_t token = 0; token < job->tokens; token += NPK_BF16_TOKENS)
        for (size_t row = first; row < first + step; row++)
            multiply_bf16_rows(job, row, step, end, token);
    return NPK_OK;
}

/* The same number of items for each thread, and none without a band. */
static size_t count_items(const matmul *job, int threads)
{
    size_t products = (size_t)job->weights->rows * job->weights->cols * job->tokens;
    size_t items = NPK_ROUND_UP(products / ITEM_PRODUCTS + 1, (size_t)NPK_MAX(threads, 1));
    return NPK_MIN(items, job->bands);
}

npk_status npk_chunk_matmul(npk_workspace *space, const npk_chunk_matrix *weights, const float *x,
                            uint32_t count, float *y, npk_error *err)
{
    const npk_chunk_kind *kind = weights->kind;
    int threads = space->threads;
    matmul job = {.cpu = space->cpu, .weights = weights, .x = x, .y = y, .tokens = count};
    job.bands = NPK_DIV_UP(weights->rows, kind ? kind->rows : NPK_BAND_ROWS);
    job.items = count_items(&job, threads);
    if (!kind)
        return npk_parallel_for(space->pool, threads, job.items, multiply_bf16, &job, err);

    job.kernel = npk_chunk_kernel_for(job.cpu, kind);
    size_t inputs = (size_t)count * (weights->cols / NPK_GROUP);
    job.inputs = npk_buffer_reserve(&space->scratch, (inputs + 1) * sizeof *job.inputs);
    if (!job.inputs)
        return npk_no_memory(err);
    NPK_TRY(npk_parallel_for(space->pool, threads, count, quantise_token, &job, err));
    return npk_parallel_for(space->pool, threads, job.items, multiply_chunks, &job, err);
}
