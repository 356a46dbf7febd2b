/* Converts bands between t2 and the images. A pb16i tile is converted from or to a t2s v2 tile, so
 * that the handling of scales is written once. */
#include "codec/image.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/half.h"
#include "codec/t2_ops.h"

enum {
    TILE_SCALES = 2 * NPK_T2_ROWS,
    HALF_BYTES = 32, /* the multipliers of 16 rows */
    NOT_FINITE = 31, /* as an exponent field */
    RULE_A_SPAN = 4  /* 2047 * 2^4 is the most that int16 holds */
};

/* Rule B: the largest e_ref that keeps every scale of the row whole. */
static bool rule_b(const uint8_t *t2, uint32_t cols, uint32_t row, int16_t *e_ref)
{
    uint64_t bits = 0; /* all magnitudes, in units of 2^-24, laid over each other */
    for (uint32_t group = 0; group < 2 * npk_t2_tiles(cols); group++) {
        uint16_t scale = npk_t2_scale(t2, row, group);
        uint64_t significand = (scale & 0x3FFu) | (scale & 0x7C00 ? 0x400u : 0);
        bits |= significand << (npk_scale_exponent(scale) - 1);
    }
    int lowest = __builtin_ctzll(bits); /* not 0, or rule A would have held */
    *e_ref = (int16_t)(lowest - 24);
    return bits >> lowest <= INT16_MAX;
}

static uint32_t exponents(const npk_image_ops *ops, const uint8_t *t2, uint32_t cols,
                          int16_t e_ref[NPK_T2_ROWS])
{
    int16_t least[NPK_T2_ROWS], most[NPK_T2_ROWS];
    ops->exponent_range(t2, npk_t2_tiles(cols), least, most);
    int beyond_rule_a = 0;
    for (size_t row = 0; row < NPK_T2_ROWS; row++) {
        e_ref[row] = (int16_t)(least[row] - 25); /* rule A */
        beyond_rule_a |= (most[row] == NOT_FINITE) | (most[row] - least[row] > RULE_A_SPAN);
    }
    uint32_t unfit = 0;
    for (uint32_t row = 0; beyond_rule_a && row < NPK_T2_ROWS; row++)
        if (most[row] == NOT_FINITE ||
            (most[row] - least[row] > RULE_A_SPAN && !rule_b(t2, cols, row, &e_ref[row])))
            unfit |= 1u << row;
    return unfit;
}

uint32_t npk_image_exponents(const uint8_t *t2, uint32_t cols, int16_t e_ref[NPK_T2_ROWS])
{
    return exponents(npk_image_ops_for(NPK_CPU_SCALAR), t2, cols, e_ref);
}

static npk_status refuse_range(const uint8_t *t2, uint32_t cols, uint32_t row, uint32_t label,
                               npk_error *err)
{
    NPK_TRY(npk_t2_check_scales(t2, row, 1, cols, label, err));
    uint16_t least = 0x7FFF, most = 0;
    for (uint32_t group = 0; group < cols / NPK_T2_GROUP; group++) {
        uint16_t magnitude = npk_t2_scale(t2, row, group) & 0x7FFF;
        least = magnitude && magnitude < least ? magnitude : least;
        most = magnitude > most ? magnitude : most;
    }
    return npk_refuse(err,
                      "row %u has scales from %g to %g, too wide a range for int16 multipliers "
                      "under one exponent; no image holds it exactly, so keep it as t2",
                      label, npk_f16_to_f32(least), npk_f16_to_f32(most));
}

static float power_of_two(int exponent)
{
    uint32_t bits = (uint32_t)(exponent + 127) << 23;
    return npk_load_f32(&bits);
}

/* For any e_ref in a file. Beyond these limits no multiplier but 0 gives an fp16 either way. */
static float unit_of(int e_ref)
{
    return power_of_two(NPK_MAX(-64, NPK_MIN(e_ref, 64)));
}

static void note_mode(const uint32_t sums[NPK_T2_ROWS], bool *mode_1)
{
    int needed = 0;
    for (size_t row = 0; row < NPK_T2_ROWS; row++)
        needed |= sums[row] >= NPK_MODE_1_SUM;
    if (needed)
        *mode_1 = true;
}

