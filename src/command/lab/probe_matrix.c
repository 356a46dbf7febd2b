#include "command/lab/probe_matrix.h"

#include "base/random.h"

enum { CODE_STREAM, SCALE_STREAM, FP16_ONE = 0x3C00 };

/* Four lanes from a 16-bit fraction, as its first digits in base 3. */
static uint8_t four_lanes(uint32_t fraction)
{
    uint32_t byte = 0;
    for (unsigned lane = 0; lane < 4; lane++) {
        fraction = (fraction & 0xFFFF) * 3;
        byte |= fraction >> 16 << 2 * lane;
    }
    return (uint8_t)byte;
}

void npk_probe_random_band(uint64_t seed, uint32_t band, uint32_t cols, uint8_t *t2)
{
    uint64_t first = (uint64_t)band * npk_t2_band_bytes(cols);
    for (size_t tile = 0; tile < npk_t2_band_bytes(cols); tile += NPK_T2_TILE_BYTES) {
        size_t at = tile;
        for (; at < tile + NPK_T2_CODE_BYTES; at += 4) {
            uint64_t bits = npk_draw(seed, CODE_STREAM, first + at);
            for (size_t i = 0; i < 4; i++)
                t2[at + i] = four_lanes((uint32_t)(bits >> 16 * i));
        }
        for (; at < tile + NPK_T2_TILE_BYTES; at += 2) {
            uint64_t bits = npk_draw(seed, SCALE_STREAM, first + at);
            npk_store_u16(t2 + at, (uint16_t)((bits & 0x83FF) | (8 + (bits >> 16) % 3) << 10));
        }
    }
}

void npk_probe_uniform_band(int code, uint32_t cols, uint8_t *t2)
{
    memset(t2, (code + 1) * NPK_T2_ZEROS, npk_t2_band_bytes(cols));
    for (uint32_t row = 0; row < NPK_T2_ROWS; row++)
        for (uint32_t group = 0; group < cols / NPK_T2_GROUP; group++)
            npk_t2_set_scale(t2, row, group, FP16_ONE);
}
