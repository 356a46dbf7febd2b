#include <inttypes.h>

#include "base/text.h"
#include "command/lab/sample.h"
#include "commands.h"
#include "print.h"

static void render(const npk_json *report)
{
    int64_t layers = npk_json_get_int(report, "layers", 0);
    const char *output = npk_json_get_string(report, "output", "");
    cli_field("Wrote", "%s, %s", output, cli_bytes(npk_json_get_int(report, "bytes", 0)).text);
    cli_field("Model", "%s, %" PRId64 " layer%s, %.0f million random weights",
              npk_json_get_string(report, "architecture", ""), layers, layers == 1 ? "" : "s",
              npk_json_get_real(report, "weights", 0) / 1e6);
    cli_field("Weights", "%s, %s", npk_json_get_string(report, "type", ""),
              npk_json_get_bool(report, "folded", false) ? "Hadamard-folded" : "not folded");
    cli_step("Next", "npu-pack import %s -o DIR", npk_shell_word(output).text);
}

static npk_status run(cli *c)
{
    const char *output;
    int64_t layers = 0, seed = 1;
    NPK_TRY(cli_require(c, "output", &output));
    NPK_TRY(cli_integer(c, "layers", 1, 1024, &layers));
    NPK_TRY(cli_integer(c, "seed", 0, INT64_MAX, &seed));
    if (cli_has(c, "fold") && cli_has(c, "no-fold"))
        return npk_fail(c->err, NPK_ERR_USAGE, "give --fold or --no-fold, not both");
    npk_sample_request request = {
        .architecture = cli_value(c, "arch"),
        .shape = cli_value(c, "shape"),
        .type = cli_value(c, "type"),
        .layers = (uint32_t)layers,
        .seed = (uint64_t)seed,
    };
    if (cli_has(c, "fold") || cli_has(c, "no-fold"))
        request.fold = cli_has(c, "fold") ? NPK_FOLD : NPK_DO_NOT_FOLD;
    npk_json *report;
    NPK_TRY(npk_sample(&c->job, &request, output, &report, c->err));
    return cli_report_tree(c, report, render);
}

static const cli_flag flags[] = {
    {"output", 'o', "FILE", "the GGUF to write"},
    {"arch", 0, "NAME=qwen35|qwen3|llama", "qwen35 (default), qwen3 or llama"},
    {"shape", 0, "NAME=small|1.7b|4b|8b|27b", "small (default), or Bonsai's 1.7b, 4b, 8b or 27b"},
    {"layers", 0, "N", "another number of layers than the shape's"},
    {"type", 0, "TYPE=" CLI_TERNARY_TYPES,
     "ptq1_0 (default), pq2_0, q2_0, q2_0_g128, q1_0, tq1_0, tq2_0 or i2_s"},
    {"fold", 0, NULL, "declare a Hadamard fold (default for qwen35)"},
    {"no-fold", 0, NULL, "declare none (default for the others)"},
    {"seed", 0, "N", "the same seed gives the same bytes (default 1)"},
    {0},
};

const cli_command cli_sample_command = {
    .name = "sample",
    .usage = "-o FILE.gguf",
    .summary = "Write a small seeded ternary model to try things on",
    .details = "The weights are random, so the model talks nonsense, but it has a tokenizer and a "
               "chat template, and it imports, streams, verifies and runs as a released one does.",
    .examples = "npu-pack sample -o sample.gguf\n"
                "npu-pack sample -o big.gguf --shape 27b --layers 8 --type pq2_0",
    .flags = flags,
    .run = run,
};
