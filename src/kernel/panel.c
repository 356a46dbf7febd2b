#include "kernel/panel.h"

#include "base/checked.h"
#include "base/half.h"
#include "kernel/tile.h"

/* 2^exponent. Past these limits every sum but 0 scales to 0 or infinity as a float anyway. */
static double power_of_two(int exponent)
{
    uint64_t bits = (uint64_t)(NPK_MAX(-512, NPK_MIN(exponent, 512)) + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

/* A cast that vectorises without AVX-512: sums stay below 2^44, so they fit the fraction of
 * 1.5 * 2^52. */
static double exact_double(int64_t sum)
{
    int64_t bits = sum + 0x4338000000000000;
    double shifted;
    memcpy(&shifted, &bits, sizeof shifted);
    return shifted - 0x1.8p52;
}

static float sum_unfit_row(const uint8_t *band, uint32_t row, const int8_t *a, uint32_t cols)
{
    float y = 0;
    for (uint32_t col = 0; col < cols; col += NPK_T2_GROUP) {
        const uint8_t *codes = band + npk_t2_code_offset(row, col);
        int32_t sum = 0;
        for (size_t i = 0; i < NPK_T2_GROUP_BYTES; i++)
            for (size_t lane = 0; lane < 4; lane++)
                sum += ((codes[i] >> 2 * lane & 3) - 1) * a[col + 4 * i + lane];
        y += (float)sum * npk_f16_to_f32(npk_t2_scale(band, row, col / NPK_T2_GROUP));
    }
    return y;
}

static void emit_scaled(const npk_panel *panel, npk_tile_band band, const int64_t *sums)
{
    const npk_weights *weights = panel->weights;
    uint32_t count = NPK_MIN(panel->out_count - band.row, (uint32_t)NPK_T2_ROWS);
    double units[NPK_T2_ROWS];
    for (size_t n = 0; n < NPK_T2_ROWS; n++)
        units[n] = power_of_two(npk_load_i16(weights->e_ref + 2 * (band.row + n)));

    for (size_t m = 0; m < panel->rows; m++, sums += NPK_T2_ROWS) {
        float *y = panel->y + m * panel->out_stride + band.row, scale = panel->scales[m];
        for (uint32_t n = 0; n < count; n++)
            y[n] = (float)(exact_double(sums[n]) * units[n]) * scale;
        for (uint32_t n = 0; weights->unfit_rows && n < count; n++)
            if (*npk_weights_to_ms(weights, band.row + n) == 0)
                y[n] = sum_unfit_row(band.tiles, n, panel->a + m * weights->cols, weights->cols) *
                       scale;
    }
}

void npk_panel_emit(const npk_panel *panel, size_t band, const int64_t *sums)
{
    uint32_t row = panel->bands[band].row;
    if (panel->sums) {
        for (size_t m = 0; m < panel->rows; m++)
            memcpy(panel->sums + m * panel->out_stride + row, sums + m * NPK_T2_ROWS,
                   NPK_T2_ROWS * sizeof *sums);
    } else if (row < panel->out_count) {
        emit_scaled(panel, panel->bands[band], sums);
    }
}

static size_t sums_bytes(size_t bands, size_t rows)
{
    return bands * rows * NPK_T2_ROWS * sizeof(int64_t);
}

size_t npk_panel_stream_scratch(npk_cpu cpu, const npk_weights *weights, size_t rows)
{
    size_t prepared = npk_tile_kernel_for(cpu, weights->tiling)->prepared_bytes;
    return sums_bytes(NPK_PANEL_BANDS, rows) + weights->cols / NPK_T2_COLS * rows * prepared;
}

/* Where the streams stand. Each is a run of `length` bands, walked in the order of its bytes: t2
 * band by band, an image k tile by k tile. */
typedef struct {
    size_t band, k_tile;
} position;

static bool advance(position *at, const npk_weights *weights, size_t length)
{
    size_t k_tiles = weights->cols / NPK_T2_COLS;
    if (weights->layout && ++at->band == length)
        *at = (position){0, at->k_tile + 1};
    else if (!weights->layout && ++at->k_tile == k_tiles)
        *at = (position){at->band + 1, 0};
    return at->band < length && at->k_tile < k_tiles;
}

static void multiply_rows(const npk_tile_kernel *kernel, npk_tile_step *step, size_t left)
{
    while (left) {
        size_t rows = 1;
        while (2 * rows <= left && rows < kernel->most_rows)
            rows *= 2;
        kernel->multiply(step, rows);
        step->prepared += rows * kernel->prepared_bytes;
        step->sums += rows * NPK_T2_ROWS;
        left -= rows;
    }
}

/* One core cannot keep enough cache misses in flight on a single run of memory. So the panel is
 * cut into streams that take turns, and each step fetches a share of every stream's next tile. */
static void take_turns(const npk_panel *panel, const npk_tile_kernel *kernel,
                       const uint8_t *prepared, int64_t *sums)
{
    const npk_weights *weights = panel->weights;
    size_t rows = panel->rows, last = panel->band_count - 1;
    size_t length = NPK_DIV_UP(panel->band_count, NPK_STREAMS);
    position next = {0, 0};
    for (bool more = true; more;) {
        position now = next;
        more = advance(&next, weights, length);
        if (!more)
            next = now;
        npk_tile_step step;
        for (size_t i = 0; i < NPK_STREAMS; i++)
            step.ahead[i] = panel->bands[NPK_MIN(next.band + i * length, last)].tiles +
                            next.k_tile * weights->k_stride;
        for (size_t band = now.band; band <= last; band += length) {
            step.tile = panel->bands[band].tiles + now.k_tile * weights->k_stride;
            step.to_ms = npk_weights_to_ms(weights, panel->bands[band].row);
            step.prepared = prepared + now.k_tile * rows * kernel->prepared_bytes;
            step.sums = sums + band * rows * NPK_T2_ROWS;
            multiply_rows(kernel, &step, rows);
            for (size_t i = 0; i < NPK_STREAMS; i++)
                step.ahead[i] += weights->tile_bytes / NPK_STREAMS;
        }
    }
}

void npk_panel_stream(npk_cpu cpu, const npk_panel *panel, void *scratch)
{
    const npk_tile_kernel *kernel = npk_tile_kernel_for(cpu, panel->weights->tiling);
    size_t rows = panel->rows, cols = panel->weights->cols;
    int64_t *sums = memset(scratch, 0, sums_bytes(panel->band_count, rows));
    uint8_t *prepared = (uint8_t *)scratch + sums_bytes(panel->band_count, rows), *to = prepared;
    for (size_t k = 0; k < cols; k += NPK_T2_COLS)
        for (size_t m = 0; m < rows; m++, to += kernel->prepared_bytes)
            kernel->prepare(panel->a + m * cols + k, to);
    take_turns(panel, kernel, prepared, sums);
    for (size_t band = 0; band < panel->band_count; band++, sums += rows * NPK_T2_ROWS) {
        for (size_t m = 0; kernel->finish && m < rows; m++)
            kernel->finish(sums + m * NPK_T2_ROWS);
        npk_panel_emit(panel, band, sums);
    }
}
