/* What the 4- and 8-bit codecs share below their own headers. */
#ifndef NPK_CODEC_FLOAT_OPS_H
#define NPK_CODEC_FLOAT_OPS_H

#include "base/half.h"
#include "codec/floats.h"

/* What the 16 nibbles stand for in NPK_CODES_S4, and twice that in NPK_CODES_MXFP4. */
extern const int8_t npk_s4_values[16], npk_e2m1_doubled[16];

/* The scale of an MXFP4 exponent byte: 2^(exponent - 127), and infinity for the reserved 255. */
static inline float npk_e8m0_to_f32(uint8_t exponent)
{
    uint32_t bits = exponent ? (uint32_t)exponent << 23 : 1u << 22;
    return npk_load_f32(&bits);
}

/* Nearest integer, ties to even, for magnitudes up to 2^22. Unlike rintf, it vectorises on SSE2. */
static inline float npk_nearest(float value)
{
    float shifted = value + 0x1.8p23f;
    return shifted - 0x1.8p23f;
}

/* NaN gives `low`. */
static inline float npk_clamp(float value, float low, float high)
{
    value = value > low ? value : low;
    return value < high ? value : high;
}

/* Spans of weights with one scale each: w = value * scale, plus zero where there are zeros. */
typedef struct {
    const uint8_t *codes;
    const int8_t *values; /* of the 16 nibbles; NULL if a code is its own value, as an int8 */
    const float *scale;
    const float *zero; /* may be NULL */
    uint32_t length;   /* 16 or 32 */
} npk_spans;

void npk_spans_to_floats(npk_cpu cpu, const npk_spans *spans, size_t count, float *to);

/* Value i adds to lane i % 8, which fixes the order of a sum for every CPU level. */
enum { NPK_LOSS_LANES = 8 };

typedef struct {
    double error[NPK_LOSS_LANES], norm[NPK_LOSS_LANES];
} npk_loss_lanes;

typedef struct {
    void (*spans_to_floats)(const npk_spans *spans, size_t count, float *to);

    /* NULL in plain C. Each takes whole vectors from the start and returns how many values it dealt
     * with; the caller's loop does the rest. */
    size_t (*widen)(npk_float_type type, const uint8_t *from, size_t count, float *to);
    size_t (*to_bf16)(const float *from, size_t count, uint8_t *to, npk_loss_lanes *sums);
    size_t (*compare)(const float *got, const float *want, size_t count, npk_loss_lanes *sums);
    size_t (*skip_finite)(npk_float_type type, const uint8_t *values, size_t count);

    /* NULL in plain C. GGUF's Q4_0 blocks if the codes of `to` are signed, or else Q4_1. */
    void (*unpack_q4)(const uint8_t *blocks, size_t count, const npk_groups *to);
} npk_float_ops;

const npk_float_ops *npk_float_ops_for(npk_cpu cpu);
extern const npk_float_ops npk_float_ops_avx2;

#endif
