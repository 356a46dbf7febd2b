/* The two 4-bit layouts of Ryzen AI packs, as groups. In both, w = (code - zero point) * scale,
 * with unsigned nibbles, and a scale serves a block of one or more groups. */
#ifndef NPK_CODEC_RYZEN_H
#define NPK_CODEC_RYZEN_H

#include "base/cpu.h"
#include "codec/groups.h"

/* ONNX: nibble i of `packed`, the low one first, is codes[i]. `count` is whole groups. */
void npk_nibbles_unpack(npk_cpu cpu, const uint8_t *packed, size_t count, uint8_t *codes);

/* .fconst: a column of 8 rows is 4 bytes, with row r in nibble r. Writes 8 rows, `stride` apart,
 * of `cols` codes, which is whole groups. */
void npk_nibbles_transpose(npk_cpu cpu, const uint8_t *packed, size_t cols, uint8_t *codes,
                           size_t stride);

static inline unsigned npk_nibble(const uint8_t *packed, size_t i)
{
    return packed[i / 2] >> (i % 2 * 4) & 15;
}

/* Gives a block's parameters to its `count` groups, from group `first` of `out` on. */
static inline void npk_groups_set_block(const npk_groups *out, size_t first, size_t count,
                                        float scale, unsigned zero_point)
{
    float zero = 0 - (float)zero_point * scale;
    for (size_t i = first; i < first + count; i++) {
        out->scale[i] = scale;
        out->zero[i] = zero;
    }
}

typedef struct {
    void (*nibbles_unpack)(const uint8_t *packed, size_t count, uint8_t *codes);
    void (*nibbles_transpose)(const uint8_t *packed, size_t cols, uint8_t *codes, size_t stride);
} npk_nibble_ops;

extern const npk_nibble_ops npk_nibble_ops_avx2;

#endif
