#include <inttypes.h>

#include "command/lab/sums.h"
#include "commands.h"
#include "print.h"

static int64_t bound(const npk_json *expect, const char *range, size_t end)
{
    return npk_json_as_int(npk_json_at(npk_json_get(expect, range), end), 0);
}

static void render_cause(const npk_json *expect, const char *format)
{
    if (npk_json_get_bool(expect, "wrapped", false))
        cli_field("Cause", "every sum is right in its low 32 bits: the device wraps at 32 bits, "
                           "and these weights need a kernel that returns two planes");
    else if (npk_json_get_bool(expect, "other_order", false))
        cli_field("Cause",
                  "the output matches these bytes read as %s: the kernel and the weights "
                  "are for different t2s orders",
                  npk_equal(format, "t2s1") ? "t2s2" : "t2s1");
    else if (npk_json_get_bool(expect, "transposed", false))
        cli_field("Cause", "the sums are right, but stored as [N][M]; expected [M][N]");
    else {
        cli_field("Cause", "not a wrap at 32 bits%s, and not a transposed output",
                  npk_starts_with(format, "t2s") ? ", not the other t2s order" : "");
        cli_field("Next", "narrow it down with 'npu-pack probe --single N,K'");
    }
}

static void render_expect(const npk_json *expect, const char *format)
{
    const char *type = npk_json_get_string(expect, "type", "");
    type = npk_equal(type, "planes") ? "two planes" : type;
    int64_t sums = npk_json_get_int(expect, "sums", 0);
    const npk_json *first = npk_json_get(expect, "first");
    if (!first) {
        cli_field("Device", "all %" PRId64 " sums agree, read as %s", sums, type);
        return;
    }
    cli_field("Device", "%" PRId64 " of %" PRId64 " sums differ, read as %s",
              npk_json_get_int(expect, "differing", 0), sums, type);
    cli_field("First", "m = %" PRId64 ", n = %" PRId64 ": found %" PRId64 ", expected %" PRId64,
              npk_json_get_int(first, "m", 0), npk_json_get_int(first, "n", 0),
              npk_json_get_int(first, "found", 0), npk_json_get_int(first, "expected", 0));
    cli_field("Within", "m = %" PRId64 " to %" PRId64 ", n = %" PRId64 " to %" PRId64,
              bound(expect, "m_range", 0), bound(expect, "m_range", 1), bound(expect, "n_range", 0),
              bound(expect, "n_range", 1));
    render_cause(expect, format);
}

static void render(const npk_json *report)
{
    const char *format = npk_json_get_string(report, "format", "");
    const char *output = npk_json_get_string(report, "output", NULL);
    int64_t largest = npk_json_get_int(report, "largest_magnitude", 0);
    int64_t m = npk_json_get_int(report, "m", 0), n = npk_json_get_int(report, "n", 0);
    cli_field("Weights", "%s, %s, K = %" PRId64 ", N = %" PRId64,
              npk_json_get_string(report, "weights", ""), format, npk_json_get_int(report, "k", 0),
              n);
    cli_field("Sums", "M = %" PRId64 "; the largest magnitude is %" PRId64 ", %s int32", m, largest,
              largest > INT32_MAX ? "beyond" : "within");
    if (output)
        cli_field("Wrote", "%s, int64 [%" PRId64 "][%" PRId64 "]", output, m, n);
    if (npk_json_get(report, "expect"))
        render_expect(npk_json_get(report, "expect"), format);
    else
        cli_field("Next", "compare a device's output: the same command with --expect FILE");
}

static npk_status run(cli *c)
{
    int64_t cols = 0, rows = 0, m = 0;
    npk_sums_request request = {
        .weights = c->operands[0],
        .output = cli_value(c, "output"),
        .expect = cli_value(c, "expect"),
        .expect_type = cli_value(c, "expect-type"),
    };
    NPK_TRY(cli_require(c, "format", &request.format));
    NPK_TRY(cli_require(c, "act", &request.activations));
    NPK_TRY(cli_integer(c, "cols", 1, NPK_IMAGE_MAX_COLS, &cols));
    NPK_TRY(cli_integer(c, "rows", 1, NPK_IMAGE_MAX_ROWS, &rows));
    NPK_TRY(cli_integer(c, "batch", 1, INT32_MAX, &m));
    if (!request.output && !request.expect)
        return npk_fail(c->err, NPK_ERR_USAGE, "give -o OUT to write the sums, or --expect FILE");
    request.cols = (uint32_t)cols;
    request.rows = (uint32_t)rows;
    request.m = (uint32_t)m;

    npk_json *report;
    NPK_TRY(npk_sums(&c->job, &request, &report, c->err));
    bool ok = npk_json_get_bool(report, "ok", false);
    NPK_TRY(cli_report_tree(c, report, render));
    return ok ? NPK_OK
              : npk_fail(c->err, NPK_ERR_CHECK, "%s differs from the exact sums", request.expect);
}

static const cli_flag flags[] = {
    {"format", 0, "F=t2|" CLI_LAYOUTS, "t2, pb16i, t2s1 or t2s2"},
    {"cols", 'K', "K", "weights in a row; an image's .ref file tells it too"},
    {"rows", 'N', "N", "rows of the matrix; the same"},
    {"batch", 'M', "M", "activation rows (default: all that A holds)"},
    {"act", 0, "A", "the activations, raw int8 [M][K]"},
    {"output", 'o', "OUT", "the sums to write, raw little-endian int64 [M][N]"},
    {"expect", 0, "FILE", "a device's output to compare; exits 1 if it differs"},
    {"expect-type", 0, "T=int64|int32|planes", "int64, int32 or planes (default: the best fit)"},
    {0},
};

const cli_command cli_matmul_command = {
    .name = "matmul",
    .usage = "W --format F -K K -N N -M M --act A -o OUT",
    .summary = "Compute the exact sums that a kernel must return",
    .details = "S[m][n] is the sum over k of a[m][k] * code[n][k] * multiplier[n][k]. t2 takes the "
               "multipliers that its image would have, so all four formats agree. --expect says "
               "where a device's output first differs, and whether it wrapped at 32 bits or read "
               "the other t2s order. Two planes are N int32 lo, then N hi, for each m, with "
               "S = hi * 2^21 + lo.",
    .examples = "npu-pack matmul w.t2 --format t2 -K 5120 -N 17408 -M 16 --act a.i8 -o s.i64\n"
                "npu-pack matmul w.t2s --format t2s2 --act a.i8 --expect device.bin",
    .flags = flags,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
