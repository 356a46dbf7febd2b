/* One tile between t2, t2s and pb16i, in plain C.
 *
 * A t2s tile is 2 x 16 blocks of 16 rows by 16 k, 64 bytes each, then multipliers as
 * int16 [2 halves of the rows][2 groups][16 rows]. With nn the row and kk the k in a block:
 *
 *     v1: byte 4 * kk + nn / 4,        lane nn % 4
 *     v2: byte 8 * (kk % 8) + nn / 2,  lane 2 * (kk / 8) + nn % 2
 *
 * pb16i has 16 x 2 blocks of 128 bytes: byte 8 * kk + nn / 2, nibble nn % 2. */
#include <stdlib.h>

#include "base/checked.h"
#include "base/half.h"
#include "codec/t2_ops.h"

enum { BLOCKS = 32, BLOCK_BYTES = 64 };

/* Where t2 has the 16 codes of a block's first row; the other rows follow 64 bytes apart. */
static size_t t2_block(size_t block)
{
    return block / 16 * 16 * NPK_T2_ROW_BYTES + block % 16 * 4;
}

static size_t int4_block(size_t block)
{
    return (block % 16 * 2 + block / 16) * 2 * BLOCK_BYTES;
}

/* Exchanges the fields of *b under `mask` with those of *a that lie `distance` bits higher. */
static void swap_fields(uint32_t *a, uint32_t *b, unsigned distance, uint32_t mask)
{
    uint32_t delta = ((*a >> distance) ^ *b) & mask;
    *a ^= delta << distance;
    *b ^= delta;
}

/* In each byte, lane l of word w becomes lane w of word l. */
static void transpose_lanes(uint32_t words[4])
{
    swap_fields(&words[0], &words[1], 2, 0x33333333);
    swap_fields(&words[2], &words[3], 2, 0x33333333);
    swap_fields(&words[0], &words[2], 4, 0x0F0F0F0F);
    swap_fields(&words[1], &words[3], 4, 0x0F0F0F0F);
}

static void t2_to_v1(const uint8_t *t2, uint8_t *t2s)
{
    for (size_t block = 0; block < BLOCKS; block++, t2s += BLOCK_BYTES) {
        for (size_t quad = 0; quad < 4; quad++) {
            uint32_t words[4];
            for (size_t i = 0; i < 4; i++)
                words[i] = npk_load_u32(t2 + t2_block(block) + (4 * quad + i) * NPK_T2_ROW_BYTES);
            transpose_lanes(words);
            for (size_t kk = 0; kk < 16; kk++)
                t2s[4 * kk + quad] = (uint8_t)(words[kk % 4] >> 8 * (kk / 4));
        }
    }
}

static void v1_to_t2(const uint8_t *t2s, uint8_t *t2)
{
    for (size_t block = 0; block < BLOCKS; block++, t2s += BLOCK_BYTES) {
        for (size_t quad = 0; quad < 4; quad++) {
            uint32_t words[4] = {0};
            for (size_t kk = 0; kk < 16; kk++)
                words[kk % 4] |= (uint32_t)t2s[4 * kk + quad] << 8 * (kk / 4);
            transpose_lanes(words);
            for (size_t i = 0; i < 4; i++)
                npk_store_u32(t2 + t2_block(block) + (4 * quad + i) * NPK_T2_ROW_BYTES, words[i]);
        }
    }
}

/* Once two rows have swapped lanes, nibble kk / 2 of word kk % 2 holds column kk of both. */
static void t2_to_v2(const uint8_t *t2, uint8_t *t2s)
{
    for (size_t block = 0; block < BLOCKS; block++, t2s += BLOCK_BYTES) {
        for (size_t pair = 0; pair < 8; pair++) {
            const uint8_t *rows = t2 + t2_block(block) + 2 * pair * NPK_T2_ROW_BYTES;
            uint32_t words[2] = {npk_load_u32(rows), npk_load_u32(rows + NPK_T2_ROW_BYTES)};
            swap_fields(&words[0], &words[1], 2, 0x33333333);
            for (size_t kk = 0; kk < 8; kk++) {
                uint32_t nibbles = words[kk % 2] >> 4 * (kk / 2);
                t2s[8 * kk + pair] = (uint8_t)((nibbles & 0x0F) | (nibbles >> 12 & 0xF0));
            }
        }
    }
}

static void v2_to_t2(const uint8_t *t2s, uint8_t *t2)
{
    for (size_t block = 0; block < BLOCKS; block++, t2s += BLOCK_BYTES) {
        for (size_t pair = 0; pair < 8; pair++) {
            uint8_t *rows = t2 + t2_block(block) + 2 * pair * NPK_T2_ROW_BYTES;
            uint32_t words[2] = {0};
            for (size_t kk = 0; kk < 8; kk++) {
                uint32_t byte = t2s[8 * kk + pair];
                words[kk % 2] |= ((byte & 0x0F) | (byte & 0xF0) << 12) << 4 * (kk / 2);
            }
            swap_fields(&words[0], &words[1], 2, 0x33333333);
            npk_store_u32(rows, words[0]);
            npk_store_u32(rows + NPK_T2_ROW_BYTES, words[1]);
        }
    }
}

