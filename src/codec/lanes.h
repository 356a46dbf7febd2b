/* Lanes: the floats that one instruction works on. Here there is one; x86/ has eight and sixteen
 * under the same names. Code that is written on lanes, with + - * / and these functions, gives
 * the same bits with each. */
#ifndef NPK_CODEC_LANES_H
#define NPK_CODEC_LANES_H

#include <math.h>

#include "codec/float_ops.h"

enum { LANES = 1 };

typedef float lanes;
typedef bool lanes_mask;

static inline lanes lanes_of(float value)
{
    return value;
}

static inline lanes lanes_load(const float *from)
{
    return *from;
}

static inline void lanes_store(float *to, lanes value)
{
    *to = value;
}

/* Whole numbers from -128 to 127. */
static inline void lanes_store_bytes(uint8_t *to, lanes value)
{
    *to = (uint8_t)(int8_t)value;
}

/* a * b + c, rounded once. */
static inline lanes lanes_fused(lanes a, lanes b, lanes c)
{
    return fmaf(a, b, c);
}

/* Both give `b` if either is NaN. */
static inline lanes lanes_min(lanes a, lanes b)
{
    return a < b ? a : b;
}

static inline lanes lanes_max(lanes a, lanes b)
{
    return a > b ? a : b;
}

static inline lanes lanes_abs(lanes value)
{
    return fabsf(value);
}

static inline lanes_mask lanes_less(lanes a, lanes b)
{
    return a < b;
}

static inline lanes lanes_pick(lanes_mask mask, lanes yes, lanes no)
{
    return mask ? yes : no;
}

/* For magnitudes up to 2^22. The sign of a zero result is unspecified. */
static inline lanes lanes_nearest(lanes value)
{
    return npk_nearest(value);
}

static inline lanes lanes_to_bf16(lanes value)
{
    return npk_bf16_to_f32(npk_f32_to_bf16(value));
}

/* The power of two at or below the magnitude; 0 for a subnormal. */
static inline lanes lanes_binade(lanes value)
{
    uint32_t bits = npk_load_u32(&value) & 0x7F800000;
    return npk_load_f32(&bits);
}

/* A sum of squares in each lane, which can neither overflow nor underflow. */
typedef struct {
    double sum;
} squares;

static inline squares squares_add(squares sums, lanes value)
{
    return (squares){sums.sum + (double)value * value};
}

static inline void squares_store(double *to, squares sums)
{
    *to = sums.sum;
}

/* Turns LANES rows of LANES floats into as many columns. Strides are in floats. */
static inline void lanes_transpose(const float *from, size_t from_stride, float *to,
                                   size_t to_stride)
{
    (void)from_stride;
    (void)to_stride;
    *to = *from;
}

#endif
