/* The bytes of each kind of chunk. The loops are plain enough for a compiler to vectorise. */
#include "codec/chunk_tile.h"

#include "base/checked.h"

enum { HALF_ROWS = NPK_CHUNK_ROWS / 2, TILE_CODES = NPK_CHUNK_ROWS * NPK_CHUNK_COLS };

static size_t groups_of(const npk_chunk_kind *kind)
{
    return kind->cols / NPK_GROUP;
}

static size_t plane_entries(const npk_chunk_kind *kind)
{
    return groups_of(kind) * kind->rows;
}

/* Codes. A kind of 16 rows is laid out as the first half of a split one. */

static bool in_halves(const npk_chunk_kind *kind)
{
    return kind->order == NPK_CHUNK_SPLIT || kind->rows == HALF_ROWS;
}

/* `piece` is the size of half a column. */
static inline void split_columns(const npk_chunk_kind *kind, const uint8_t *restrict columns,
                                 size_t piece, uint8_t *restrict halves)
{
    for (size_t half = 0; half < kind->rows / HALF_ROWS; half++)
        for (size_t c = 0, cols = kind->cols; c < cols; c++, halves += piece)
            memcpy(halves, columns + (2 * c + half) * piece, piece);
}

static inline void join_columns(const npk_chunk_kind *kind, const uint8_t *restrict halves,
                                size_t piece, uint8_t *restrict columns)
{
    if (kind->rows == HALF_ROWS)
        memset(columns, 0, 2 * piece * kind->cols);
    for (size_t half = 0; half < kind->rows / HALF_ROWS; half++)
        for (size_t c = 0, cols = kind->cols; c < cols; c++, halves += piece)
            memcpy(columns + (2 * c + half) * piece, halves, piece);
}

static void store_codes(const npk_chunk_kind *kind, const uint8_t *restrict codes,
                        uint8_t *restrict to)
{
    size_t count = (size_t)kind->cols * NPK_CHUNK_ROWS;
    if (kind->codes == NPK_CODES_S8) {
        if (in_halves(kind))
            split_columns(kind, codes, HALF_ROWS, to);
        else
            memcpy(to, codes, count);
        return;
    }
    uint8_t columns[TILE_CODES / 2];
    uint8_t *nibbles = in_halves(kind) ? columns : to;
    for (size_t i = 0; i < count / 2; i++)
        nibbles[i] = (uint8_t)((codes[2 * i] & 15) | codes[2 * i + 1] << 4);
    if (in_halves(kind))
        split_columns(kind, columns, HALF_ROWS / 2, to);
}

static void load_codes(const npk_chunk_kind *kind, const uint8_t *restrict from,
                       uint8_t *restrict codes)
{
    size_t count = (size_t)kind->cols * NPK_CHUNK_ROWS;
    if (kind->codes == NPK_CODES_S8) {
        if (in_halves(kind))
            join_columns(kind, from, HALF_ROWS, codes);
        else
            memcpy(codes, from, count);
        return;
    }
    uint8_t columns[TILE_CODES / 2] = {0};
    if (in_halves(kind))
        join_columns(kind, from, HALF_ROWS / 2, columns);
    const uint8_t *nibbles = in_halves(kind) ? columns : from;
    uint8_t sign = kind->codes == NPK_CODES_S4 ? 8 : 0;
    for (size_t i = 0; i < count / 2; i++) {
        codes[2 * i] = (uint8_t)(((nibbles[i] & 15) ^ sign) - sign);
        codes[2 * i + 1] = (uint8_t)(((nibbles[i] >> 4) ^ sign) - sign);
    }
}

/* Planes. Each of these moves `count` entries, which are rows of one group. */

static void store_bf16(const float *restrict values, size_t count, uint8_t *restrict to)
{
    for (size_t r = 0; r < count; r++)
        npk_store_u16(to + 2 * r, (uint16_t)(npk_load_u32(&values[r]) >> 16));
}

static void load_bf16(const uint8_t *restrict from, size_t count, float *restrict values)
{
    for (size_t r = 0; r < count; r++)
        values[r] = npk_bf16_to_f32(npk_load_u16(from + 2 * r));
}

static void store_multiples(const float *restrict values, const float *restrict factors,
                            uint8_t *restrict to)
{
    for (size_t r = 0; r < NPK_CHUNK_ROWS; r++) /* 0 / 0 is clamped to 0 */
        to[r] = (uint8_t)npk_clamp(values[r] / factors[r], 0, 255);
}

static void load_multiples(const uint8_t *restrict from, const uint8_t *restrict factors,
                           float *restrict values)
{
    load_bf16(factors, NPK_CHUNK_ROWS, values);
    for (size_t r = 0; r < NPK_CHUNK_ROWS; r++)
        values[r] *= (float)from[r];
}

