#include "stream.h"

#include <inttypes.h>

#include "base/text.h"
#include "commands.h"
#include "print.h"

static void render_shapes(const npk_json *shapes)
{
    cli_table table = {.align = "lrrr"};
    cli_table_row(&table, "First image of its shape\tK\tN\tImages");
    for (size_t i = 0; i < npk_json_length(shapes); i++) {
        const npk_json *shape = npk_json_at(shapes, i);
        cli_table_row(&table, "%s\t%" PRId64 "\t%" PRId64 "\t%" PRId64,
                      npk_json_get_string(shape, "first", ""), npk_json_get_int(shape, "K", 0),
                      npk_json_get_int(shape, "N", 0), npk_json_get_int(shape, "images", 0));
    }
    putchar('\n');
    cli_table_print(&table);
    putchar('\n');
}

void cli_render_stream(const npk_json *report)
{
    bool written = npk_json_get_bool(report, "written", false);
    bool dry_run = npk_json_get_bool(report, "dry_run", false);
    const char *verb = written ? "Wrote" : "Kept";
    cli_field(dry_run ? "Would use" : verb, "%" PRId64 " %s images, %s, in %s",
              npk_json_get_int(report, "images", 0), npk_json_get_string(report, "layout", ""),
              cli_bytes(npk_json_get_int(report, "bytes", 0)).text,
              npk_json_get_string(report, "image_dir", ""));
    if (written)
        cli_field("From", "%s (%s), exactly, in the %s's row order",
                  npk_json_get_string(report, "source", ""),
                  npk_json_get_string(report, "source_layout", ""),
                  npk_json_get_string(report, "row_order", ""));
    if (!dry_run)
        cli_field("Config", "now names them, with layout version %" PRId64,
                  npk_json_get_int(report, "version", 0));
    render_shapes(npk_json_get(report, "shapes"));
    const npk_json *needs = npk_json_get(report, "engine_needs");
    for (size_t i = 0; i < npk_json_length(needs); i++)
        cli_field("Engine needs", "%s", npk_json_as_string(npk_json_at(needs, i), ""));
}

static void render(const npk_json *report)
{
    cli_render_stream(report);
    if (npk_json_get_bool(report, "dry_run", false))
        cli_field("Next", "the same without --dry-run");
    else
        cli_step("Next", "npu-pack verify %s",
                 npk_shell_word(npk_json_get_string(report, "directory", "")).text);
}

static npk_status run(cli *c)
{
    const char *from = cli_value(c, "from");
    if (c->options.from_layout && !from)
        return npk_fail(c->err, NPK_ERR_USAGE, "--from-layout describes --from, which is missing");
    char *report;
    npk_status status = npk_stream(c->operands[0], from, &c->options, &report, c->err);
    return cli_report(c, status, report, render);
}

static const cli_flag flags[] = {
    {"layout", 0, "L=" CLI_LAYOUTS, "t2s2 (default), t2s1 or pb16i; it must be your kernels'"},
    {"from", 0, "IMAGES", "restream this folder of images instead of the t2 chunks"},
    {"from-layout", 0, "L=" CLI_LAYOUTS, "their layout, if nothing records it"},
    {"allow-incomplete", 0, NULL, "restream a folder that lacks some of the model's images"},
    {"dry-run", 'n', NULL, "check and report, but write nothing"},
    {0},
};

const cli_command cli_stream_command = {
    .name = "stream",
    .usage = "DIR [--layout L] [--from IMAGES]",
    .summary = "Add a ternary directory's NPU images",
    .details = "Writes an image and a .ref file for every projection into DIR/<L>/, then names "
               "that folder and its layout version in config.json. It refuses a layout that "
               "differs from that of the kernels in DIR. After DIR has moved, it only repairs the "
               "path in config.json.",
    .examples = "npu-pack stream bonsai\n"
                "npu-pack stream bonsai --layout t2s2 --from bonsai/pb16i",
    .flags = flags,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
