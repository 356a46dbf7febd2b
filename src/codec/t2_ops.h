/* The inner loops of the ternary codecs, as one table for each instruction set. */
#ifndef NPK_CODEC_T2_OPS_H
#define NPK_CODEC_T2_OPS_H

#include "codec/image.h"

typedef struct {
    uint64_t (*count_reserved)(const uint8_t *codes, size_t size);
    /* The 32 code bytes of a group to 128 floats, or to 128 bytes of code + 1. */
    void (*group_to_floats)(const uint8_t *codes, uint16_t scale, float *out);
    void (*group_to_bytes)(const uint8_t *codes, uint8_t *out);
} npk_t2_ops;

/* Decodes `groups` groups of a source row into row `row` of a band. */
typedef void (*npk_row_decoder)(const uint8_t *source, uint32_t groups, uint8_t *band,
                                uint32_t row);

/* A scale is significand * 2^(exponent - 25), where a subnormal's exponent counts as 1. */
static inline int16_t npk_scale_exponent(uint16_t scale)
{
    return (int16_t)(scale & 0x7C00 ? scale >> 10 & 31 : 1);
}

/* Most work on one tile. Codes and scales are handled apart, since only scales depend on the
 * rest of their row. Arrays of two are for t2s v1 and v2. */
typedef struct {
    void (*t2_to_t2s[2])(const uint8_t *t2, uint8_t *t2s);
    void (*t2s_to_t2[2])(const uint8_t *t2s, uint8_t *t2);
    void (*t2s_to_int4[2])(const uint8_t *t2s, uint8_t *int4);
    bool (*int4_to_t2s2)(const uint8_t *int4, uint8_t *t2s); /* false if a code is not ternary */

    /* The least and the most npk_scale_exponent in each row of a band of t2 tiles. */
    void (*exponent_range)(const uint8_t *t2, size_t tiles, int16_t *least, int16_t *most);

    /* t2's 64 scales to t2s's 64 multipliers and back: a product with factors[row], which is a
     * power of two. Both add each |multiplier| to sums[row]. The way back may be inexact. */
    void (*to_multipliers)(const uint8_t *scales, const float *factors, uint8_t *multipliers,
                           uint32_t *sums);
    bool (*to_scales)(const uint8_t *multipliers, const float *factors, uint8_t *scales,
                      uint32_t *sums);

    /* NULL in plain C. These write past the cache to an aligned tile, and a series of them ends
     * with `fence`. The first is t2_to_t2s for v2, false at a reserved code; it also prefetches the
     * tile that lies `ahead` bytes after `t2`, if there is one. */
    bool (*stream_t2s2)(const uint8_t *t2, uint8_t *t2s, size_t ahead);
    void (*stream_copy)(uint8_t *to, const uint8_t *from, size_t size);
    void (*fence)(void);
} npk_image_ops;

extern const npk_t2_ops npk_t2_ops_avx2;
extern const npk_image_ops npk_image_ops_avx2;

const npk_image_ops *npk_image_ops_for(npk_cpu cpu);

/* By npk_ternary_id; NULL where plain C serves. */
extern const npk_row_decoder npk_row_decoders_avx2[];

#endif
