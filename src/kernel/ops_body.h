/* The functions of ops.h, in vectors of eight lanes. This is compiled once for each CPU level;
 * the lanes fix the order of every sum, so all levels agree. */
#ifndef NPK_KERNEL_OPS_BODY_H
#define NPK_KERNEL_OPS_BODY_H

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "kernel/ops.h"

enum { LANES = 8 };

typedef float lanes __attribute__((vector_size(32), aligned(4), may_alias));
typedef int32_t int_lanes __attribute__((vector_size(32)));

/* Vectors pass through macros and pointers: by value, their ABI would depend on the level. */
#define AT(pointer)           (*(lanes *)(pointer))
#define SELECT(mask, yes, no) ((lanes)(((int_lanes)(yes) & (mask)) | ((int_lanes)(no) & ~(mask))))
#define SPLAT(value)          ((value) - (lanes){0})
#define UNROLLED              static inline __attribute__((always_inline))

/* Neighbouring lanes of a and b added, as x86's horizontal add arranges them. */
#define PAIR_SUMS(a, b)                                                                            \
    ((lanes){(a)[0], (a)[2], (b)[0], (b)[2], (a)[4], (a)[6], (b)[4], (b)[6]} +                     \
     (lanes){(a)[1], (a)[3], (b)[1], (b)[3], (a)[5], (a)[7], (b)[5], (b)[7]})

/* Adds up the lanes of each of four vectors, and stores the first n of those totals. */
UNROLLED void store_totals(float *out, const lanes *v, size_t n)
{
    lanes low = PAIR_SUMS(v[0], v[1]), high = PAIR_SUMS(v[2], v[3]), h = PAIR_SUMS(low, high);
    lanes totals = h + (lanes){h[4], h[5], h[6], h[7], h[0], h[1], h[2], h[3]};
    memcpy(out, &totals, n * sizeof *out);
}

/* Rows [i, i + m) of a, m at most 2, with rows [j, j + n) of b, n being 1 or 4. */
UNROLLED void dot_tile(npk_rows c, npk_rows a, npk_rows b, size_t i, size_t m, size_t j, size_t n,
                       size_t k)
{
    lanes upper[4] = {0}, lower[4] = {0};
    size_t whole = k - k % LANES;
    for (size_t at = 0; at < whole; at += LANES) {
        for (size_t s = 0; s < n; s++) {
            lanes y = AT(npk_row(b, j + s) + at);
            upper[s] += AT(npk_row(a, i) + at) * y;
            if (m == 2)
                lower[s] += AT(npk_row(a, i + 1) + at) * y;
        }
    }
    store_totals(npk_row(c, i) + j, upper, n);
    if (m == 2)
        store_totals(npk_row(c, i + 1) + j, lower, n);
    for (size_t at = whole; at < k; at++)
        for (size_t r = 0; r < m; r++)
            for (size_t s = 0; s < n; s++)
                npk_row(c, i + r)[j + s] += npk_row(a, i + r)[at] * npk_row(b, j + s)[at];
}

static void dots(npk_rows c, npk_rows a, npk_rows b, size_t m, size_t n, size_t k)
{
    size_t j = 0;
    for (; j + 4 <= n; j += 4) {
        for (size_t i = 0; i + 2 <= m; i += 2)
            dot_tile(c, a, b, i, 2, j, 4, k);
        if (m % 2)
            dot_tile(c, a, b, m - 1, 1, j, 4, k);
    }
    for (; j < n; j++)
        for (size_t i = 0; i < m; i++)
            dot_tile(c, a, b, i, 1, j, 1, k);
}

/* Rows [i, i + m), m at most 2, and `width` vectors of columns from j, at most 4. */
UNROLLED void mix_tile(npk_rows c, npk_rows a, npk_rows b, size_t i, size_t m, size_t j,
                       size_t width, size_t k)
{
    lanes upper[4] = {0}, lower[4] = {0};
    for (size_t at = 0; at < k; at++) {
        for (size_t s = 0; s < width; s++) {
            lanes y = AT(npk_row(b, at) + j + s * LANES);
            upper[s] += npk_row(a, i)[at] * y;
            if (m == 2)
                lower[s] += npk_row(a, i + 1)[at] * y;
        }
    }
    for (size_t s = 0; s < width; s++) {
        AT(npk_row(c, i) + j + s * LANES) = upper[s];
        if (m == 2)
            AT(npk_row(c, i + 1) + j + s * LANES) = lower[s];
    }
}

