/* Strings, paths and notes. */
#include "support/test.h"

#include "base/checked.h"
#include "base/notes.h"
#include "base/text.h"

static void utf8_is_strict(void **state)
{
    (void)state;
    static const char *const invalid[] = {
        "\x80", "\xC0\xAF", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82", "\xC3(",
    };
    for (size_t i = 0; i < NPK_COUNT(invalid); i++)
        assert_int_equal(npk_utf8_length(invalid[i], strlen(invalid[i])), 0);

    static const uint32_t edges[] = {0x7F, 0x80, 0x7FF, 0x800, 0xFFFF, 0x10000, 0x10FFFF};
    npk_text text = {0};
    for (size_t i = 0; i < NPK_COUNT(edges); i++) {
        size_t at = text.length;
        npk_text_add_code_point(&text, edges[i]);
        assert_int_equal(npk_utf8_length(text.data + at, text.length - at), (i + 3) / 2);
    }
    assert_string_equal(text.data, "\x7F\xC2\x80\xDF\xBF\xE0\xA0\x80\xEF\xBF\xBF\xF0\x90\x80\x80"
                                   "\xF4\x8F\xBF\xBF");
    npk_text_free(&text);
}

static void names_are_made_harmless(void **state)
{
    (void)state;
    const char *name = "\033[2J\"\\\n\xFF\xC2\x9B\xC3\xA9";
    npk_text quoted = {0}, escaped = {0};
    npk_text_quote(&quoted, name, strlen(name));
    npk_text_escape(&escaped, name);
    assert_string_equal(quoted.data, "\"\\u001b[2J\\\"\\\\\\n\\ufffd\xC2\x9B\xC3\xA9\"");
    assert_string_equal(escaped.data, "\\x1b[2J\"\\\\x0a\\xff\\xc2\\x9b\xC3\xA9");
    npk_text_free(&quoted);
    npk_text_free(&escaped);
}

static void printing_fits_any_length(void **state)
{
    (void)state;
    npk_arena arena = {0};
    for (int width = 1; width < 600; width++) {
        npk_text text = {0};
        npk_text_printf(&text, "<%*s", width, ">");
        npk_text_printf(&text, "%*s", width, "!");
        assert_int_equal(text.length, 2 * width + 1);
        assert_int_equal(text.data[width], '>');
        assert_string_equal(npk_arena_printf(&arena, "%*s", width, "!"), text.data + width + 1);
        assert_true(npk_ends_with(text.data, "!"));
        npk_text_free(&text);
    }
    npk_arena_free(&arena);
}

static void paths_split(void **state)
{
    (void)state;
    static const char *const rows[][3] = {
        {"a/b/c", "a/b", "c"}, {"a/b//", "a", "b"}, {"a", ".", "a"},
        {"/a", "/", "a"},      {"/", "/", ""},
    };
    npk_error err;
    npk_path path;
    for (size_t i = 0; i < NPK_COUNT(rows); i++) {
        assert_ok(npk_path_parent(&path, rows[i][0], &err));
        assert_string_equal(path.text, rows[i][1]);
        assert_ok(npk_path_name(&path, rows[i][0], &err));
        assert_string_equal(path.text, rows[i][2]);
    }
    assert_ok(npk_path_join(&path, "a/", "b", &err));
    assert_ok(npk_path_join(&path, path.text, "c", &err));
    assert_string_equal(path.text, "a/b/c");
    assert_fails(npk_path_printf(&path, &err, "%5000s", ""), NPK_ERR_SYSTEM, "too long");
}

static void paths_inside_others(void **state)
{
    (void)state;
    static const char *const outside[] = {"",          "/etc",     "..",  "../a",
                                          "a/../../b", "a\\..\\b", "a/.."};
    for (size_t i = 0; i < NPK_COUNT(outside); i++)
        assert_false(npk_path_stays_inside(outside[i]));
    assert_true(npk_path_stays_inside("a/..b/c..d"));
    assert_true(npk_path_contains("/a/b", "/a/b"));
    assert_true(npk_path_contains("/a/b", "/a/b/c"));
    assert_true(npk_path_contains("/", "/a"));
    assert_false(npk_path_contains("/a/b", "/a/bc"));
}

static void refusals_are_listed_together(void **state)
{
    (void)state;
    npk_error err;
    npk_notes notes = {0};
    assert_ok(npk_notes_refuse(&notes, "m.gguf", &err));
    npk_notes_add(&notes, "a\nb", "is %s", "odd");
    assert_fails(npk_notes_refuse(&notes, "m.gguf", &err), NPK_ERR_INPUT,
                 "m.gguf: a\\x0ab: is odd");
    for (int i = 0; i < 999; i++)
        npk_notes_add(&notes, NULL, "reason %d", i);
    assert_fails(npk_notes_refuse(&notes, "m.gguf", &err), NPK_ERR_INPUT, "for 1000 reasons");
    assert_true(npk_ends_with(err.message, " more"));
    npk_notes_free(&notes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(utf8_is_strict),           cmocka_unit_test(names_are_made_harmless),
        cmocka_unit_test(printing_fits_any_length), cmocka_unit_test(paths_split),
        cmocka_unit_test(paths_inside_others),      cmocka_unit_test(refusals_are_listed_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
