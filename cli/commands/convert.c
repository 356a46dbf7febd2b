#include <inttypes.h>

#include "base/text.h"
#include "commands.h"
#include "print.h"

static void render(const npk_json *report)
{
    const char *output = npk_json_get_string(report, "output", "");
    const char *to = npk_json_get_string(report, "to", "");
    int64_t k = npk_json_get_int(report, "K_padded", 0),
            n = npk_json_get_int(report, "N_padded", 0);
    bool padded = k != npk_json_get_int(report, "K", 0) || n != npk_json_get_int(report, "N", 0);
    cli_field("Wrote", "%s, %s, %s from %s", output,
              cli_bytes(npk_json_get_int(report, "bytes", 0)).text, to,
              npk_json_get_string(report, "from", ""));
    if (npk_json_get(report, "ref"))
        cli_field("Side table", "%s, mode %" PRId64, npk_json_get_string(report, "ref", ""),
                  npk_json_get_int(report, "mode", 0));
    cli_field("Shape", "K = %" PRId64 ", N = %" PRId64 "%s; rows in the %s order", k, n,
              padded ? " after padding" : "",
              npk_equal(npk_json_get_string(report, "row_order", ""), "model") ? "runtimes'"
                                                                               : "input's");
    if (npk_json_get_bool(report, "exact", false))
        cli_field("Weights", "exact");
    if (npk_json_get_int(report, "clamped", 0))
        cli_field("Weights", "%" PRId64 " codes of +2 became +1",
                  npk_json_get_int(report, "clamped", 0));
    if (npk_json_get_real(report, "scale_error", 0) > 0)
        cli_field("Weights", "the scale was rounded to fp16, a relative error of %.3g",
                  npk_json_get_real(report, "scale_error", 0));
    if (npk_json_get_bool(report, "narrowed", false))
        cli_field("Weights", "rounded to float32");
    if (npk_json_get_real(report, "error", 0) > 0)
        cli_field("Weights", "rounded, with a relative RMS error of %.3g",
                  npk_json_get_real(report, "error", 0));
    if (!npk_equal(to, "f32"))
        cli_step("Next", "npu-pack matmul %s --format %s -K %" PRId64 " -N %" PRId64 " ...",
                 npk_shell_word(output).text, to, k, n);
}

static npk_status run(cli *c)
{
    npk_conversion conversion = NPK_CONVERSION_INIT;
    int64_t k = 0, n = 0;
    NPK_TRY(cli_integer(c, "cols", 1, INT32_MAX, &k));
    NPK_TRY(cli_integer(c, "rows", 1, INT32_MAX, &n));
    conversion.input = c->operands[0];
    conversion.output = c->operands[1];
    conversion.from = cli_value(c, "from");
    conversion.to = cli_value(c, "to");
    conversion.tensor = cli_value(c, "tensor");
    conversion.k = (uint32_t)k;
    conversion.n = (uint32_t)n;
    char *report;
    npk_status status = npk_convert(&conversion, &c->options, &report, c->err);
    return cli_report(c, status, report, render);
}

static const cli_flag flags[] = {
    {"from", 0, "F=f32|f16|bf16|q4_1|t2|" CLI_LAYOUTS "|" CLI_TERNARY_TYPES,
     "f32, f16, bf16, q4_1, t2, pb16i, t2s1, t2s2, ptq1_0, pq2_0, q2_0 (groups of 64), q1_0, "
     "tq1_0, tq2_0 or i2_s"},
    {"to", 0, "F=f32|q4_1|t2|" CLI_LAYOUTS, "f32, q4_1, t2, pb16i, t2s1 or t2s2"},
    {"cols", 'K', "K", "the weights in a row: the input channels"},
    {"rows", 'N', "N", "the rows: the output channels"},
    {"tensor", 0, "NAME", "IN is a model; take this tensor of it"},
    {"pad", 0, NULL, "fill the matrix with zeros to whole tiles of 32 by 256"},
    CLI_FLAG_CLAMP,
    {"round-scale", 0, NULL, "round a ternary scale that fp16 cannot hold"},
    CLI_FLAG_Q2_0,
    {0},
};

const cli_command cli_convert_command = {
    .name = "convert",
    .usage = "IN OUT [--tensor NAME] [--from F] [--to F] [-K K -N N]",
    .summary = "Convert one matrix, bare or from a model",
    .details =
        "An extension sets the format: .npy and .f32 are floats, and .q4_1, .t2, .pb16i and, "
        "for OUT, .t2s (v2) are what they say. A .npy file tells its shape, and so does an "
        "image with its side table, which is its path with the extension .ref. Floats become "
        "ternary only if they are; q4_1 takes any, and reports the error. For the images of "
        "a whole model use 'stream'.",
    .examples = "npu-pack convert w.npy w.q4_1\n"
                "npu-pack convert w.t2 w.t2s -K 5120 -N 17408\n"
                "npu-pack convert model.gguf up.npy --tensor blk.0.ffn_up.weight",
    .flags = flags,
    .min_operands = 2,
    .max_operands = 2,
    .run = run,
};