static void mix(npk_rows c, npk_rows a, npk_rows b, size_t m, size_t n, size_t k)
{
    size_t j = 0;
    for (; j + 4 * LANES <= n; j += 4 * LANES) {
        for (size_t i = 0; i + 2 <= m; i += 2)
            mix_tile(c, a, b, i, 2, j, 4, k);
        if (m % 2)
            mix_tile(c, a, b, m - 1, 1, j, 4, k);
    }
    for (; j + LANES <= n; j += LANES)
        for (size_t i = 0; i < m; i++)
            mix_tile(c, a, b, i, 1, j, 1, k);
    for (; j < n; j++) {
        for (size_t i = 0; i < m; i++) {
            float sum = 0;
            for (size_t at = 0; at < k; at++)
                sum += a.at[i * a.stride + at] * b.at[at * b.stride + j];
            c.at[i * c.stride + j] = sum;
        }
    }
}

static void decay_and_add(float *restrict c, float decay, const float *a, const float *b, size_t m,
                          size_t n)
{
    for (size_t i = 0; i < m; i++)
        for (size_t j = 0; j < n; j++)
            c[i * n + j] = decay * c[i * n + j] + a[i] * b[j];
}

static void add_products(float *restrict y, const float *a, const float *b, size_t n)
{
    for (size_t i = 0; i < n; i++)
        y[i] += a[i] * b[i];
}

static void rms_norm(float *y, const float *x, const float *weights, float epsilon, size_t n)
{
    float squares;
    npk_rows row = {(float *)x, 0};
    dot_tile((npk_rows){&squares, 0}, row, row, 0, 1, 0, 1, n);
    float scale = 1 / sqrtf(squares / (float)n + epsilon);
    for (size_t i = 0; i < n; i++)
        y[i] = weights ? x[i] * scale * weights[i] : x[i] * scale;
}

/* exp(x) = 2^n * exp(r), with n = round(x / ln 2) and Taylor's series for what is left; the error
 * is below 3e-7. x is first held within +-60, so that products of the result stay normal. */
UNROLLED void exponentiate(lanes *v)
{
    const float rounder = 0x1.8p23f, ln2_high = 0x1.62e4p-1f, ln2_low = 0x1.7f7d1cp-20f;
    lanes x = SELECT(*v < -60.0f, SPLAT(-60.0f), *v);
    x = SELECT(x > 60.0f, SPLAT(60.0f), x);
    lanes shifted = x * 0x1.715476p0f + rounder, n = shifted - rounder;
    lanes r = x - n * ln2_high - n * ln2_low, square = r * r;
    lanes tail = (1.0f / 24 + r * (1.0f / 120)) + square * (1.0f / 720);
    lanes series = (1.0f + r) + square * ((0.5f + r * (1.0f / 6)) + square * tail);
    *v = series * (lanes)((((int_lanes)shifted + 127) & 0xFF) << 23);
}

static float exponentials(float *x, float scale, size_t n)
{
    size_t whole = n - n % LANES;
    lanes last = SPLAT(x[0]), sums = {0};
    memcpy(&last, x + whole, (n - whole) * sizeof *x);
    lanes peaks = last;
    for (size_t i = 0; i < whole; i += LANES)
        peaks = SELECT(AT(x + i) > peaks, AT(x + i), peaks);
    float peak = peaks[0];
    for (int i = 1; i < LANES; i++)
        peak = NPK_MAX(peak, peaks[i]);

    for (size_t i = 0; i < whole; i += LANES) {
        lanes v = (AT(x + i) - peak) * scale;
        exponentiate(&v);
        sums += AT(x + i) = v;
    }
    float sum;
    store_totals(&sum, (lanes[4]){sums}, 1);
    last = (last - peak) * scale;
    exponentiate(&last);
    for (size_t i = whole; i < n; i++)
        sum += x[i] = last[i - whole];
    return sum;
}

UNROLLED void gate_lanes(lanes *y, const lanes *x, const lanes *gate, bool silu)
{
    lanes e = -*gate, v = *x;
    exponentiate(&e);
    if (silu)
        v *= *gate;
    *y = v / (1.0f + e);
}

UNROLLED void gate_all(float *y, const float *x, const float *gate, size_t n, bool silu)
{
    size_t whole = n - n % LANES, rest = (n - whole) * sizeof *y;
    for (size_t i = 0; i < whole; i += LANES)
        gate_lanes(&AT(y + i), &AT(x + i), &AT(gate + i), silu);
    if (!rest)
        return;
    lanes last = {0}, last_gate = {0};
    memcpy(&last, x + whole, rest);
    memcpy(&last_gate, gate + whole, rest);
    gate_lanes(&last, &last, &last_gate, silu);
    memcpy(y + whole, &last, rest);
}

static void sigmoid_gate(float *y, const float *x, const float *gate, size_t n)
{
    gate_all(y, x, gate, n, false);
}

static void silu_gate(float *y, const float *x, const float *gate, size_t n)
{
    gate_all(y, x, gate, n, true);
}

#define NPK_OPS_TABLE                                                                              \
    {                                                                                              \
        dots, mix, decay_and_add, add_products, rms_norm, exponentials, sigmoid_gate, silu_gate    \
    }

#endif