static void store_planes(const npk_chunk_kind *kind, const npk_chunk_tile *tile, uint8_t *chunk)
{
    size_t rows = kind->rows, entries = plane_entries(kind);
    for (size_t g = 0, i = 0; i < entries; g++, i += rows) {
        const float *scale = tile->scale.at[g], *zero = tile->zero.at[g];
        switch (kind->planes) {
        case NPK_PLANES_SCALE:
            store_bf16(scale, rows, chunk + 2 * i);
            break;
        case NPK_PLANES_SCALE_TWICE:
        case NPK_PLANES_BF16:
            store_bf16(scale, rows, chunk + 2 * i);
            store_bf16(kind->planes == NPK_PLANES_BF16 ? zero : scale, rows,
                       chunk + 2 * (entries + i));
            break;
        case NPK_PLANES_F32:
            memcpy(chunk + 4 * i, scale, 4 * rows);
            memcpy(chunk + 4 * (entries + i), zero, 4 * rows);
            break;
        case NPK_PLANES_FACTORED:
            store_multiples(scale, tile->scale_factor, chunk + i);
            store_multiples(zero, tile->zero_factor, chunk + entries + i);
            break;
        case NPK_PLANES_EXPONENT:
            for (size_t r = 0; r < rows; r++)
                chunk[i + r] = (uint8_t)(npk_load_u32(&(float){2 * scale[r]}) >> 23);
            break;
        }
    }
}

void npk_chunk_load_planes(const npk_chunk_kind *kind, const uint8_t *chunk, npk_chunk_tile *tile)
{
    size_t rows = kind->rows, entries = plane_entries(kind);
    for (size_t g = 0, i = 0; i < entries; g++, i += rows) {
        float *scale = tile->scale.at[g], *zero = tile->zero.at[g];
        for (size_t r = 0; r < NPK_CHUNK_ROWS; r++)
            scale[r] = zero[r] = -0.0f;
        switch (kind->planes) {
        case NPK_PLANES_SCALE:
        case NPK_PLANES_SCALE_TWICE:
            load_bf16(chunk + 2 * i, rows, scale);
            break;
        case NPK_PLANES_BF16:
            load_bf16(chunk + 2 * i, rows, scale);
            load_bf16(chunk + 2 * (entries + i), rows, zero);
            break;
        case NPK_PLANES_F32:
            memcpy(scale, chunk + 4 * i, 4 * rows);
            memcpy(zero, chunk + 4 * (entries + i), 4 * rows);
            break;
        case NPK_PLANES_FACTORED:
            load_multiples(chunk + i, chunk + NPK_CHUNK_FACTORS_AT, scale);
            load_multiples(chunk + entries + i, chunk + NPK_CHUNK_FACTORS_AT + 2 * rows, zero);
            break;
        case NPK_PLANES_EXPONENT:
            for (size_t r = 0; r < rows; r++)
                scale[r] = 0.5f * npk_e8m0_to_f32(chunk[i + r]);
            break;
        }
    }
}

void npk_chunk_load(const npk_chunk_kind *kind, const uint8_t *chunk, npk_chunk_tile *tile)
{
    npk_chunk_load_planes(kind, chunk, tile);
    load_codes(kind, chunk + kind->codes_at, tile->codes[0]);
}

void npk_chunk_store(npk_cpu cpu, const npk_chunk_kind *kind, const npk_chunk_tile *tile,
                     uint8_t *chunk)
{
    if (kind->planes == NPK_PLANES_SCALE_TWICE || kind->planes == NPK_PLANES_EXPONENT)
        memset(chunk, 0, kind->width); /* these have bytes to spare */
    if (kind->planes == NPK_PLANES_FACTORED) {
        store_bf16(tile->scale_factor, kind->rows, chunk + NPK_CHUNK_FACTORS_AT);
        store_bf16(tile->zero_factor, kind->rows, chunk + NPK_CHUNK_FACTORS_AT + 2 * kind->rows);
    }
    store_planes(kind, tile, chunk);
    npk_chunk_ops_for(cpu)->store_codes(kind, (const uint8_t *)tile->codes, chunk + kind->codes_at);
}

/* Copies 16 rows of a tile. */
static void copy_half(const npk_chunk_tile *from, size_t from_row, npk_chunk_tile *to,
                      size_t to_row)
{
    for (size_t c = 0; c < NPK_CHUNK_COLS; c++)
        memcpy(&to->codes[c][to_row], &from->codes[c][from_row], HALF_ROWS);
    for (size_t g = 0; g < NPK_CHUNK_GROUPS; g++) {
        memcpy(&to->scale.at[g][to_row], &from->scale.at[g][from_row], HALF_ROWS * sizeof(float));
        memcpy(&to->zero.at[g][to_row], &from->zero.at[g][from_row], HALF_ROWS * sizeof(float));
    }
}

