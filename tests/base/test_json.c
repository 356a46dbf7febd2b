#include "support/test.h"

#include <math.h>

#include "base/checked.h"
#include "base/files.h"
#include "base/json.h"
#include "base/json_scan.h"

static void assert_prints(const npk_json *tree, npk_json_style style, const char *expected)
{
    npk_text text = {0};
    npk_json_print(&text, tree, style);
    assert_false(text.failed);
    assert_string_equal(npk_text_get(&text), expected);
    npk_text_free(&text);
}

static npk_json *parsed(const char *text)
{
    npk_error err;
    npk_json *tree;
    assert_ok(npk_json_parse(text, strlen(text), "t.json", &tree, &err));
    return tree;
}

static void assert_reads_as(const char *text, const char *compact)
{
    npk_json *tree = parsed(text);
    assert_prints(tree, NPK_JSON_COMPACT, compact);
    npk_json_free(tree);
}

static void assert_refused(const char *text, const char *words)
{
    npk_error err;
    npk_json *tree;
    assert_fails(npk_json_parse(text, strlen(text), "t.json", &tree, &err), NPK_ERR_INPUT, words);
    assert_null(tree);
}

static void numbers_keep_their_spelling(void **state)
{
    (void)state;
    const char *text = "[1000000000000000019884624838656,-9223372036854775808,1e-06,10000.0,NaN,"
                       "Infinity,-Infinity,9223372036854775808]";
    assert_reads_as(text,
                    "[1000000000000000019884624838656,-9223372036854775808,1e-06,10000.0,null,"
                    "1.7976931348623157e308,-1.7976931348623157e308,9223372036854775808]");
    npk_json *tree = parsed(text);
    assert_true(npk_json_as_real(npk_json_at(tree, 0), 0) == 1e30);
    assert_int_equal(npk_json_as_int(npk_json_at(tree, 0), 7), 7);
    assert_true(npk_json_as_int(npk_json_at(tree, 1), 0) == INT64_MIN);
    assert_int_equal(npk_json_as_int(npk_json_at(tree, 3), 0), 10000);
    assert_true(isnan(npk_json_as_real(npk_json_at(tree, 4), 0)));
    assert_true(npk_json_as_real(npk_json_at(tree, 6), 0) == -INFINITY);
    npk_json_free(tree);
}

static void strings_and_keys(void **state)
{
    (void)state;
    assert_reads_as("{\"a\": 1, \"b\": 2, \"a\": 3}", "{\"a\":3,\"b\":2}");
    assert_reads_as("\"a\\/b\\u00e9\\ud83d\\ude00\\n\"", "\"a/b\xC3\xA9\xF0\x9F\x98\x80\\n\"");
    assert_reads_as("\"a\\u0000b\"", "\"a\\u0000b\"");
    assert_reads_as("\"\\ud83d!\"", "\"\xEF\xBF\xBD!\"");
    assert_refused("{\"a\\u0000b\": 1}", "NUL");
}

static void null_counts_as_absent(void **state)
{
    (void)state;
    npk_json *tree = parsed("{\"a\": null, \"b\": \"7\"}");
    assert_int_equal(npk_json_get_int(tree, "a", 5), 5);
    assert_int_equal(npk_json_get_int(tree, "b", 5), 5);
    assert_int_equal(npk_json_get_int(NULL, "b", 5), 5);
    assert_prints(tree, NPK_JSON_COMPACT, "{\"a\":null,\"b\":\"7\"}");
    npk_json_free(tree);
}

static void errors_give_line_and_column(void **state)
{
    (void)state;
    assert_refused("{\r\n  \"\xC3\xA9\": 1,\r\n}", "t.json: bad JSON at line 3, column 1");
    assert_refused("{\"\xC3\xA9\" 1}", "line 1, column 6: expected ':'");
    assert_refused("{\"a\": [1, 2", "but the text ends");
    assert_refused("{} {}", "expected the end");
    assert_refused("", "expected a value");
    assert_refused("[01]", "column 3");
    assert_refused("[\"\\q\"]", "an escape");
}

