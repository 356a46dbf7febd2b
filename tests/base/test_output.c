/* Atomic outputs and the file calls under them. tests/python/test_faults.py makes those fail. */
#include "support/test.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/output.h"
#include "base/text.h"

#define AT(name) scratch_path(state, name).text

static npk_status output_whole(const char *path, bool force, const void *data, size_t size,
                               npk_error *err)
{
    npk_output out;
    npk_status status = npk_output_begin_file(&out, path, force, size, err);
    if (status == NPK_OK)
        status = npk_file_write(out.file, 0, data, size, err);
    if (status == NPK_OK)
        status = npk_output_commit_file(&out, err);
    npk_output_release(&out);
    return status;
}

static void put(const char *path, const char *content)
{
    npk_error err;
    assert_ok(npk_write_whole(path, content, strlen(content), &err));
}

static void make_dir(const char *path)
{
    require(npk_os_make_dir(path, NULL) == NPK_OK);
}

static void assert_holds(const char *path, const char *content)
{
    npk_error err;
    char *data;
    size_t size;
    assert_ok(npk_read_whole(path, 100, &data, &size, &err));
    assert_string_equal(data, content);
    free(data);
}

static void assert_lists(const char *dir, const char *expected)
{
    npk_error err;
    npk_arena arena = {0};
    npk_list names;
    npk_text text = {0};
    assert_ok(npk_os_list(dir, &arena, &names, &err));
    for (size_t i = 0; i < names.count; i++)
        npk_text_printf(&text, "%s%s", i ? " " : "", (char *)names.items[i]);
    assert_string_equal(npk_text_get(&text), expected);
    npk_text_free(&text);
    npk_arena_free(&arena);
}

/* Windows has neither permission bits nor, for most users, symbolic links. */
static void assert_permissions(const char *path, mode_t expected)
{
    struct stat info;
    require(stat(path, &info) == 0);
    assert_true(npk_os.is_windows || (info.st_mode & 0777) == expected);
}

static npk_status is_weights(void *context, const char *dir, const char *name, npk_owner *owner,
                             npk_error *err)
{
    (void)context, (void)dir, (void)err;
    *owner = npk_starts_with(name, "weights") ? NPK_OURS : NPK_THEIRS;
    return NPK_OK;
}

static npk_status write_dir(const char *path, bool force, const char *content, npk_error *err)
{
    npk_output out;
    npk_path file;
    npk_status status = npk_output_begin_dir(&out, path, force, 0, NULL, err);
    if (status == NPK_OK) {
        require(npk_path_join(&file, out.work.text, "weights", err) == NPK_OK);
        put(file.text, content);
        status = npk_output_commit_dir(&out, (npk_ownership){is_weights, NULL}, err);
    }
    npk_output_release(&out);
    return status;
}

static void a_file_appears_only_when_committed(void **state)
{
    npk_error err;
    npk_output out;
    assert_ok(npk_output_begin_file(&out, AT("f"), false, 3, &err));
    assert_ok(npk_file_write(out.file, 0, "abc", 3, &err));
    assert_int_equal(npk_os_kind(AT("f")), NPK_MISSING);
    npk_output_release(&out);
    assert_lists(AT(""), "");

    assert_ok(output_whole(AT("f"), false, "old", 3, &err));
    assert_fails(output_whole(AT("f"), false, "new", 3, &err), NPK_ERR_USAGE, "--force");
    assert_holds(AT("f"), "old");
    chmod(AT("f"), 0600);
    assert_ok(output_whole(AT("f"), true, "new", 3, &err));
    assert_holds(AT("f"), "new");
    assert_permissions(AT("f"), 0600);
    assert_lists(AT(""), "f");
}

static void what_cannot_work_is_refused_first(void **state)
{
    npk_error err;
    npk_output out;
    put(AT("f"), "x");
    assert_fails(write_dir(AT("f"), true, "", &err), NPK_ERR_USAGE, "not a directory");
    assert_fails(write_dir(AT("f/such"), true, "", &err), NPK_ERR_SYSTEM, "cannot create");
    assert_fails(npk_output_begin_dir(&out, AT("d"), false, UINT64_MAX / 2, NULL, &err),
                 NPK_ERR_SYSTEM, "not enough space");
    npk_output_release(&out);
    assert_lists(AT(""), "f");
}

