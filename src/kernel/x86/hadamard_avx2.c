/* The butterflies of the plain C in the same order, several stages to a pass over memory. */
#include <immintrin.h>

#include "kernel/hadamard.h"

enum { LEAST_BLOCK = 128 };

/* Stages 1, 2 and 4. A product with +1 or -1 is exact, so each FMA rounds like the add or
 * subtract that it stands for. */
static inline __m256 mix_lanes(__m256 v)
{
    v = _mm256_fmadd_ps(v, _mm256_setr_ps(1, -1, 1, -1, 1, -1, 1, -1), _mm256_permute_ps(v, 0xB1));
    v = _mm256_fmadd_ps(v, _mm256_setr_ps(1, 1, -1, -1, 1, 1, -1, -1), _mm256_permute_ps(v, 0x4E));
    return _mm256_fmadd_ps(v, _mm256_setr_ps(1, 1, 1, 1, -1, -1, -1, -1),
                           _mm256_permute2f128_ps(v, v, 1));
}

/* Every stage among `count` vectors. */
static inline __attribute__((always_inline)) void mix_vectors(__m256 *v, size_t count)
{
#pragma GCC unroll 3
    for (size_t half = 1; half < count; half *= 2) {
#pragma GCC unroll 8
        for (size_t i = 0; i < count; i++) {
            if (i & half)
                continue;
            __m256 low = v[i], high = v[i + half];
            v[i] = _mm256_add_ps(low, high);
            v[i + half] = _mm256_sub_ps(low, high);
        }
    }
}

/* Stages 1 to 32. */
static void first_pass(float *x, size_t block, const float *before)
{
    for (size_t at = 0; at < block; at += 64) {
        __m256 v[8];
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; i++) {
            v[i] = _mm256_loadu_ps(x + at + 8 * i);
            if (before)
                v[i] = _mm256_mul_ps(v[i], _mm256_loadu_ps(before + at + 8 * i));
            v[i] = mix_lanes(v[i]);
        }
        mix_vectors(v, 8);
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; i++)
            _mm256_storeu_ps(x + at + 8 * i, v[i]);
    }
}

/* The stages from `half` to below `radix * half`. The last pass scales too. */
static inline __attribute__((always_inline)) void
later_pass(float *x, size_t block, size_t half, size_t radix, const float *after, float norm)
{
    bool last = radix * half == block;
    for (size_t start = 0; start < block; start += radix * half) {
        for (size_t at = start; at < start + half; at += 8) {
            __m256 v[4];
#pragma GCC unroll 4
            for (size_t i = 0; i < radix; i++)
                v[i] = _mm256_loadu_ps(x + at + half * i);
            mix_vectors(v, radix);
#pragma GCC unroll 4
            for (size_t i = 0; i < radix; i++) {
                if (last)
                    v[i] = _mm256_mul_ps(v[i], _mm256_set1_ps(norm));
                if (last && after)
                    v[i] = _mm256_mul_ps(v[i], _mm256_loadu_ps(after + at + half * i));
                _mm256_storeu_ps(x + at + half * i, v[i]);
            }
        }
    }
}

static void hadamard_block(float *x, size_t block, const float *before, const float *after,
                           float norm)
{
    first_pass(x, block, before);
    size_t half = 64;
    for (; 4 * half <= block; half *= 4)
        later_pass(x, block, half, 4, after, norm);
    if (half < block)
        later_pass(x, block, half, 2, after, norm);
}

const npk_hadamard_ops npk_hadamard_ops_avx2 = {LEAST_BLOCK, hadamard_block};
