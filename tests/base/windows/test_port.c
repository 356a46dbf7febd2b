/* What only Windows has: drives, long and wide names, PowerShell, held files and junctions. */
#include "support/test.h"

#include <locale.h>
#include <math.h>

#include "base/checked.h"
#include "base/files.h"
#include "base/output.h"
#include "base/shell.h"
#include "base/windows/win32.h"

#define AT(name) scratch_path(state, name).text

static void paths_have_drives_and_backslashes(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"C:\\a\\b\\", "C:\\a", "b"}, {"C:\\a", "C:\\", "a"},
        {"C:a", "C:", "a"},           {"C:/", "C:/", ""},
        {"a\\b/c", "a\\b", "c"},      {"\\\\host\\share\\a", "\\\\host\\share\\", "a"},
    };
    npk_error err;
    npk_path path;
    for (size_t i = 0; i < NPK_COUNT(cases); i++) {
        assert_ok(npk_path_parent(&path, cases[i][0], &err));
        assert_string_equal(path.text, cases[i][1]);
        assert_ok(npk_path_name(&path, cases[i][0], &err));
        assert_string_equal(path.text, cases[i][2]);
    }
    assert_false(npk_path_stays_inside("C:a") || npk_path_is_entry_name("a\\b"));
    assert_ok(npk_win32_narrow_path(&path, npk_win32_path("//host/share/a/../b").text, -1, &err));
    assert_string_equal(path.text, "//host/share/b");
}

static void names_may_be_long_and_wide(void **state)
{
    npk_error err;
    npk_path path = scratch_path(state, "\U0001F600"), resolved;
    while (strlen(path.text) < 1500)
        assert_ok(npk_path_join(&path, path.text, "модель 模型 and so on and so forth", &err));
    assert_ok(npk_make_dirs(path.text, &err));
    assert_ok(npk_os_resolve(&resolved, path.text, &err));
    assert_string_equal(strstr(resolved.text, "\U0001F600"), strstr(path.text, "\U0001F600"));

    SetEnvironmentVariableW(L"NPK_TEST", L"模型");
    assert_string_equal(npk_os_env("NPK_TEST"), "模型");
}

static void commands_are_for_powershell(void **state)
{
    (void)state;
    npk_text text = {0};
    assert_string_equal(npk_shell_word("C:\\a/b.gguf").text, "C:\\a/b.gguf");
    assert_string_equal(npk_shell_word("a,b").text, "'a,b'");
    assert_string_equal(npk_shell_word("-it's $\u2019\n").text, "'./-it''s $\u2019\u2019?'");
    npk_shell_add_setting(&text, "A", "1");
    npk_shell_add_below(&text, "a b", "c");
    assert_string_equal(npk_text_get(&text), "$env:A = '1'; 'a b/c'");
    npk_text_free(&text);
}

static void numbers_are_those_of_linux(void **state)
{
    (void)state;
    npk_text text = {0};
    require(setlocale(LC_ALL, "German"));
    npk_text_printf(&text, "%g %g %zu", 1.5, 1e-5, SIZE_MAX);
    double parsed = npk_os_parse_real("1.5", NULL);
    setlocale(LC_ALL, "C");
    assert_string_equal(npk_text_get(&text), "1.5 1e-05 18446744073709551615");
    assert_true(parsed == 1.5);
    npk_text_free(&text);

    /* The product is halfway between two floats, and the term is too small for a double's sum. */
    volatile float factor = 0x1.001p0f;
    assert_true(fmaf(factor, factor, 0x1p-80f) == 0x1.002002p0f);
    assert_true(fmaf(factor, factor, -0x1p-80f) == 0x1.002p0f);
}

static void a_held_file_is_named_and_kept(void **state)
{
    npk_error err;
    npk_output out;
    npk_file *file;
    assert_ok(npk_write_whole(AT("f"), "old", 3, &err));
    HANDLE held =
        CreateFileW(npk_win32_path(AT("f")).text, GENERIC_READ, 0, NULL, OPEN_EXISTING, 0, NULL);
    assert_fails(npk_file_open(AT("f"), &file, &err), NPK_ERR_SYSTEM, "another program");
    assert_ok(npk_output_begin_file(&out, AT("f"), true, 0, &err));
    assert_fails(npk_output_commit_file(&out, &err), NPK_ERR_SYSTEM, "another program");
    npk_output_release(&out);
    CloseHandle(held);
    assert_ok(npk_file_open(AT("f"), &file, &err));
    assert_int_equal(npk_file_size(file), 3);
    npk_file_close(file);
}

static void let_go_soon(void *handle)
{
    npk_os_sleep(0.3);
    CloseHandle(handle);
}

static void a_file_held_for_a_moment_is_waited_for(void **state)
{
    npk_error err;
    assert_ok(npk_write_whole(AT("f"), "", 0, &err));
    npk_thread *scanner =
        npk_thread_start(let_go_soon, CreateFileW(npk_win32_path(AT("f")).text, GENERIC_READ, 0,
                                                  NULL, OPEN_EXISTING, 0, NULL));
    assert_ok(npk_os_rename(AT("f"), AT("g"), &err));
    npk_thread_join(scanner);
}

/* A junction on Windows, and a stand-in under Wine. */
static void a_linked_folder_is_read_and_removed_alone(void **state)
{
    npk_error err;
    assert_ok(npk_os_make_dir(AT("real"), &err));
    assert_ok(npk_write_whole(AT("real/f"), "", 0, &err));
    assert_ok(npk_make_link("real", AT("link"), &err));
    assert_true(npk_dir_has(AT("link"), "f"));
    assert_true(npk_os_is_link(AT("link")) != npk_is_stand_in(AT("link")));
    if (npk_os_is_link(AT("link"))) {
        npk_path target;
        assert_ok(npk_os_read_link(&target, AT("link"), &err));
        assert_true(npk_is_same_file(target.text, AT("real")));
    }
    assert_ok(npk_remove_tree(AT("link"), &err));
    assert_true(npk_dir_has(AT("real"), "f") && !npk_is_stand_in(AT("real")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_have_drives_and_backslashes),
        scratch_test(names_may_be_long_and_wide),
        cmocka_unit_test(commands_are_for_powershell),
        cmocka_unit_test(numbers_are_those_of_linux),
        scratch_test(a_held_file_is_named_and_kept),
        scratch_test(a_file_held_for_a_moment_is_waited_for),
        scratch_test(a_linked_folder_is_read_and_removed_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
