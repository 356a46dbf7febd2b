#include "support/test.h"

#include <math.h>

#include "base/half.h"

/* The value of a non-negative half with this many fraction bits, from the definition. */
static double value_of(unsigned half, int fraction_bits)
{
    int bias = (1 << (14 - fraction_bits)) - 1, exponent = (int)(half >> fraction_bits);
    unsigned fraction = half & ((1u << fraction_bits) - 1);
    return ldexp(fraction + (exponent ? 1u << fraction_bits : 0),
                 (exponent ? exponent : 1) - bias - fraction_bits);
}

/* Every finite value, and both sides of the tie between it and the next. */
static void check_all(int fraction_bits, float (*widen)(uint16_t), uint16_t (*narrow)(float))
{
    unsigned infinity = 0x7FFFu >> fraction_bits << fraction_bits;
    for (unsigned half = 0; half < infinity; half++) {
        double exact = value_of(half, fraction_bits);
        float tie = (float)((exact + value_of(half + 1, fraction_bits)) / 2);
        assert_true(widen((uint16_t)half) == exact);
        assert_true(widen((uint16_t)(half | 0x8000)) == -exact);
        assert_int_equal(narrow((float)exact), half);
        assert_int_equal(narrow((float)-exact), half | 0x8000);
        assert_int_equal(narrow(nextafterf(tie, 0)), half);
        assert_int_equal(narrow(tie), half + (half & 1));
        assert_int_equal(narrow(nextafterf(tie, INFINITY)), half + 1);
    }
    assert_true(widen((uint16_t)infinity) == INFINITY);
    assert_true(isnan(widen((uint16_t)(infinity + 1))));
}

static void f16_rounds_to_nearest_even(void **state)
{
    (void)state;
    check_all(10, npk_f16_to_f32, npk_f32_to_f16);
    assert_int_equal(npk_f32_to_f16(-1e30f), 0xFC00);
    assert_true(isnan(npk_f16_to_f32(npk_f32_to_f16(NAN))));
}

static void bf16_rounds_to_nearest_even(void **state)
{
    (void)state;
    check_all(7, npk_bf16_to_f32, npk_f32_to_bf16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(f16_rounds_to_nearest_even),
        cmocka_unit_test(bf16_rounds_to_nearest_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
