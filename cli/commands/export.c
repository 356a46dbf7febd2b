#include "commands.h"
#include "print.h"

static void render(const npk_json *report)
{
    const char *output = npk_json_get_string(report, "output", "");
    double error = npk_json_get_real(report, "rounding_error", 0);
    cli_field("Model", "%s, read as %s%s", npk_json_get_string(report, "family", ""),
              npk_json_get_string(report, "encoding", ""),
              npk_json_get_bool(report, "unfolded", false) ? " and unfolded" : "");
    cli_field("Wrote", "%s: %d tensors in %s, %s", output,
              (int)npk_json_get_int(report, "tensors", 0), npk_json_get_string(report, "dtype", ""),
              cli_bytes(npk_json_get_int(report, "bytes", 0)).text);
    if (error > 0)
        cli_field("Rounding", "relative RMS error %.2g; --dtype f32 has none", error);
    cli_step("Next", "transformers.AutoModelForCausalLM.from_pretrained(\"%s\")", output);
}

static npk_status run(cli *c)
{
    npk_export_request request = {
        .size = sizeof request, .path = c->operands[0], .dtype = cli_value(c, "dtype")};
    NPK_TRY(cli_require(c, "output", &request.dir));
    char *report;
    npk_status status = npk_export(&request, &c->options, &report, c->err);
    return cli_report(c, status, report, render);
}

static const cli_flag flags[] = {
    {"output", 'o', "DIR", "the folder to write"},
    {"dtype", 0, "bf16|f32", "how to store the weights (default: bf16); f32 is exact"},
    CLI_FLAG_TARGET,
    CLI_FLAG_ENCODING,
    {0},
};

const cli_command cli_export_command = {
    .name = "export",
    .usage = "DIR -o OUT",
    .summary = "Write a Hugging Face safetensors folder back out",
    .details = "Decodes a model directory or container into a folder that transformers loads, "
               "with Hugging Face names and row order, so that you can examine the very weights "
               "that the runtime gets. A folded model is unfolded. The families are llama, qwen2, "
               "qwen3, qwen35, phi4 and gemma3.",
    .examples = "npu-pack export qwen3-npu -o qwen3-decoded\n"
                "npu-pack export theirs/model.q4nx -o decoded --target flm --dtype f32",
    .flags = flags,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
