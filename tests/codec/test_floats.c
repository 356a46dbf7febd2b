#include <float.h>
#include <math.h>

#include "base/bytes.h"
#include "codec/floats.h"
#include "support/test.h"

enum { COUNT = 203 }; /* whole vectors, then a tail */

static void bf16_rounds_to_even_and_reports_the_loss(void **state)
{
    (void)state;
    static const float values[] = {1 + 0x1p-8f, 1 + 0x3p-8f, -0.0f, -2};
    static const uint16_t halves[] = {0x3F80, 0x3F82, 0x8000, 0xC000};
    float from[40];
    uint8_t to[1 + 2 * 40];
    for (size_t i = 0; i < 40; i++)
        from[i] = values[i % 4];
    npk_loss loss = {1, 2};
    assert_true(npk_floats_to_bf16(npk_cpu_native(), from, 40, to + 1, &loss));
    for (size_t i = 0; i < 40; i++)
        assert_int_equal(npk_load_u16(to + 1 + 2 * i), halves[i % 4]);
    assert_true(loss.error == 1 + 20 * 0x1p-16);
    assert_true(loss.norm == 2 + 10 * (6 + 0x8p-8 + 0xAp-16));
}

static void a_value_too_large_for_bf16_is_reported(void **state)
{
    (void)state;
    for (size_t at = 0; at < COUNT; at += 101) {
        float from[COUNT] = {0};
        uint16_t to[COUNT];
        from[at] = 3.38e38f;
        assert_true(npk_floats_to_bf16(npk_cpu_native(), from, COUNT, to, &(npk_loss){0}));
        from[at] = -FLT_MAX;
        assert_false(npk_floats_to_bf16(npk_cpu_native(), from, COUNT, to, &(npk_loss){0}));
    }
}

static void the_first_nonfinite_value_is_found_anywhere(void **state)
{
    (void)state;
    float values[COUNT + 1];
    uint16_t halves[COUNT + 1];
    for (size_t at = 0; at <= COUNT; at++) {
        for (size_t i = 0; i <= COUNT; i++) {
            values[i] = i < at ? -FLT_MAX : i % 2 ? NAN : -INFINITY;
            halves[i] = (uint16_t)(npk_load_u32(&values[i]) >> 16);
        }
        assert_int_equal(npk_floats_first_nonfinite(npk_cpu_native(), values, COUNT), at);
        assert_int_equal(npk_bf16_first_nonfinite(npk_cpu_native(), halves, COUNT), at);
    }
}

static void comparing_neither_overflows_nor_underflows(void **state)
{
    (void)state;
    for (int exponent = -100; exponent <= 100; exponent += 100) {
        float got[COUNT], want[COUNT];
        for (size_t i = 0; i < COUNT; i++) {
            got[i] = ldexpf(5, exponent);
            want[i] = ldexpf(4, exponent);
        }
        npk_loss loss = {0};
        npk_floats_compare(npk_cpu_native(), got, want, COUNT, &loss);
        assert_true(loss.error == ldexp(COUNT, 2 * exponent) && loss.norm == 16 * loss.error);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bf16_rounds_to_even_and_reports_the_loss),
        cmocka_unit_test(a_value_too_large_for_bf16_is_reported),
        cmocka_unit_test(the_first_nonfinite_value_is_found_anywhere),
        cmocka_unit_test(comparing_neither_overflows_nor_underflows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
