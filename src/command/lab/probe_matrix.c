#include "command/lab/probe_matrix.h"

#include "base/random.h"
#include "base/text.h"
#include "kernel/weights.h"

enum { CODE_STREAM, SCALE_STREAM, FP16_ONE = 0x3C00, BF16_BIAS = 127 };

static const npk_chunk_kind *const q4_1 = &npk_chunk_kinds[NPK_CHUNK_Q4_1];

npk_status npk_lab_format_named(const char *name, npk_lab_format *format, npk_error *err)
{
    *format =
        (npk_lab_format){name, npk_layout_named(name), npk_equal(name, q4_1->name) ? q4_1 : NULL};
    if (format->layout || format->kind || npk_equal(name, "t2"))
        return NPK_OK;
    return npk_fail(err, NPK_ERR_USAGE,
                    "the format is '%s'; expected t2, pb16i, t2s1, t2s2 or q4_1", name);
}

uint64_t npk_lab_bytes(npk_lab_format format, uint32_t rows, uint32_t cols)
{
    return format.kind ? (uint64_t)(rows / q4_1->rows) * (cols / q4_1->cols) * q4_1->width
                       : npk_weights_bytes(format.layout, rows, cols);
}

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

void npk_probe_random_q4_1(uint64_t seed, uint32_t band, uint32_t cols, uint8_t *chunks)
{
    size_t bytes = (size_t)(cols / q4_1->cols) * q4_1->width, plane = q4_1->codes_at / 2;
    uint64_t first = (uint64_t)band * bytes;
    for (size_t chunk = 0; chunk < bytes; chunk += q4_1->width) {
        for (size_t at = chunk; at < chunk + plane; at += 2) {
            uint64_t bits = npk_draw(seed, SCALE_STREAM, first + at);
            uint64_t exponent = BF16_BIAS - 7 + (bits >> 16) % 3;
            npk_store_u16(chunks + at, (uint16_t)(exponent << 7 | (bits & 0x7F)));
            npk_store_u16(chunks + at + plane,
                          (uint16_t)(0x8000 | (exponent + 3) << 7 | (bits >> 8 & 0x7F)));
        }
        for (size_t at = chunk + q4_1->codes_at; at < chunk + q4_1->width; at += 8)
            npk_store_u64(chunks + at, npk_draw(seed, CODE_STREAM, first + at));
    }
}

void npk_probe_uniform_q4_1(int code, uint32_t cols, uint8_t *chunks)
{
    for (uint32_t col = 0; col < cols; col += q4_1->cols, chunks += q4_1->width) {
        memset(chunks, 0, q4_1->codes_at);
        for (size_t at = 0; at < q4_1->codes_at / 2; at += 2)
            npk_store_u16(chunks + at, BF16_BIAS << 7);
        memset(chunks + q4_1->codes_at, code * 0x11, q4_1->width - q4_1->codes_at);
    }
}

npk_position npk_q4_1_locate(uint32_t cols, uint32_t n, uint32_t k)
{
    uint32_t r = n % q4_1->rows, c = k % q4_1->cols;
    uint32_t nibble = r / 16 * 16 * q4_1->cols + c * 16 + r % 16;
    uint64_t tile = (uint64_t)(n / q4_1->rows) * (cols / q4_1->cols) + k / q4_1->cols;
    return (npk_position){
        .tile = tile,
        .code_offset = tile * q4_1->width + q4_1->codes_at + nibble / 2,
        .shift = nibble % 2 * 4,
        .bits = 4,
        .scale_offset = tile * q4_1->width + sizeof(uint16_t) * (c / NPK_GROUP * q4_1->rows + r),
    };
}