static void a_users_files_survive_replacement(void **state)
{
    npk_error err;
    make_dir(AT("d"));
    assert_ok(write_dir(AT("d/"), false, "old", &err)); /* an empty one needs no force */
    put(AT("d/weights.stale"), "x");
    make_dir(AT("d/notes"));
    put(AT("d/notes/a.txt"), "mine");
    bool linked;
    assert_ok(npk_os_symlink("nowhere", AT("d/link"), &linked, &err));
    chmod(AT("d/notes"), 0500);
    chmod(AT("d"), 0700);

    assert_fails(write_dir(AT("d"), false, "new", &err), NPK_ERR_USAGE, "--force");
    assert_ok(write_dir(AT("d"), true, "new", &err));
    assert_lists(AT(""), "d");
    assert_lists(AT("d"), linked ? "link notes weights" : "notes weights");
    assert_holds(AT("d/weights"), "new");
    assert_holds(AT("d/notes/a.txt"), "mine");
    assert_int_equal(npk_os_kind(AT("d/link")), linked ? NPK_DANGLING : NPK_MISSING);
    assert_permissions(AT("d"), 0700);
    assert_permissions(AT("d/notes"), 0500);
}

static void a_link_is_replaced_where_it_points(void **state)
{
    npk_error err;
    assert_ok(write_dir(AT("real"), false, "old", &err));
    bool linked;
    assert_ok(npk_os_symlink("real", AT("link"), &linked, &err));
    if (!linked)
        skip();
    assert_ok(write_dir(AT("link"), true, "new", &err));
    assert_true(npk_os_is_link(AT("link")));
    assert_holds(AT("real/weights"), "new");
    assert_ok(npk_remove_tree(AT("link"), &err));
    assert_holds(AT("real/weights"), "new");
}

static void a_second_run_is_kept_out(void **state)
{
    npk_error err;
    npk_output first;
    npk_file *lock;
    assert_ok(npk_output_begin_dir(&first, AT("d"), false, 0, NULL, &err));
    assert_fails(write_dir(AT("d"), true, "second", &err), NPK_ERR_SYSTEM, "another run");
    assert_ok(npk_output_commit_dir(&first, (npk_ownership){is_weights, NULL}, &err));
    npk_output_release(&first);

    assert_ok(npk_output_lock(AT("d"), &lock, &err));
    assert_fails(write_dir(AT("d"), true, "second", &err), NPK_ERR_SYSTEM, "another run");
    npk_file_close(lock);
    assert_lists(AT("d"), "");
}

static void a_killed_run_is_cleared_up(void **state)
{
    npk_error err;
    npk_file *lock;
    /* Killed between the two renames that stand in for an exchange. */
    make_dir(AT(".d.npk-old"));
    put(AT(".d.npk-old/weights"), "old");
    make_dir(AT(".d.npk-new"));
    put(AT(".d.npk-lock"), "");
    assert_fails(write_dir(AT("d"), false, "new", &err), NPK_ERR_USAGE, "--force");
    assert_lists(AT(""), "d");
    assert_holds(AT("d/weights"), "old");

    /* Killed while it wrote something else inside the directory. */
    make_dir(AT("d/.images.npk-new"));
    put(AT("d/.images.npk-lock"), "");
    assert_ok(npk_output_lock(AT("d"), &lock, &err));
    npk_file_close(lock);
    assert_lists(AT("d"), "weights");
    put(AT("d/.config.npk-new"), "half");
    put(AT("d/.config.npk-lock"), "");
    assert_ok(write_dir(AT("d"), true, "new", &err));
    assert_lists(AT("d"), "weights");
}

static void odd_inputs_are_named(void **state)
{
    npk_error err;
    npk_file *file;
    char bytes[6];
    bool linked;
    assert_fails(npk_file_open(host_special_file(AT("pipe")), &file, &err), NPK_ERR_INPUT,
                 "a pipe");
    assert_fails(npk_file_open(AT(""), &file, &err), NPK_ERR_INPUT, "a directory");
    assert_fails(npk_file_open(AT("absent"), &file, &err), NPK_ERR_SYSTEM, "No such file");
    assert_ok(npk_os_symlink("absent", AT("link"), &linked, &err));
    if (linked)
        assert_fails(npk_file_open(AT("link"), &file, &err), NPK_ERR_INPUT, "is gone");

    put(AT("f"), "abcdef");
    assert_ok(npk_file_open(AT("f"), &file, &err));
    require(truncate(AT("f"), 3) == 0);
    assert_fails(npk_file_read(file, 0, bytes, sizeof bytes, &err), NPK_ERR_INPUT, "shrank");
    npk_file_close(file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_file_appears_only_when_committed),
        scratch_test(what_cannot_work_is_refused_first),
        scratch_test(a_users_files_survive_replacement),
        scratch_test(a_link_is_replaced_where_it_points),
        scratch_test(a_second_run_is_kept_out),
        scratch_test(a_killed_run_is_cleared_up),
        scratch_test(odd_inputs_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