void npk_band_load(const npk_band *band, const void *chunks, size_t t, uint32_t rows,
                   npk_chunk_tile *tile)
{
    const uint8_t *chunk = (const uint8_t *)chunks + t * band->stride;
    npk_chunk_load(band->kind, chunk, tile);
    if (rows > band->kind->rows) {
        npk_chunk_tile lower;
        npk_chunk_load(band->kind, chunk + band->tiles * band->stride, &lower);
        copy_half(&lower, 0, tile, HALF_ROWS);
    }
}

void npk_band_store(npk_cpu cpu, const npk_band *band, npk_chunk_tile *tile, uint32_t rows,
                    void *chunks, size_t t)
{
    uint8_t *chunk = (uint8_t *)chunks + t * band->stride;
    npk_chunk_store(cpu, band->kind, tile, chunk);
    if (rows > band->kind->rows) {
        copy_half(tile, HALF_ROWS, tile, 0);
        npk_chunk_store(cpu, band->kind, tile, chunk + band->tiles * band->stride);
    }
}

bool npk_chunk_planes_are_finite(const npk_chunk_kind *kind, const npk_chunk_tile *tile)
{
    uint32_t carries = 0; /* out of an exponent of all ones, into the sign */
    for (size_t g = 0; g < groups_of(kind); g++) {
        for (size_t r = 0; r < NPK_CHUNK_ROWS; r++) {
            carries |= (npk_load_u32(&tile->scale.at[g][r]) & 0x7F800000) + 0x00800000;
            carries |= (npk_load_u32(&tile->zero.at[g][r]) & 0x7F800000) + 0x00800000;
        }
    }
    return carries >> 31 == 0;
}

static void round_to_bf16(size_t groups, npk_plane *plane)
{
    for (size_t g = 0; g < groups; g++)
        for (size_t r = 0; r < NPK_CHUNK_ROWS; r++)
            plane->at[g][r] = npk_bf16_to_f32(npk_f32_to_bf16(plane->at[g][r]));
}

bool npk_chunk_round(const npk_chunk_kind *kind, bool refactor, npk_chunk_tile *tile)
{
    if (!npk_chunk_planes_are_finite(kind, tile))
        return false;
    if (kind->planes == NPK_PLANES_FACTORED) {
        npk_chunk_factor(refactor, &tile->scale, tile->scale_factor);
        npk_chunk_factor(refactor, &tile->zero, tile->zero_factor);
        for (size_t r = 0; r < NPK_CHUNK_ROWS; r++) /* M is stored negated, also when it is 0 */
            tile->zero_factor[r] = tile->zero_factor[r] == 0 ? -0.0f : tile->zero_factor[r];
    } else if (kind->planes != NPK_PLANES_F32 && kind->planes != NPK_PLANES_EXPONENT) {
        round_to_bf16(groups_of(kind), &tile->scale);
        round_to_bf16(groups_of(kind), &tile->zero);
    }
    return npk_chunk_planes_are_finite(kind, tile);
}

void npk_double_e2m1(const uint8_t *nibbles, uint8_t *values)
{
    for (size_t i = 0; i < (size_t)NPK_GROUP * NPK_CHUNK_ROWS; i++)
        values[i] = (uint8_t)npk_e2m1_doubled[nibbles[i] & 15];
}

static void transpose_codes(const uint8_t *from, size_t from_stride, uint8_t *to, size_t to_stride)
{
    for (size_t r = 0; r < NPK_GROUP; r++)
        for (size_t c = 0; c < NPK_GROUP; c++)
            to[c * to_stride + r] = from[r * from_stride + c];
}

static void sum_codes(const uint8_t *columns, npk_code_sums *sums)
{
    *sums = (npk_code_sums){0};
    for (size_t c = 0; c < NPK_GROUP; c++, columns += NPK_CHUNK_ROWS) {
        for (size_t r = 0; r < NPK_CHUNK_ROWS; r++) {
            sums->codes[r] += (int8_t)columns[r];
            sums->squares[r] += (int8_t)columns[r] * (int8_t)columns[r];
        }
    }
}

static float group_to_int8(const float *from, float least_scale, uint8_t *codes)
{
    float reach = 0;
    for (size_t c = 0; c < NPK_GROUP; c++)
        reach = NPK_MAX(fabsf(from[c]), reach);
    float scale = NPK_MAX(reach / 127, least_scale);
    for (size_t c = 0; c < NPK_GROUP; c++)
        codes[c] = (uint8_t)(int8_t)npk_nearest(npk_clamp(from[c] / scale, -127, 127));
    return scale;
}

const npk_chunk_ops *npk_chunk_ops_for(npk_cpu cpu)
{
    static const npk_chunk_ops plain = {store_codes, transpose_codes, sum_codes, group_to_int8};
    return NPK_UP_TO_AVX2(cpu, &plain, &npk_chunk_ops_avx2);
}
