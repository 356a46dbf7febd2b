#include "base/checked.h"
#include "format/fconst_order.h"
#include "support/test.h"

static npk_status parse(const char *text, npk_arena *arena, npk_list *rows, npk_error *err)
{
    *rows = (npk_list){0};
    return npk_fconst_orders_parse(text, strlen(text), "rows.txt", arena, rows, err);
}

static void reads_a_row_however_it_is_spaced(void **state)
{
    static const char *const texts[] = {
        "\n256 4 3 576 3 1 26112",
        "# mine\r\n256 4 3 576 3 1 26112\r\n\r\n",
        "# mine\r\t256\t4  3 576 3 1 26112# measured\r",
        " \n256\302\2404 3 576 3 1 26112 \n",
    };
    npk_arena arena = {0};
    npk_list rows;
    npk_error err;
    (void)state;
    for (size_t i = 0; i < NPK_COUNT(texts); i++) {
        assert_ok(parse(texts[i], &arena, &rows, &err));
        require(rows.count == 1);
        const npk_fconst_order *row = rows.items[0];
        npk_fconst_line line = npk_fconst_order_line(row);
        assert_string_equal(line.text, "256 4 3 576 3 1 26112");
        assert_string_equal(row->origin, "rows.txt, line 2");
        assert_int_equal(npk_fconst_shift(row), 26112);
    }
    npk_arena_free(&arena);
}

static void refuses_what_is_not_a_row(void **state)
{
    static const char *const cases[][2] = {
        {"256 4 3 576 3 1", "line 1: expected seven"},
        {"\n256 4 3 576 3 1 26112 9", "line 2: expected seven"},
        {"256 4 3 -576 3 1 26112", "expected seven"},
        {"256 4 3 576 3 1 26112x", "expected seven"},
        {"256 4 3 18446744073709552192 3 1 26112", "below 2^32"},
        {"256 4 3 576 3 26112 1", "are rot and tile exchanged?"},
        {"256 4 3 576 3 3 26112", "0 < rot < n_tiles"},
        {"256 4 3 576 3 0 26112", "0 < rot < n_tiles"},
        {"256 4 3 576 3 1 0", "above 0"},
    };
    npk_arena arena = {0};
    npk_list rows;
    npk_error err;
    (void)state;
    for (size_t i = 0; i < NPK_COUNT(cases); i++)
        assert_fails(parse(cases[i][0], &arena, &rows, &err), NPK_ERR_INPUT, cases[i][1]);
    npk_arena_free(&arena);
}

static void two_rows_for_a_key_must_be_one_permutation(void **state)
{
    npk_fconst_order key = {.hidden = 896, .heads = 14, .layers = 24};
    const npk_fconst_order *row;
    npk_arena arena = {0};
    npk_list rows;
    npk_error err;
    (void)state;
    assert_ok(parse("896 14 24 1856 8 1 69632", &arena, &rows, &err));
    assert_ok(npk_fconst_orders_load(NULL, &arena, &rows, &err));
    assert_ok(npk_fconst_order_find(&rows, &key, &row, &err));
    assert_ptr_equal(row, rows.items[0]);

    assert_ok(parse("896 14 24 1920 8 1 69632", &arena, &rows, &err));
    assert_ok(npk_fconst_orders_load(NULL, &arena, &rows, &err));
    assert_fails(npk_fconst_order_find(&rows, &key, &row, &err), NPK_ERR_INPUT, "Qwen2.5-0.5B");
    npk_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_a_row_however_it_is_spaced),
        cmocka_unit_test(refuses_what_is_not_a_row),
        cmocka_unit_test(two_rows_for_a_key_must_be_one_permutation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
