/* Groups or floats to a band of chunks. */
#include <math.h>

#include "base/checked.h"
#include "codec/chunk_tile.h"

enum { ROWS = NPK_CHUNK_ROWS, BLOCK = NPK_GROUP * ROWS /* codes in one group of every row */ };

/* How many of a matrix's groups fall in tile `t`. */
static uint32_t groups_in_tile(const npk_chunk_kind *kind, uint32_t cols, uint32_t t)
{
    size_t first = (size_t)t * kind->cols;
    return first < cols ? (uint32_t)NPK_MIN(cols - first, kind->cols) / NPK_GROUP : 0;
}

static void store(npk_cpu cpu, const npk_band *band, npk_chunk_tile *tile, uint32_t rows,
                  void *chunks, uint32_t t)
{
    for (uint32_t r = rows; r < ROWS; r++)
        tile->zero_factor[r] = 0;
    npk_band_store(cpu, band, tile, rows, chunks, t);
}

static void store_padding(const npk_band *band, uint32_t rows, uint8_t *chunks, uint32_t t)
{
    memset(chunks + t * band->stride, 0, band->kind->width);
    if (rows > band->kind->rows)
        memset(chunks + (band->tiles + t) * band->stride, 0, band->kind->width);
}

/* An error from code sums can be rounded to just below 0. */
bool npk_row_loss_add(const npk_row_loss *rows, npk_loss *loss)
{
    double error = 0;
    for (size_t r = 0; r < ROWS; r++) {
        error += fabs(rows->error[r]);
        loss->norm += rows->norm[r];
    }
    loss->error += error;
    return isfinite(error);
}

/* Groups [first, first + count) of each row, as they are. */
static void gather(npk_cpu cpu, const npk_groups *from, size_t first, uint32_t count,
                   npk_chunk_tile *tile)
{
    if (from->rows < ROWS || count < NPK_CHUNK_GROUPS)
        memset(tile, 0, sizeof *tile);
    for (size_t g = 0; g < count; g++) {
        const uint8_t *codes = from->codes + (first + g) * NPK_GROUP;
        size_t stride = from->cols;
        uint8_t padded[ROWS][NPK_GROUP];
        if (from->rows < ROWS) {
            memset(padded, 0, sizeof padded);
            for (size_t r = 0; r < from->rows; r++)
                memcpy(padded[r], codes + r * stride, NPK_GROUP);
            codes = (const uint8_t *)padded;
            stride = NPK_GROUP;
        }
        npk_chunk_ops_for(cpu)->transpose_codes(codes, stride, tile->codes[g * NPK_GROUP], ROWS);
    }
    for (size_t r = 0, at = first; r < from->rows; r++, at += from->cols / NPK_GROUP) {
        for (size_t g = 0; g < count; g++) {
            tile->scale.at[g][r] = from->scale[at + g];
            tile->zero.at[g][r] = from->zero[at + g];
        }
    }
}

/* Restates group `g` of a gathered tile in the kind's terms. No weight changes. */
static void restate(const npk_chunk_kind *kind, const npk_groups *from, size_t g,
                    npk_chunk_tile *tile)
{
    float *scale = tile->scale.at[g], *zero = tile->zero.at[g];
    uint8_t *codes = (uint8_t *)tile->codes + g * BLOCK;
    uint8_t flip[ROWS] = {0}, bias[ROWS] = {0};

    if (from->type == NPK_CODES_MXFP4) {
        for (size_t r = 0; r < from->rows; r++)
            scale[r] = 0.5f * npk_e8m0_to_f32((uint8_t)scale[r]);
        if (kind->codes == NPK_CODES_S8)
            npk_double_e2m1(codes, codes);
        return;
    }
    if (from->type == NPK_CODES_S4 && npk_codes_are_signed(kind->codes)) {
        memset(bias, 8, from->rows);
        memset(zero, 0, sizeof tile->zero.at[g]);
    } else if (kind->planes == NPK_PLANES_FACTORED &&
               (from->type == NPK_CODES_U4 || from->type == NPK_CODES_S4)) {
        /* The scales of a row must share a sign, so count from the other end where they differ. */
        for (size_t r = 0; r < from->rows; r++) {
            flip[r] = scale[r] < 0 ? 15 : 0;
            zero[r] += (float)flip[r] * scale[r];
            scale[r] = fabsf(scale[r]);
        }
    } else {
        return;
    }
    for (size_t c = 0; c < NPK_GROUP; c++, codes += ROWS)
        for (size_t r = 0; r < ROWS; r++)
            codes[r] = (uint8_t)((codes[r] ^ flip[r]) - bias[r]);
}

/* The sum over a group of (code * scale + zero)^2. */
static double sum_of_squares(const npk_code_sums *sums, size_t r, double scale, double zero)
{
    return scale * (scale * sums->squares[r] + 2 * zero * sums->codes[r]) + NPK_GROUP * zero * zero;
}