static void nesting_and_size_are_bounded(void **state)
{
    (void)state;
    char deep[2 * NPK_JSON_MAX_DEPTH + 3] = "";
    memset(deep, '[', NPK_JSON_MAX_DEPTH + 1);
    memset(deep + NPK_JSON_MAX_DEPTH + 1, ']', NPK_JSON_MAX_DEPTH + 1);
    assert_refused(deep, "levels of nesting");
    deep[sizeof deep - 2] = '\0';
    assert_reads_as(deep + 1, deep + 1);

    npk_text wide = {0};
    for (int i = 0; i < 200000; i++)
        npk_text_add(&wide, i ? ",{}" : "[{}", 3);
    npk_text_add(&wide, "]", 1);
    assert_refused(npk_text_get(&wide), "too many JSON values");
    npk_text_free(&wide);
}

static void files_as_editors_save_them(void **state)
{
#define BYTES(literal) literal, sizeof(literal) - 1
    static const struct {
        const char *name, *bytes;
        size_t size;
    } files[] = {
        {"plain", BYTES("{\"k\": \"\xF0\x9F\x98\x80\"}")},
        {"bom and crlf", BYTES("\xEF\xBB\xBF{\r\n\t\"k\" : \"\xF0\x9F\x98\x80\"\r\n}\r\n\r\n")},
        {"utf-16le", BYTES("\xFF\xFE{\0\"\0k\0\"\0:\0\"\0\x3D\xD8\x00\xDE\"\0}\0")},
        {"utf-16be", BYTES("\xFE\xFF\0{\0\"\0k\0\"\0:\0\"\xD8\x3D\xDE\x00\0\"\0}")},
    };
    for (size_t i = 0; i < NPK_COUNT(files); i++) {
        npk_error err;
        npk_json *tree;
        npk_path path = scratch_path(state, files[i].name);
        assert_ok(npk_write_whole(path.text, files[i].bytes, files[i].size, &err));
        assert_ok(npk_json_load(path.text, NULL, &tree, &err));
        assert_prints(tree, NPK_JSON_COMPACT, "{\"k\":\"\xF0\x9F\x98\x80\"}");
        npk_json_free(tree);
    }
}

static void building_and_printing(void **state)
{
    (void)state;
    npk_json *tree = npk_json_object(), *shape = npk_json_array();
    npk_json_push(shape, npk_json_real(2, 3));
    npk_json_push(shape, npk_json_real(1.0 / 3, 3));
    npk_json_put(tree, "shape", shape);
    npk_json_put(tree, "none", npk_json_object());
    assert_prints(tree, NPK_JSON_INDENTED, "{\n  \"shape\": [2.0, 0.333],\n  \"none\": {}\n}\n");

    npk_text text = {0};
    npk_json_push(shape, NULL); /* as after a failed allocation */
    npk_json_print(&text, tree, NPK_JSON_COMPACT);
    assert_true(text.failed);
    npk_text_free(&text);
    npk_json_free(tree);
}

static void counts_are_whole_and_fit(void **state)
{
    (void)state;
    npk_error err;
    uint64_t value;
    const char *refused[] = {"9223372036854775808", "99999999999999999999", "-1", "1.0", "1e3", ""};
    for (size_t i = 0; i < NPK_COUNT(refused); i++) {
        npk_json_scanner scanner = npk_json_scan(refused[i], strlen(refused[i]), "t");
        assert_fails(npk_json_scan_count(&scanner, &value, &err), NPK_ERR_INPUT, "whole number");
    }
    npk_json_scanner scanner = npk_json_scan(BYTES(" 9223372036854775807"), "t");
    assert_ok(npk_json_scan_count(&scanner, &value, &err));
    assert_true(value == INT64_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_keep_their_spelling),
        cmocka_unit_test(strings_and_keys),
        cmocka_unit_test(null_counts_as_absent),
        cmocka_unit_test(errors_give_line_and_column),
        cmocka_unit_test(nesting_and_size_are_bounded),
        scratch_test(files_as_editors_save_them),
        cmocka_unit_test(building_and_printing),
        cmocka_unit_test(counts_are_whole_and_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
