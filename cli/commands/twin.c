#include "command/lab/twin.h"

#include <inttypes.h>

#include "commands.h"
#include "print.h"

static int64_t number(const npk_json *report, const char *key)
{
    return npk_json_get_int(report, key, 0);
}

static void render(const npk_json *report)
{
    cli_field("Marker", "at byte %" PRId64 " of each block of %" PRId64,
              number(report, "header_off"), number(report, "stride_1_9"));
    cli_field("Layers", "residual of %" PRId64 " bytes in %s; the limit is %" PRId64,
              number(report, "layer_residual_bytes"), cli_bytes(number(report, "layer_bytes")).text,
              number(report, "residual_limit"));
    cli_field("Tail", "residual of %" PRId64 " bytes in %s", number(report, "tail_residual_bytes"),
              cli_bytes(number(report, "tail_bytes")).text);
    if (number(report, "surplus_bytes"))
        cli_field("Surplus", "%" PRId64 " bytes at the end of the 1.9 file, not compared",
                  number(report, "surplus_bytes"));
    const npk_json *controls = npk_json_get(report, "controls");
    for (size_t i = 0; i < npk_json_length(controls); i++) {
        const npk_json *control = npk_json_at(controls, i);
        cli_field(i ? "" : "Controls", "%s leaves %" PRId64 " bytes in the layers",
                  npk_json_get_string(control, "change", ""),
                  number(control, "layer_residual_bytes"));
    }

    printf("\n# hidden heads layers prefix n_tiles rot tile\n%s\n\n",
           npk_json_get_string(report, "row", ""));
    const npk_json *check = npk_json_get(report, "check_row");
    if (!check)
        cli_step("Next", "put that row in FILE, then: npu-pack import PACK -o DIR --rules FILE");
    else if (npk_json_get_bool(check, "ok", false))
        cli_line("The table's row is what the pair measures.");
}

static npk_status run(cli *c)
{
    npk_twin_request request = {.check_row = cli_has(c, "check-row"),
                                .controls = cli_has(c, "controls")};
    NPK_TRY(cli_require(c, "pack-1-8", &request.plain_dir));
    NPK_TRY(cli_require(c, "pack-1-9", &request.marked_dir));
    npk_json *report;
    npk_status status = npk_twin(&c->job, &request, &report, c->err);
    if (report)
        NPK_TRY(cli_report_tree(c, report, render));
    return status;
}

const cli_command cli_twin_command = {
    .name = "twin",
    .usage = "--pack-1-8 DIR --pack-1-9 DIR",
    .summary = "Measure a Ryzen AI 1.9 pack against its 1.8 twin",
    .details = "A marked 1.9 pack orders its weights differently from the same model's 1.8 pack, "
               "and is imported only by a row that was measured on such a pair. This prints the "
               "row, ready for --rules, and counts the bytes that still differ under it.",
    .examples = "npu-pack twin --pack-1-8 model_rai_1.8.0 --pack-1-9 model_rai_1.9.0\n"
                "npu-pack twin --pack-1-8 old --pack-1-9 new --check-row --rules rows.txt",
    .flags =
        (const cli_flag[]){
            {"pack-1-8", 0, "DIR", "the plain pack"},
            {"pack-1-9", 0, "DIR", "the marked pack of the same model"},
            {"check-row", 0, NULL, "exit with 1 unless the table has the measured row"},
            {"controls", 0, NULL, "also count the bytes that four wrong rows leave"},
            CLI_FLAG_RULES,
            {0},
        },
    .run = run,
};