/* The t2s order in which a layout's tiles are worked on. */
static npk_layout_id order_of(const npk_layout *layout)
{
    return layout->id == NPK_T2S1 ? NPK_T2S1 : NPK_T2S2;
}

/* pb16i has a multiplier for every 32 k, so each of a group's stands four times. */
static void widen_tile(const npk_image_ops *ops, npk_layout_id order, const uint8_t *t2s,
                       uint8_t *pb16i)
{
    ops->t2s_to_int4[order](t2s, pb16i);
    for (size_t i = 0; i < 16; i++)
        memcpy(pb16i + NPK_PB16I_CODE_BYTES + i * HALF_BYTES,
               t2s + NPK_T2_CODE_BYTES + i / 4 * HALF_BYTES, HALF_BYTES);
}

static bool narrow_tile(const npk_image_ops *ops, const uint8_t *pb16i, uint8_t *t2s)
{
    bool ternary = ops->int4_to_t2s2(pb16i, t2s);
    for (size_t i = 0; i < 4; i++) {
        const uint8_t *four = pb16i + NPK_PB16I_CODE_BYTES + 4 * i * HALF_BYTES;
        memcpy(t2s + NPK_T2_CODE_BYTES + i * HALF_BYTES, four, HALF_BYTES);
        ternary &= memcmp(four, four + HALF_BYTES, 3 * HALF_BYTES) == 0;
    }
    return ternary;
}

static npk_position locate_in_tile(const npk_image_band *band, uint32_t row, uint32_t col)
{
    return npk_image_locate(band->layout, NPK_IMAGE_ROWS, NPK_T2_COLS, row, col);
}

static int multiplier_at(const npk_image_band *band, uint32_t row, uint32_t col)
{
    const uint8_t *tile = band->tiles + col / NPK_T2_COLS * band->stride;
    return npk_load_i16(tile + locate_in_tile(band, row, col % NPK_T2_COLS).scale_offset);
}

/* Finds the first weight of a tile that is not ternary. */
static npk_status refuse_codes(const npk_image_band *band, uint32_t k_tile, npk_error *err)
{
    for (uint32_t i = 0; i < NPK_T2_ROWS * NPK_T2_COLS; i++) {
        uint32_t row = i / NPK_T2_COLS, col = k_tile * NPK_T2_COLS + i % NPK_T2_COLS;
        npk_position at = locate_in_tile(band, row, i % NPK_T2_COLS);
        int field = band->tiles[k_tile * band->stride + at.code_offset] >> at.shift;
        int code = at.bits == 2 ? (field & 3) - 1 : ((field & 15) ^ 8) - 8;
        if (at.bits == 2 && code > 1)
            return npk_refuse(err,
                              "row %u, column %u holds the reserved code; expected -1, 0 or +1",
                              band->first_row + row, col);
        if (abs(code) > 1)
            return npk_refuse(err,
                              "row %u, column %u holds the code %d; expected -1, 0 or +1. A 4-bit "
                              "image can only stay pb16i",
                              band->first_row + row, col, code);
        int own = multiplier_at(band, row, col);
        int first = multiplier_at(band, row, col - col % NPK_T2_GROUP);
        if (own != first)
            return npk_refuse(err,
                              "row %u, group %u has the multipliers %d and %d; expected one for "
                              "all 128 weights. Such an image can only stay pb16i",
                              band->first_row + row, col / NPK_T2_GROUP, first, own);
    }
    return npk_refuse(err, "rows from %u on are not ternary", band->first_row);
}

static npk_status refuse_scales(const npk_image_band *band, uint32_t k_tile, npk_error *err)
{
    for (uint32_t i = 0; i < TILE_SCALES; i++) {
        uint32_t row = i / 2, group = 2 * k_tile + i % 2;
        int multiplier = multiplier_at(band, row, group * NPK_T2_GROUP);
        int e_ref = npk_load_i16(band->e_ref + 2 * (size_t)row);
        float d = (float)multiplier * unit_of(e_ref);
        if (npk_f16_to_f32(npk_f32_to_f16(d)) != d)
            return npk_refuse(err,
                              "row %u, group %u has the scale %d * 2^%d, which is not exactly an "
                              "fp16; check that the .ref file is this image's",
                              band->first_row + row, group, multiplier, e_ref);
    }
    return npk_refuse(err, "rows from %u on have scales that are no fp16", band->first_row);
}