/* Two lanes as two int4. A reserved lane becomes +2. */
static uint8_t widen(unsigned lanes)
{
    return (uint8_t)((((lanes & 3) - 1) & 15) | ((lanes >> 2 & 3) - 1) << 4);
}

static void v1_to_int4(const uint8_t *t2s, uint8_t *int4)
{
    for (size_t block = 0; block < BLOCKS; block++, t2s += BLOCK_BYTES) {
        for (size_t i = 0; i < BLOCK_BYTES; i++) {
            int4[int4_block(block) + 2 * i] = widen(t2s[i]);
            int4[int4_block(block) + 2 * i + 1] = widen(t2s[i] >> 4u);
        }
    }
}

static void v2_to_int4(const uint8_t *t2s, uint8_t *int4)
{
    for (size_t block = 0; block < BLOCKS; block++, t2s += BLOCK_BYTES) {
        for (size_t i = 0; i < BLOCK_BYTES; i++) {
            int4[int4_block(block) + i] = widen(t2s[i]);
            int4[int4_block(block) + BLOCK_BYTES + i] = widen(t2s[i] >> 4u);
        }
    }
}

/* A code that is not ternary becomes the reserved lane. */
static unsigned narrow(unsigned nibble)
{
    unsigned lane = (nibble + 1) & 15;
    return lane < NPK_T2_RESERVED ? lane : NPK_T2_RESERVED;
}

static bool int4_to_v2(const uint8_t *int4, uint8_t *t2s)
{
    unsigned both_bits = 0;
    for (size_t block = 0; block < BLOCKS; block++, t2s += BLOCK_BYTES) {
        for (size_t i = 0; i < BLOCK_BYTES; i++) {
            unsigned low = int4[int4_block(block) + i];
            unsigned high = int4[int4_block(block) + BLOCK_BYTES + i];
            t2s[i] = (uint8_t)(narrow(low) | narrow(low >> 4) << 2 | narrow(high) << 4 |
                               narrow(high >> 4) << 6);
            both_bits |= t2s[i] & t2s[i] >> 1u;
        }
    }
    return !(both_bits & 0x55);
}

static void exponent_range(const uint8_t *t2, size_t tiles, int16_t *least, int16_t *most)
{
    int16_t low[2 * NPK_T2_ROWS], high[2 * NPK_T2_ROWS] = {0};
    for (size_t i = 0; i < 2 * NPK_T2_ROWS; i++)
        low[i] = INT16_MAX;
    for (size_t tile = 0; tile < tiles; tile++, t2 += NPK_T2_TILE_BYTES) {
        for (size_t i = 0; i < 2 * NPK_T2_ROWS; i++) {
            int16_t magnitude = (int16_t)(npk_load_u16(t2 + NPK_T2_CODE_BYTES + 2 * i) & 0x7FFF);
            low[i] = (int16_t)NPK_MIN(low[i], magnitude);
            high[i] = (int16_t)NPK_MAX(high[i], magnitude);
        }
    }
    for (size_t row = 0; row < NPK_T2_ROWS; row++) {
        least[row] = npk_scale_exponent((uint16_t)NPK_MIN(low[2 * row], low[2 * row + 1]));
        most[row] = npk_scale_exponent((uint16_t)NPK_MAX(high[2 * row], high[2 * row + 1]));
    }
}

static size_t multiplier_offset(size_t row, size_t group)
{
    return 2 * ((row / 16 * 2 + group) * 16 + row % 16);
}

static void to_multipliers(const uint8_t *scales, const float *factors, uint8_t *multipliers,
                           uint32_t *sums)
{
    for (size_t i = 0; i < 2 * NPK_T2_ROWS; i++) {
        int multiplier = (int)(npk_f16_to_f32(npk_load_u16(scales + 2 * i)) * factors[i / 2]);
        npk_store_i16(multipliers + multiplier_offset(i / 2, i % 2), (int16_t)multiplier);
        sums[i / 2] += (uint32_t)abs(multiplier);
    }
}

static bool to_scales(const uint8_t *multipliers, const float *factors, uint8_t *scales,
                      uint32_t *sums)
{
    bool exact = true;
    for (size_t i = 0; i < 2 * NPK_T2_ROWS; i++) {
        int multiplier = npk_load_i16(multipliers + multiplier_offset(i / 2, i % 2));
        float d = (float)multiplier * factors[i / 2];
        uint16_t scale = npk_f32_to_f16(d);
        npk_store_u16(scales + 2 * i, scale);
        exact &= npk_f16_to_f32(scale) == d;
        sums[i / 2] += (uint32_t)abs(multiplier);
    }
    return exact;
}

const npk_image_ops *npk_image_ops_for(npk_cpu cpu)
{
    static const npk_image_ops plain = {
        .t2_to_t2s = {t2_to_v1, t2_to_v2},
        .t2s_to_t2 = {v1_to_t2, v2_to_t2},
        .t2s_to_int4 = {v1_to_int4, v2_to_int4},
        .int4_to_t2s2 = int4_to_v2,
        .exponent_range = exponent_range,
        .to_multipliers = to_multipliers,
        .to_scales = to_scales,
    };
    return NPK_UP_TO_AVX2(cpu, &plain, &npk_image_ops_avx2);
}
