/* What the 4- and 8-bit codecs share below their own headers. */
#ifndef NPK_CODEC_FLOAT_OPS_H
#define NPK_CODEC_FLOAT_OPS_H

#include "base/half.h"
#include "codec/floats.h"

/* The first is the function `name`_avx2 where the CPU allows it, else `name`_c. The second is the
 * number of leading values that `call` dealt with, or 0 where it cannot run. */
#ifdef NPK_X86
#define NPK_C_OR_AVX2(cpu, name)     ((cpu) >= NPK_CPU_AVX2 ? name##_avx2 : name##_c)
#define NPK_TAKEN_BY_AVX2(cpu, call) ((cpu) >= NPK_CPU_AVX2 ? (call) : 0)
#else
#define NPK_C_OR_AVX2(cpu, name)     ((void)(cpu), name##_c)
#define NPK_TAKEN_BY_AVX2(cpu, call) ((void)(cpu), 0 * sizeof(call))
#endif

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

/* Runs of weights with one scale each: w = value * scale, plus zero where there are zeros. */
typedef struct {
    const uint8_t *codes;
    const int8_t *values; /* of the 16 nibbles; NULL if a code is its own value, as an int8 */
    const float *scale;
    const float *zero; /* may be NULL */
    uint32_t run;      /* 16 or 32 */
} npk_runs;

void npk_runs_to_floats(npk_cpu cpu, const npk_runs *runs, size_t count, float *to);

/* Value i adds to lane i % 8, which fixes the order of a sum for every CPU level. */
enum { NPK_LOSS_LANES = 8 };

typedef struct {
    double error[NPK_LOSS_LANES], norm[NPK_LOSS_LANES];
} npk_loss_lanes;

/* Those that return a count take whole vectors only, and say how many values they dealt with. */
size_t npk_widen_avx2(npk_float_type type, const uint8_t *from, size_t count, float *to);
size_t npk_to_bf16_avx2(const float *from, size_t count, uint8_t *to, npk_loss_lanes *sums);
size_t npk_compare_avx2(const float *got, const float *want, size_t count, npk_loss_lanes *sums);
size_t npk_skip_finite_avx2(npk_float_type type, const uint8_t *values, size_t count);
size_t npk_unpack_q4_avx2(const uint8_t *blocks, size_t count, const npk_groups *to);
void npk_runs_to_floats_avx2(const npk_runs *runs, size_t count, float *to);

#endif