/* Points *tile at a checked t2s tile in order_of(layout): the band's own, or `spare`. */
static npk_status fetch_tile(npk_cpu cpu, const npk_image_band *band, uint32_t k_tile,
                             uint8_t *spare, const uint8_t **tile, npk_error *err)
{
    const uint8_t *stored = band->tiles + k_tile * band->stride;
    bool wide = band->layout->id == NPK_PB16I;
    *tile = wide ? spare : stored;
    if (wide ? narrow_tile(npk_image_ops_for(cpu), stored, spare)
             : !npk_t2_count_reserved(cpu, stored, 1))
        return NPK_OK;
    return refuse_codes(band, k_tile, err);
}

/* False if there is a reserved code. */
static bool encode_tiles(npk_cpu cpu, const uint8_t *t2, const npk_image_band *to,
                         const float *factors, uint32_t *sums, bool uncached)
{
    const npk_image_ops *ops = npk_image_ops_for(cpu);
    npk_layout_id order = order_of(to->layout);
    bool wide = to->layout->id == NPK_PB16I, sound = true;
    _Alignas(64) uint8_t narrow[NPK_T2_TILE_BYTES], staged[NPK_PB16I_TILE_BYTES];
    for (size_t k_tile = 0; k_tile < to->cols / NPK_T2_COLS; k_tile++, t2 += NPK_T2_TILE_BYTES) {
        uint8_t *tile = to->tiles + k_tile * to->stride;
        uint8_t *t2s = wide || uncached ? narrow : tile;
        ops->to_multipliers(t2 + NPK_T2_CODE_BYTES, factors, t2s + NPK_T2_CODE_BYTES, sums);
        if (uncached && to->layout->id == NPK_T2S2) {
            sound &= ops->stream_t2s2(t2, tile, npk_t2_band_bytes(to->cols));
            ops->stream_copy(tile + NPK_T2_CODE_BYTES, t2s + NPK_T2_CODE_BYTES, 2 * TILE_SCALES);
            continue;
        }
        sound &= !npk_t2_count_reserved(cpu, t2, 1);
        ops->t2_to_t2s[order](t2, t2s);
        if (wide)
            widen_tile(ops, order, t2s, uncached ? staged : tile);
        if (uncached)
            ops->stream_copy(tile, wide ? staged : narrow, to->layout->tile_bytes);
    }
    return sound;
}

static npk_status encode_band(npk_cpu cpu, const uint8_t *t2, const npk_image_band *to,
                              bool uncached, bool *mode_1, npk_error *err)
{
    int16_t e_ref[NPK_T2_ROWS];
    uint32_t unfit = exponents(npk_image_ops_for(cpu), t2, to->cols, e_ref);
    if (unfit) {
        uint32_t row = (uint32_t)__builtin_ctz(unfit);
        return refuse_range(t2, to->cols, row, to->first_row + row, err);
    }
    memcpy(to->e_ref, e_ref, sizeof e_ref);
    float factors[NPK_T2_ROWS];
    for (size_t row = 0; row < NPK_T2_ROWS; row++)
        factors[row] = power_of_two(-e_ref[row]);

    uint32_t sums[NPK_T2_ROWS] = {0};
    bool sound = encode_tiles(cpu, t2, to, factors, sums, uncached);
    note_mode(sums, mode_1);
    return sound ? NPK_OK
                 : npk_t2_check_codes(cpu, t2, 0, NPK_T2_ROWS, to->cols, to->first_row, err);
}

npk_status npk_image_encode_band(npk_cpu cpu, const uint8_t *t2, const npk_image_band *to,
                                 bool *mode_1, npk_error *err)
{
    return encode_band(cpu, t2, to, false, mode_1, err);
}

