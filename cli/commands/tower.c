#include <inttypes.h>

#include "commands.h"
#include "print.h"

enum { PROBLEMS_SHOWN = 8 };

static void print_layout(const npk_json *report)
{
    const npk_json *published = npk_json_get(report, "published");
    const char *tag = npk_json_get_string(published, "tag", "");
    int64_t tile = npk_json_get_int(report, "tile", 0);
    if (!npk_json_get_bool(report, "as_published", false))
        cli_field("Layout", "tiles of 64 x %" PRId64, tile);
    else
        cli_field("Layout", "tiles of 64 x %" PRId64 ", as in %s%s", tile, tag,
                  npk_json_get_int(published, "bytes", 0) == npk_json_get_int(report, "bytes", 0)
                      ? ""
                      : ", whose file also has a spare copy of the audio tower");
}

static void print_check(const npk_json *report)
{
    const npk_json *problems = npk_json_get(report, "problems");
    cli_print_problems(problems, PROBLEMS_SHOWN, "--json");
    if (!npk_json_length(problems))
        cli_field("Checked", "%s has every value of the source, rounded to bf16",
                  npk_json_get_string(report, "path", ""));
}

static void print_output(const npk_json *report)
{
    const char *output = npk_json_get_string(report, "output", NULL);
    const char *name = npk_json_get_string(report, "file_name", "");
    bool dry_run = npk_json_get_bool(report, "dry_run", false);
    double error = npk_json_get_real(report, "rounding_error", 0);
    cli_field(dry_run ? "Planned" : "Wrote", "%s: %" PRId64 " tensors, %s", output ? output : name,
              npk_json_get_int(report, "tensors", 0),
              cli_bytes(npk_json_get_int(report, "bytes", 0)).text);
    if (dry_run)
        return;
    if (error > 0)
        cli_field("Weights", "rounded to bf16, a relative RMS error of %.2g", error);
    else
        cli_field("Weights", "exact");
    cli_field("Next", "FastFlowLM reads it as %s, beside the model's model.q4nx", name);
}

static void render(const npk_json *report)
{
    cli_field("Tower", "%s: hidden size %" PRId64 ", depth %" PRId64 ", output %" PRId64,
              npk_json_get_string(report, "family", ""), npk_json_get_int(report, "hidden", 0),
              npk_json_get_int(report, "layers", 0), npk_json_get_int(report, "output_width", 0));
    print_layout(report);
    (npk_json_has(report, "problems") ? print_check : print_output)(report);
}

static npk_status run(cli *c)
{
    npk_tower_request request = NPK_TOWER_REQUEST_INIT;
    int64_t tile = 0;
    NPK_TRY(cli_integer(c, "tile", 1, INT32_MAX, &tile));
    request.source = c->operands[0];
    request.output = cli_value(c, "output");
    request.verify = cli_value(c, "verify");
    request.tile = (uint32_t)tile;
    char *report;
    npk_status status = npk_convert_tower(&request, &c->options, &report, c->err);
    return cli_report(c, status, report, render);
}

static const cli_flag flags[] = {
    {"output", 'o', "FILE", "the file to write"},
    {"tile", 0, "C=256|512", "the kernels' tile width (default: the published model's)"},
    {"verify", 0, "FILE", "write nothing, and compare this file with the source"},
    {"dry-run", 0, NULL, "print the plan and write nothing"},
    {"allow-incomplete", 0, NULL, "accept a matrix that is all zeros"},
    {0},
};

const cli_command cli_tower_command = {
    .name = "tower",
    .usage = "SOURCE -o FILE [--tile C]",
    .summary = "Convert a vision tower, from an mmproj or a folder",
    .details = "Writes the file from which FastFlowLM reads the vision tower of Gemma 3, Gemma 4, "
               "Qwen2.5-VL, Qwen3-VL, Qwen3.5 or Qwen3.6. SOURCE is an mmproj GGUF or a Hugging "
               "Face folder. --tile is needed only for a geometry that FastFlowLM does not "
               "publish. --verify exits with 1 if any value differs, and so tells whether a "
               "fine-tune changed its base's tower.",
    .examples = "npu-pack tower mmproj-BF16.gguf -o vision_weight.q4nx\n"
                "npu-pack tower hf://Qwen/Qwen3.5-4B --dry-run\n"
                "npu-pack tower my-tune --verify Qwen3.5-4B-NPU2/vision_weight.q4nx",
    .flags = flags,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
