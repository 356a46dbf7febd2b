#include <inttypes.h>

#include "command/lab/sums.h"
#include "commands.h"
#include "print.h"

static int64_t bound(const npk_json *expect, const char *range, size_t end)
{
    return npk_json_as_int(npk_json_at(npk_json_get(expect, range), end), 0);
}

static cli_word spell(const npk_json *object, const char *key)
{
    cli_word word = {"NaN or infinity"};
    if (npk_json_type_of(npk_json_get(object, key)) == NPK_JSON_INTEGER)
        snprintf(word.text, sizeof word.text, "%" PRId64, npk_json_get_int(object, key, 0));
    else if (npk_json_get(object, key))
        snprintf(word.text, sizeof word.text, "%.7g", npk_json_get_real(object, key, 0));
    return word;
}

static void render_cause(const npk_json *expect, const char *format)
{
    if (npk_json_get_bool(expect, "wrapped", false))
        cli_field("Cause", "every sum is right in its low 32 bits: the device wraps at 32 bits, "
                           "and these weights need a kernel that returns two planes");
    else if (npk_json_get_bool(expect, "other_order", false) && npk_equal(format, "q4_1"))
        cli_field("Cause", "the output matches these bytes read as q4_1/col: the kernel takes "
                           "whole columns of 32 rows, and the weights have two runs of 16");
    else if (npk_json_get_bool(expect, "other_order", false))
        cli_field("Cause",
                  "the output matches these bytes read as %s: the kernel and the weights "
                  "are for different t2s orders",
                  npk_equal(format, "t2s1") ? "t2s2" : "t2s1");
    else if (npk_json_get_bool(expect, "transposed", false))
        cli_field("Cause", "the sums are right, but stored as [N][M]; expected [M][N]");
    else {
        cli_field("Cause", "not %s%s, and not a transposed output",
                  npk_equal(format, "q4_1") ? "the order q4_1/col" : "a wrap at 32 bits",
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
    if (npk_json_has(expect, "tolerance"))
        cli_field("Error", "at worst %s of a sum's size; the tolerance is %s",
                  spell(expect, "worst").text, spell(expect, "tolerance").text);
    if (!first) {
        cli_field("Device", "all %" PRId64 " sums agree, read as %s", sums, type);
        return;
    }
    cli_field("Device", "%" PRId64 " of %" PRId64 " sums differ, read as %s",
              npk_json_get_int(expect, "differing", 0), sums, type);
    cli_field("First", "m = %" PRId64 ", n = %" PRId64 ": found %s, expected %s",
              npk_json_get_int(first, "m", 0), npk_json_get_int(first, "n", 0),
              spell(first, "found").text, spell(first, "expected").text);
    cli_field("Within", "m = %" PRId64 " to %" PRId64 ", n = %" PRId64 " to %" PRId64,
              bound(expect, "m_range", 0), bound(expect, "m_range", 1), bound(expect, "n_range", 0),
              bound(expect, "n_range", 1));
    render_cause(expect, format);
}

static void render(const npk_json *report)
{
    const char *format = npk_json_get_string(report, "format", "");
    const char *output = npk_json_get_string(report, "output", NULL);
    bool floats = npk_equal(format, "q4_1"),
         wide = npk_json_get_real(report, "largest_magnitude", 0) > INT32_MAX;
    int64_t m = npk_json_get_int(report, "m", 0), n = npk_json_get_int(report, "n", 0);
    cli_field("Weights", "%s, %s, K = %" PRId64 ", N = %" PRId64,
              npk_json_get_string(report, "weights", ""), format, npk_json_get_int(report, "k", 0),
              n);
    cli_field("Sums", "M = %" PRId64 ", from %s; the largest magnitude is %s%s", m,
              npk_json_get_string(report, "activations", ""),
              spell(report, "largest_magnitude").text,
              floats ? ""
              : wide ? ", beyond int32"
                     : ", within int32");
    if (output)
        cli_field("Wrote", "%s, %s [%" PRId64 "][%" PRId64 "]", output, floats ? "f32" : "int64", m,
                  n);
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
        .format = cli_value(c, "format"),
        .tolerance = -1,
        .output = cli_value(c, "output"),
        .expect = cli_value(c, "expect"),
        .expect_type = cli_value(c, "expect-type"),
    };
    NPK_TRY(cli_real(c, "tolerance", 0, 1000, &request.tolerance));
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
              : npk_fail(c->err, NPK_ERR_CHECK, "%s differs from the right sums", request.expect);
}

static const cli_flag flags[] = {
    {"format", 0, "F=t2|q4_1|" CLI_LAYOUTS,
     "t2, pb16i, t2s1, t2s2 or q4_1 (default: by W's extension)"},
    {"cols", 'K', "K", "weights in a row; an image's .ref file tells it too"},
    {"rows", 'N', "N", "rows of the matrix; the same"},
    {"batch", 'M', "M", "activation rows (default: all that A holds)"},
    {"act", 0, "A",
     "the activations [M][K]: .npy, .i8, .bf16 or .f32; other files are int8, or bf16 for q4_1"},
    {"output", 'o', "OUT", "the sums [M][N] to write, raw or .npy: int64, or f32 for q4_1"},
    {"expect", 0, "FILE", "a device's output to compare; exits 1 if it differs"},
    {"expect-type", 0, "T=int64|int32|planes|f32|bf16",
     "int64, int32 or planes; for q4_1, f32 or bf16 (default: the best fit)"},
    {"tolerance", 0, "T", "for q4_1, the error allowed as a share of a sum's size (default 0.1)"},
    {0},
};

const cli_command cli_matmul_command = {
    .name = "matmul",
    .usage = "W [--format F] [-K K -N N] --act A [-o OUT] [--expect FILE]",
    .summary = "Compute the sums that a kernel must return",
    .details = "S[m][n] is the sum over k of a[m][k] * code[n][k] * multiplier[n][k]. t2 takes the "
               "multipliers that its image would have, so all ternary formats agree. --expect says "
               "where a device's output first differs, and whether it wrapped at 32 bits or read "
               "the other t2s order. Two planes are N int32 lo, then N hi, for each m, with "
               "S = hi * 2^21 + lo. q4_1 is decoded and summed in double; a sum's size is its "
               "magnitude, or the root of its terms' squares if that is more.",
    .examples = "npu-pack matmul w.t2 -K 5120 -N 17408 --act a.npy -o sums.npy\n"
                "npu-pack matmul w.q4_1 -K 2048 -N 2048 --act a.bf16 --expect device.bin\n"
                "npu-pack matmul w.t2s --format t2s2 --act a.i8 --expect device.bin",
    .flags = flags,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
