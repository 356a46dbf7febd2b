#include "kernel/panel.h"

#include "base/checked.h"
#include "base/half.h"
#include "kernel/tile.h"

static double power_of_two(int exponent)
{
    uint64_t bits =
        (uint64_t)(NPK_MAX(-NPK_EXPONENT_LIMIT, NPK_MIN(exponent, NPK_EXPONENT_LIMIT)) + 1023)
        << 52;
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

static void scale_sums(const npk_panel *panel, uint32_t row, uint32_t count, const int64_t *sums)
{
    double units[NPK_T2_ROWS];
    for (size_t n = 0; n < NPK_T2_ROWS; n++)
        units[n] = power_of_two(npk_load_i16(panel->weights->e_ref + 2 * (row + n)));
    for (size_t m = 0; m < panel->rows; m++, sums += NPK_T2_ROWS) {
        float *y = panel->y + m * panel->out_stride + row, scale = panel->scales[m];
        for (uint32_t n = 0; n < count; n++)
            y[n] = (float)(exact_double(sums[n]) * units[n]) * scale;
    }
}

static void emit_scaled(const npk_panel *panel, npk_tile_band band, const int64_t *sums)
{
    const npk_weights *weights = panel->weights;
    uint32_t count = NPK_MIN(panel->out_count - band.row, (uint32_t)NPK_T2_ROWS);
#ifdef NPK_X86
    if (panel->cpu >= NPK_CPU_AVX512 && count == NPK_T2_ROWS)
        npk_scale_sums_avx512(panel, band.row, count, sums);
    else
#endif
        scale_sums(panel, band.row, count, sums);
    for (uint32_t n = 0; weights->unfit_rows && n < count; n++) {
        if (*npk_weights_to_ms(weights, band.row + n) != 0)
            continue;
        for (size_t m = 0; m < panel->rows; m++)
            panel->y[m * panel->out_stride + band.row + n] =
                sum_unfit_row(band.tiles, n, panel->a + m * weights->cols, weights->cols) *
                panel->scales[m];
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
    size_t prepared = npk_tile_kernel_for(cpu, weights->tiling, rows)->prepared_bytes;
    return sums_bytes(NPK_PANEL_BANDS + 1, rows) + weights->cols / NPK_T2_COLS * rows * prepared;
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

enum { LEAD_TILES = 2 };

/* A place among the panel's tiles, taken in the order of their addresses. Bands `first` to `end`
 * are neighbours in every k tile: a column's bands in an image, or one band of t2. */
typedef struct {
    size_t first, end, band, k_tile;
} cursor;

static cursor run_from(const npk_panel *panel, size_t first)
{
    size_t end = first + 1;
    while (end < panel->band_count &&
           panel->bands[end].tiles == panel->bands[end - 1].tiles + panel->weights->tile_bytes)
        end++;
    return (cursor){first, end, first, 0};
}

static cursor cursor_at(const npk_panel *panel, size_t index)
{
    size_t k_tiles = panel->weights->cols / NPK_T2_COLS;
    cursor at = run_from(panel, 0);
    while (index >= at.end * k_tiles)
        at = run_from(panel, at.end);
    index -= at.first * k_tiles;
    at.band += index % (at.end - at.first);
    at.k_tile = index / (at.end - at.first);
    return at;
}

/* The first tile follows the last. */
static inline void move_on(const npk_panel *panel, cursor *at)
{
    if (++at->band < at->end)
        return;
    at->band = at->first;
    if (++at->k_tile == panel->weights->cols / NPK_T2_COLS)
        *at = run_from(panel, at->end < panel->band_count ? at->end : 0);
}

static const uint8_t *tile_at(const npk_panel *panel, cursor at)
{
    return panel->bands[at.band].tiles + at.k_tile * panel->weights->k_stride;
}

/* A model's t2 factors are no more in a cache than its tiles. */
static void fetch_factors(const npk_weights *weights, size_t row)
{
    for (size_t n = 0; weights->to_ms && n < NPK_T2_ROWS; n += 8)
        __builtin_prefetch(npk_weights_to_ms(weights, row + n));
}

/* The tiles are cut into the kernel's one or two streams. Of an odd number, the second stream
 * takes one too many, into a spare band of sums. */
static void walk_in_order(const npk_panel *panel, const npk_tile_kernel *kernel,
                          const uint8_t *prepared, int64_t *sums)
{
    size_t rows = panel->rows, tiles = panel->band_count * (panel->weights->cols / NPK_T2_COLS);
    size_t length = NPK_DIV_UP(tiles, kernel->streams);
    cursor now[2], soon[2];
    for (size_t s = 0; tiles && s < kernel->streams; s++) {
        now[s] = cursor_at(panel, s * length % tiles);
        soon[s] = cursor_at(panel, (s * length + LEAD_TILES) % tiles);
    }
    for (size_t i = 0; i < length; i++) {
        npk_tile_step steps[2];
        for (size_t s = 0; s < kernel->streams; s++) {
            size_t band = s * length + i < tiles ? now[s].band : panel->band_count;
            steps[s].tile = tile_at(panel, now[s]);
            steps[s].to_ms = npk_weights_to_ms(panel->weights, panel->bands[now[s].band].row);
            steps[s].prepared = prepared + now[s].k_tile * rows * kernel->prepared_bytes;
            steps[s].sums = sums + band * rows * NPK_T2_ROWS;
            steps[s].ahead[0] = tile_at(panel, soon[s]);
            if (soon[s].k_tile == 0)
                fetch_factors(panel->weights, panel->bands[soon[s].band].row);
            move_on(panel, &now[s]);
            move_on(panel, &soon[s]);
        }
        multiply_rows(kernel, steps, rows);
    }
}

void npk_panel_stream(const npk_panel *panel, void *scratch)
{
    const npk_tile_kernel *kernel =
        npk_tile_kernel_for(panel->cpu, panel->weights->tiling, panel->rows);
    size_t rows = panel->rows, cols = panel->weights->cols;
    size_t bytes = sums_bytes(panel->band_count + 1, rows);
    int64_t *sums = memset(scratch, 0, bytes);
    uint8_t *prepared = (uint8_t *)scratch + bytes, *to = prepared;
    for (size_t k = 0; k < cols; k += NPK_T2_COLS)
        for (size_t m = 0; m < rows; m++, to += kernel->prepared_bytes)
            kernel->prepare(panel->a + m * cols + k, to);
    (kernel->streams ? walk_in_order : take_turns)(panel, kernel, prepared, sums);
    for (size_t band = 0; band < panel->band_count; band++, sums += rows * NPK_T2_ROWS) {
        for (size_t m = 0; kernel->finish && m < rows; m++)
            kernel->finish(sums + m * NPK_T2_ROWS);
        npk_panel_emit(panel, band, sums);
    }
}
