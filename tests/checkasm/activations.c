#include <float.h>
#include <math.h>

#include "checkasm/checkasm.h"
#include "kernel/hadamard.h"
#include "kernel/quantise.h"

CHECKASM(hadamard)
{
    static const float magnitudes[] = {8, 1e30f, 1e-42f, 0};
    for (size_t block = 1; block <= 8192; block *= 2) {
        for (size_t variant = 0; variant < 4 * NPK_COUNT(magnitudes); variant++) {
            checkasm_case(c, "block %zu, variant %zu", block, variant);
            size_t count = block * (1 + checkasm_draw(c) % 3);
            float *want = checkasm_floats(c, count, magnitudes[variant / 4]);
            float *got = checkasm_copy(c, want, count * sizeof *got);
            float *signs = variant & 1 ? checkasm_floats(c, count, 1) : NULL;
            for (size_t i = 0; signs && i < count; i++)
                signs[i] = copysignf(1, signs[i]);
            (variant & 2 ? npk_rotate : npk_unrotate)(NPK_CPU_SCALAR, want, signs, count, block);
            (variant & 2 ? npk_rotate : npk_unrotate)(c->cpu, got, signs, count, block);
            checkasm_same(c, want, got, count * sizeof *got);
        }
    }
}

static void compare_quantisers(checkasm *c, const float *x, size_t count)
{
    int8_t *want = checkasm_output(c, count), *got = checkasm_output(c, count);
    float want_scale = npk_quantise_activations(NPK_CPU_SCALAR, x, count, want);
    float got_scale = npk_quantise_activations(c->cpu, x, count, got);
    checkasm_same(c, &want_scale, &got_scale, sizeof got_scale);
    checkasm_same(c, want, got, count);
}

CHECKASM(quantise)
{
    static const float magnitudes[] = {8, FLT_MAX, 1e-37f, 1e-44f, 0};
    static const float intruders[] = {0, NAN, INFINITY, -INFINITY};
    for (size_t count = 1; count < 200; count += 1 + count / 16) {
        for (size_t i = 0; i < NPK_COUNT(magnitudes) * NPK_COUNT(intruders); i++) {
            float magnitude = magnitudes[i / NPK_COUNT(intruders)];
            float intruder = intruders[i % NPK_COUNT(intruders)];
            checkasm_case(c, "%zu values to %g, and a %g", count, magnitude, intruder);
            float *x = checkasm_floats(c, count, magnitude);
            x[checkasm_draw(c) % count] = intruder;
            compare_quantisers(c, x, count);
        }
    }

    checkasm_case(c, "every tie and its neighbours, at scale 1");
    float *x = checkasm_floats(c, 768, 1), *next = x;
    *next++ = 127;
    for (int whole = -127; whole < 127; whole++) {
        float tie = (float)whole + 0.5f;
        *next++ = nextafterf(tie, -INFINITY);
        *next++ = tie;
        *next++ = nextafterf(tie, INFINITY);
    }
    compare_quantisers(c, x, 768);
}
