/* The public calls, as a program that links the library uses them. */
#include "support/test.h"

#include "base/files.h"
#include "command/lab/sample.h"
#include "npupack/npupack.h"

static npk_path make_sample(void **state)
{
    npk_path path = scratch_path(state, "sample.gguf");
    npk_error err;
    npk_job job;
    npk_json *report;
    assert_ok(npk_job_init(&job, NULL, &err));
    assert_ok(npk_sample(&job, &(npk_sample_request){.architecture = "qwen3", .layers = 1},
                         path.text, &report, &err));
    npk_json_free(report);
    npk_job_free(&job);
    return path;
}

static void assert_reports(char *report, const char *words)
{
    require(report);
    if (!strstr(report, words))
        fail_msg("'%s' is not in: %s", words, report);
    npk_report_free(report);
}

static void a_model_goes_through_every_call(void **state)
{
    npk_path source = make_sample(state), dir = scratch_path(state, "model");
    npk_error err;
    char *report;
    assert_ok(npk_import(source.text, dir.text, NULL, &report, &err));
    assert_reports(report, "\"encoding\": \"t2\"");
    assert_ok(npk_stream(dir.text, NULL, NULL, NULL, &err));
    assert_ok(npk_describe(dir.text, NULL, &report, &err));
    assert_reports(report, "\"payload_tensors\"");
    assert_ok(npk_verify(dir.text, source.text, NULL, &report, &err));
    assert_reports(report, "\"layout\": \"t2s2\"");

    assert_ok(npk_os_remove(scratch_path(state, "model/tokenizer.json").text, &err));
    assert_fails(npk_verify(dir.text, NULL, NULL, &report, &err), NPK_ERR_CHECK, "tokenizer.json");
    assert_reports(report, "\"ok\": false");
    assert_int_equal(npk_import(source.text, dir.text, NULL, &report, NULL), NPK_ERR_USAGE);
    assert_null(report);
}

static bool cancel_half_way(void *user, const char *stage, uint64_t done, uint64_t total)
{
    ++*(int *)user;
    assert_string_equal(stage, "import");
    return 2 * done < total;
}

static void cancelling_leaves_nothing(void **state)
{
    npk_path source = make_sample(state), dir = scratch_path(state, "model");
    npk_options options = NPK_OPTIONS_INIT;
    npk_error err;
    int calls = 0;
    options.threads = 1;
    options.progress = cancel_half_way;
    options.progress_user = &calls;
    assert_fails(npk_import(source.text, dir.text, &options, NULL, &err), NPK_ERR_CANCELLED,
                 "cancel");
    assert_true(calls > 1);

    npk_arena arena = {0};
    npk_list names;
    assert_ok(npk_os_list(scratch_path(state, ".").text, &arena, &names, &err));
    assert_int_equal(names.count, 1);
    npk_arena_free(&arena);
}

static void fields_past_the_callers_size_are_not_read(void **state)
{
    npk_path source = make_sample(state);
    npk_options options = NPK_OPTIONS_INIT;
    npk_error err;
    options.dry_run = true;
    options.target = "no such target";
    assert_fails(npk_import(source.text, NULL, &options, NULL, &err), NPK_ERR_USAGE, "flm or 1bit");
    options.size = offsetof(npk_options, target);
    assert_ok(npk_import(source.text, NULL, &options, NULL, &err));
    options.size = 0;
    assert_fails(npk_import(source.text, NULL, &options, NULL, &err), NPK_ERR_USAGE,
                 "NPK_OPTIONS_INIT");
}

static void a_missing_argument_is_wrong_usage(void **state)
{
    (void)state;
    assert_int_equal(npk_describe(NULL, NULL, NULL, NULL), NPK_ERR_USAGE);
    assert_int_equal(npk_import(NULL, "dir", NULL, NULL, NULL), NPK_ERR_USAGE);
    assert_int_equal(npk_import("source", NULL, NULL, NULL, NULL), NPK_ERR_USAGE);
    assert_int_equal(npk_stream(NULL, NULL, NULL, NULL, NULL), NPK_ERR_USAGE);
    assert_int_equal(npk_verify(NULL, NULL, NULL, NULL, NULL), NPK_ERR_USAGE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_model_goes_through_every_call),
        scratch_test(cancelling_leaves_nothing),
        scratch_test(fields_past_the_callers_size_are_not_read),
        cmocka_unit_test(a_missing_argument_is_wrong_usage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