npk_status npk_image_decode_band(npk_cpu cpu, const npk_image_band *from, uint8_t *t2, bool *mode_1,
                                 npk_error *err)
{
    const npk_image_ops *ops = npk_image_ops_for(cpu);
    float factors[NPK_T2_ROWS];
    for (size_t row = 0; row < NPK_T2_ROWS; row++)
        factors[row] = unit_of(npk_load_i16(from->e_ref + 2 * row));
    uint32_t sums[NPK_T2_ROWS] = {0};
    _Alignas(64) uint8_t spare[NPK_T2_TILE_BYTES];
    for (uint32_t k_tile = 0; k_tile < from->cols / NPK_T2_COLS; k_tile++) {
        const uint8_t *t2s;
        uint8_t *tile = t2 + (size_t)k_tile * NPK_T2_TILE_BYTES;
        NPK_TRY(fetch_tile(cpu, from, k_tile, spare, &t2s, err));
        ops->t2s_to_t2[order_of(from->layout)](t2s, tile);
        if (!ops->to_scales(t2s + NPK_T2_CODE_BYTES, factors, tile + NPK_T2_CODE_BYTES, sums))
            return refuse_scales(from, k_tile, err);
    }
    note_mode(sums, mode_1);
    return NPK_OK;
}

static void add_multipliers(const uint8_t *multipliers, uint32_t sums[NPK_T2_ROWS])
{
    for (size_t part = 0; part < 4; part++, multipliers += HALF_BYTES)
        for (size_t nn = 0; nn < 16; nn++)
            sums[part / 2 * 16 + nn] += (uint32_t)abs(npk_load_i16(multipliers + 2 * nn));
}

npk_status npk_image_recode_band(npk_cpu cpu, const npk_image_band *from, const npk_image_band *to,
                                 bool *mode_1, npk_error *err)
{
    const npk_image_ops *ops = npk_image_ops_for(cpu);
    npk_layout_id order = order_of(from->layout);
    uint32_t sums[NPK_T2_ROWS] = {0};
    _Alignas(64) uint8_t spare[NPK_T2_TILE_BYTES], plain[NPK_T2_CODE_BYTES];
    memmove(to->e_ref, from->e_ref, NPK_T2_ROWS * sizeof(int16_t));
    for (uint32_t k_tile = 0; k_tile < from->cols / NPK_T2_COLS; k_tile++) {
        const uint8_t *t2s;
        uint8_t *tile = to->tiles + k_tile * to->stride;
        if (from->layout->id == NPK_PB16I && to->layout->id == NPK_PB16I) { /* any 4-bit codes */
            memcpy(tile, from->tiles + k_tile * from->stride, NPK_PB16I_TILE_BYTES);
            continue;
        }
        NPK_TRY(fetch_tile(cpu, from, k_tile, spare, &t2s, err));
        add_multipliers(t2s + NPK_T2_CODE_BYTES, sums);
        if (to->layout->id == NPK_PB16I) {
            widen_tile(ops, order, t2s, tile);
            continue;
        }
        memcpy(tile, t2s, NPK_T2_TILE_BYTES);
        if (to->layout->id != order) {
            ops->t2s_to_t2[order](t2s, plain);
            ops->t2_to_t2s[to->layout->id](plain, tile);
        }
    }
    note_mode(sums, mode_1);
    return NPK_OK;
}

npk_status npk_image_encode_core(npk_cpu cpu, const npk_layout *layout, const uint8_t *t2,
                                 uint32_t rows, uint32_t cols, uint32_t core, uint8_t *image,
                                 uint8_t *ref, bool *mode_1, npk_error *err)
{
    const npk_image_ops *ops = npk_image_ops_for(cpu);
    bool uncached = ops->fence && (uintptr_t)image % 32 == 0;
    uint32_t count = rows / NPK_IMAGE_ROWS;
    npk_status status = NPK_OK;
    for (uint32_t band = core * count; status == NPK_OK && band < (core + 1) * count; band++) {
        npk_image_band to = npk_image_band_of(layout, image, ref, rows, cols, band);
        status = encode_band(cpu, t2 + band * npk_t2_band_bytes(cols), &to, uncached, mode_1, err);
    }
    if (uncached)
        ops->fence();
    return status;
}

npk_status npk_image_encode(npk_cpu cpu, const npk_layout *layout, const uint8_t *t2, uint32_t rows,
                            uint32_t cols, uint8_t *image, uint8_t *ref, npk_error *err)
{
    bool mode_1 = false;
    NPK_TRY(npk_image_check_shape(rows, cols, err));
    for (uint32_t core = 0; core < NPK_IMAGE_CORES; core++)
        NPK_TRY(npk_image_encode_core(cpu, layout, t2, rows, cols, core, image, ref, &mode_1, err));
    ref[npk_image_ref_bytes(rows) - 1] = mode_1;
    return NPK_OK;
}