static void add_rounding_loss(npk_cpu cpu, const npk_chunk_kind *kind, const npk_chunk_tile *tile,
                              const npk_plane exact[2], uint32_t groups, npk_row_loss *loss)
{
    for (size_t g = 0; g < groups; g++) {
        const uint8_t *codes = (const uint8_t *)tile->codes + g * BLOCK;
        uint8_t values[BLOCK];
        if (kind->codes == NPK_CODES_MXFP4) {
            npk_double_e2m1(codes, values);
            codes = values;
        }
        npk_code_sums sums;
        npk_chunk_ops_for(cpu)->sum_codes(codes, &sums);
        for (size_t r = 0; r < ROWS; r++) {
            double scale = exact[0].at[g][r], zero = exact[1].at[g][r];
            loss->error[r] +=
                sum_of_squares(&sums, r, tile->scale.at[g][r] - scale, tile->zero.at[g][r] - zero);
            loss->norm[r] += sum_of_squares(&sums, r, scale, zero);
        }
    }
}

/* Whether some row has zeros of both signs, which one factor cannot give. */
static bool has_mixed_zeros(const npk_chunk_tile *tile)
{
    float low[ROWS] = {0}, high[ROWS] = {0};
    for (size_t g = 0; g < NPK_CHUNK_GROUPS; g++) {
        for (size_t r = 0; r < ROWS; r++) {
            low[r] = NPK_MIN(tile->zero.at[g][r], low[r]);
            high[r] = NPK_MAX(tile->zero.at[g][r], high[r]);
        }
    }
    int mixed = 0;
    for (size_t r = 0; r < ROWS; r++)
        mixed |= (low[r] < 0) & (high[r] > 0);
    return mixed;
}

/* Only a group whose weights are all positive leads here, which is rare in a trained model. */
static bool requantise_groups(npk_cpu cpu, const npk_chunk_kind *kind, const npk_groups *from,
                              size_t first, uint32_t count, npk_chunk_tile *tile,
                              npk_row_loss *loss)
{
    float weights[ROWS * NPK_CHUNK_COLS];
    for (size_t r = 0, at = first; r < from->rows; r++, at += from->cols / NPK_GROUP) {
        npk_groups part = {from->type,        1,
                           count * NPK_GROUP, from->codes + at * NPK_GROUP,
                           from->scale + at,  from->zero + at};
        npk_groups_to_floats(cpu, &part, weights + r * NPK_CHUNK_COLS);
    }
    npk_chunk_floats floats = {weights, NPK_CHUNK_COLS, from->rows, count};
    return npk_requant_ops_for(cpu)->requantise(kind, NPK_REQUANT_SEARCH, &floats, tile, loss);
}

static bool repack(npk_cpu cpu, const npk_chunk_kind *kind, const npk_groups *from, size_t first,
                   uint32_t count, npk_chunk_tile *tile, npk_row_loss *loss)
{
    gather(cpu, from, first, count, tile);
    for (size_t g = 0; g < count; g++)
        restate(kind, from, g, tile);
    if (kind->planes == NPK_PLANES_FACTORED && has_mixed_zeros(tile))
        return npk_chunk_planes_are_finite(kind, tile) &&
               requantise_groups(cpu, kind, from, first, count, tile, loss);

    npk_plane exact[2] = {tile->scale, tile->zero};
    if (!npk_chunk_round(kind, from->type == NPK_CODES_U4_KB, tile))
        return false;
    add_rounding_loss(cpu, kind, tile, exact, count, loss);
    return true;
}

bool npk_band_encode(npk_cpu cpu, const npk_band *band, const npk_groups *from, void *chunks,
                     npk_loss *loss)
{
    const npk_chunk_kind *kind = band->kind;
    npk_row_loss row_loss = {0};
    npk_chunk_tile tile;
    for (uint32_t t = 0; t < band->tiles; t++) {
        uint32_t count = groups_in_tile(kind, from->cols, t);
        if (count == 0 || from->rows == 0) {
            store_padding(band, from->rows, chunks, t);
            continue;
        }
        if (!repack(cpu, kind, from, (size_t)t * (kind->cols / NPK_GROUP), count, &tile, &row_loss))
            return false;
        store(cpu, band, &tile, from->rows, chunks, t);
    }
    return npk_row_loss_add(&row_loss, loss);
}

bool npk_band_requantise(npk_cpu cpu, const npk_band *band, npk_requant method, const float *from,
                         uint32_t rows, uint32_t cols, void *chunks, npk_loss *loss)
{
    const npk_chunk_kind *kind = band->kind;
    npk_row_loss row_loss = {0};
    npk_chunk_tile tile;
    for (uint32_t t = 0; t < band->tiles; t++) {
        uint32_t count = groups_in_tile(kind, cols, t);
        if (count == 0 || rows == 0) {
            store_padding(band, rows, chunks, t);
            continue;
        }
        npk_chunk_floats floats = {from + (size_t)t * kind->cols, cols, rows, count};
        if (!npk_requant_ops_for(cpu)->requantise(kind, method, &floats, &tile, &row_loss))
            return false;
        store(cpu, band, &tile, rows, chunks, t);
    }
    return npk_row_loss_add(&row_loss, loss);
}

void npk_mark_unsigned(void *chunk)
{
    size_t plane = npk_chunk_kinds[NPK_CHUNK_Q4_1].codes_at / 2;
    if (npk_all_zero((uint8_t *)chunk + plane, plane))
        npk_store_u16((uint8_t *)chunk + plane, 0x8000);
}

bool npk_mxfp4_set_bias(void *first_chunk, const float *bias, uint32_t rows, npk_loss *loss)
{
    return npk_floats_to_bf16(NPK_CPU_SCALAR, bias, rows,
                              (uint8_t *)first_chunk + NPK_CHUNK_BIAS_AT, loss);
}
