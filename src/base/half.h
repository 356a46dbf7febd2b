/* One fp16 or bf16 value at a time. Narrowing rounds to nearest, ties to even. */
#ifndef NPK_BASE_HALF_H
#define NPK_BASE_HALF_H

#include "base/bytes.h"

static inline float npk_bf16_to_f32(uint16_t half)
{
    uint32_t bits = (uint32_t)half << 16;
    return npk_load_f32(&bits);
}

/* For finite values only. */
static inline uint16_t npk_f32_to_bf16(float value)
{
    uint32_t bits = npk_load_u32(&value);
    return (uint16_t)((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

/* fp16:  | sign | exponent 5, bias 15 | fraction 10 | */
static inline float npk_f16_to_f32(uint16_t half)
{
    uint32_t magnitude = half & 0x7FFFu;
    uint32_t bits = (magnitude << 13) + ((127u - 15) << 23);
    if (magnitude < 0x400) {
        float subnormal = (float)magnitude * 0x1p-24f;
        bits = npk_load_u32(&subnormal);
    } else if (magnitude >= 0x7C00) {
        bits |= 0x7F800000;
    }
    bits |= (half & 0x8000u) << 16;
    return npk_load_f32(&bits);
}

static inline uint16_t npk_f32_to_f16(float value)
{
    uint32_t bits = npk_load_u32(&value);
    uint32_t sign = (bits >> 16) & 0x8000;
    uint32_t magnitude = bits & 0x7FFFFFFF;
    if (magnitude >= 0x47800000) /* 2^16 and above */
        return (uint16_t)(sign | (magnitude > 0x7F800000 ? 0x7E00 : 0x7C00));
    if (magnitude < 0x38800000) { /* below 2^-14: adding 0.5 rounds to units of 2^-24 */
        float shifted = npk_load_f32(&magnitude) + 0.5f;
        return (uint16_t)(sign | (npk_load_u32(&shifted) & 0x7FF));
    }
    magnitude += 0xFFF + ((magnitude >> 13) & 1);
    return (uint16_t)(sign | (magnitude - ((127u - 15) << 23)) >> 13);
}

#endif
