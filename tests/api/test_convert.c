/* The reference digests again, through files: at every CPU level and at several thread counts. */
#include "npupack/convert.h"

#include "base/checked.h"
#include "base/files.h"
#include "format/image_file.h"
#include "support/ternary_digests.h"

enum { LARGE_WEIGHTS = 16 << 20 };

typedef struct {
    void **state;
    const ternary_case *c;
    const ternary_digests *want;
    npk_options options;
    digest_memory memory;
} trial;

/* Each file is called as its format is. */
static npk_status convert(const trial *t, const char *from, const char *to, npk_error *err)
{
    npk_path input = scratch_path(t->state, from), output = scratch_path(t->state, to);
    npk_conversion conversion = NPK_CONVERSION_INIT;
    conversion.input = input.text;
    conversion.output = output.text;
    conversion.from = from;
    conversion.to = to;
    if (!npk_layout_named(from)) {
        conversion.k = t->c->cols;
        conversion.n = t->c->rows;
    }
    return npk_convert(&conversion, &t->options, NULL, err);
}

static void check_file(trial *t, const char *path, const char *digest)
{
    npk_error err;
    char *data;
    size_t size;
    assert_ok(npk_read_whole(path, SIZE_MAX, &data, &size, &err));
    assert_digest(&t->memory, data, size, digest);
    free(data);
}

static void check(trial *t, const char *from, const char *to, const char *digest)
{
    npk_error err;
    npk_path path = scratch_path(t->state, to), ref;
    assert_ok(npk_image_ref_path(&ref, path.text, &err));
    assert_ok(npk_os_remove(path.text, &err));
    assert_ok(npk_os_remove(ref.text, &err));
    assert_ok(convert(t, from, to, &err));
    check_file(t, path.text, digest);
    if (npk_layout_named(to))
        check_file(t, ref.text, t->want->ref);
}

static void check_routes(trial *t, bool with_floats)
{
    npk_error err;
    const ternary_digests *want = t->want;
    check(t, "ptq1_0", "t2", want->t2);
    if (with_floats)
        check(t, "t2", "f32", want->floats);
    if (want->refusal) {
        assert_fails(convert(t, "t2", "t2s2", &err), NPK_ERR_INPUT, want->refusal);
        assert_int_equal(npk_os_kind(scratch_path(t->state, "t2s2").text), NPK_MISSING);
        return;
    }
    check(t, "t2", "t2s2", want->images[NPK_T2S2]);
    check(t, "ptq1_0", "pb16i", want->images[NPK_PB16I]);
    check(t, "pb16i", "t2s1", want->images[NPK_T2S1]);
    check(t, "t2s1", "t2", want->t2_from_image ? want->t2_from_image : want->t2);
}

static void check_case(void **state, size_t index)
{
    npk_error err;
    trial t = {state, &ternary_cases[index], &ternary_case_digests[index], NPK_OPTIONS_INIT, {0}};
    bool large = t.c->rows * t.c->cols > LARGE_WEIGHTS;
    npk_path path = scratch_path(state, "ptq1_0");
    size_t size;
    uint8_t *source = ternary_case_source(t.c, &npk_ternary_types[NPK_TERNARY_PTQ1_0], &size);
    assert_ok(npk_remove_tree(scratch_path(state, "t2s2").text, &err));
    assert_ok(npk_remove_tree(path.text, &err));
    assert_ok(npk_write_whole(path.text, source, size, &err));
    free(source);

    t.options.pad = true;
    /* For the large cases, plain C and floats are left to the test of the codecs in memory. */
    for (npk_cpu cpu = large ? npk_cpu_native() : NPK_CPU_SCALAR; cpu <= npk_cpu_native(); cpu++) {
        host_set_variable("NPK_CPU", npk_cpu_name(cpu));
        for (t.options.threads = 1; t.options.threads <= 3; t.options.threads += large ? 2 : 1)
            check_routes(&t, !large);
    }
    host_set_variable("NPK_CPU", "");
}

static void every_case_matches_its_digests(void **state)
{
    for (size_t i = 0; i < TERNARY_CASES; i++)
        check_case(state, i);
}

static bool cancel(void *user, const char *stage, uint64_t done, uint64_t total)
{
    (void)user, (void)stage, (void)done, (void)total;
    return false;
}

static void the_call_reports_and_can_be_cancelled(void **state)
{
    npk_error err;
    const ternary_case *c = ternary_case_named("smallest");
    npk_path input = scratch_path(state, "w.t2"), output = scratch_path(state, "w.t2s");
    uint8_t *t2 = ternary_case_t2(c);
    assert_ok(npk_write_whole(input.text, t2, ternary_case_t2_bytes(c), &err));
    free(t2);

    npk_conversion conversion = {0, input.text, output.text, "t2", "t2s2", NULL, c->cols, c->rows};
    char *report;
    assert_fails(npk_convert(&conversion, NULL, &report, &err), NPK_ERR_USAGE, "size is not set");
    conversion.size = sizeof conversion;
    npk_options options = NPK_OPTIONS_INIT;
    options.progress = cancel;
    options.threads = 1;
    assert_int_equal(npk_convert(&conversion, &options, &report, NULL), NPK_ERR_CANCELLED);
    assert_null(report);
    assert_int_equal(npk_os_kind(output.text), NPK_MISSING);

    assert_ok(npk_convert(&conversion, NULL, &report, &err));
    assert_non_null(strstr(report, "\"mode\": 0"));
    npk_report_free(report);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(every_case_matches_its_digests),
        scratch_test(the_call_reports_and_can_be_cancelled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
