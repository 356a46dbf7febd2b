#include <inttypes.h>

#include "base/checked.h"
#include "commands.h"
#include "print.h"

enum { WORST_SHOWN = 8, PROBLEMS_SHOWN = 40 };

static void print_errors(const npk_json *errors, size_t limit)
{
    cli_table table = {.align = "lllr"};
    size_t count = npk_json_length(errors), shown = 0;
    cli_table_row(&table, "relative RMS error, worst first\tsource\tstored\terror");
    for (; shown < NPK_MIN(count, limit); shown++) {
        const npk_json *row = npk_json_at(errors, shown);
        double error = npk_json_get_real(row, "error", 0);
        if (error == 0 && limit == WORST_SHOWN && shown)
            break;
        cli_table_row(&table, "%s\t%s\t%s\t%.3g", npk_json_get_string(row, "tensor", ""),
                      npk_json_get_string(row, "source_type", ""),
                      npk_json_get_string(row, "kind", ""), error);
    }
    cli_table_print(&table);
    if (shown < count)
        printf("and %zu more; --tensors lists them\n", count - shown);
    printf("\n");
}

static void print_summary(const npk_json *report)
{
    const npk_json *images = npk_json_get(report, "images");
    bool against = npk_json_get(report, "against");
    int64_t image_count = 0;
    for (size_t i = 0; i < npk_json_length(images); i++)
        image_count += npk_json_get_int(npk_json_at(images, i), "count", 0);
    cli_word also = {""};
    if (image_count)
        snprintf(also.text, sizeof also.text, " and %" PRId64 " images", image_count);
    cli_line("No fault found in %s: %" PRId64 " tensors%s checked for structure%s%s.",
             npk_json_get_string(report, "path", ""), npk_json_get_int(report, "tensors", 0),
             also.text, npk_json_get_bool(report, "checksums", false) ? ", by checksum" : "",
             against ? " and against the source" : "");
    if (npk_json_get(report, "tower"))
        cli_line("Its vision tower has every value of the source's, rounded to bf16.");
    if (!against)
        cli_line("A wrong code or row order shows only with --against SOURCE.");
}

static void render_up_to(const npk_json *report, size_t errors, size_t problems)
{
    if (npk_json_length(npk_json_get(report, "errors")))
        print_errors(npk_json_get(report, "errors"), errors);
    cli_print_problems(npk_json_get(report, "problems"), problems, "--tensors");
    if (npk_json_get_bool(report, "ok", false))
        print_summary(report);
}

static void render_brief(const npk_json *report)
{
    render_up_to(report, WORST_SHOWN, PROBLEMS_SHOWN);
}

static void render_all(const npk_json *report)
{
    render_up_to(report, SIZE_MAX, SIZE_MAX);
}

static npk_status run(cli *c)
{
    char *report;
    npk_status status =
        npk_verify(c->operands[0], cli_value(c, "against"), &c->options, &report, c->err);
    return cli_report(c, status, report, cli_has(c, "tensors") ? render_all : render_brief);
}

static const cli_flag flags[] = {
    {"against", 0, "SOURCE", "compare every weight with the model that it was made from"},
    {"tower", 0, "SOURCE", "compare the vision tower with this mmproj or folder"},
    {"tensors", 0, NULL, "list every tensor's error, not only the worst"},
    CLI_FLAG_TARGET,
    CLI_FLAG_ENCODING,
    CLI_FLAG_CLAMP,
    CLI_FLAG_ROUND_SCALE,
    CLI_FLAG_Q2_0,
    CLI_FLAG_LORA,
    CLI_FLAG_RULES,
    {0},
};

const cli_command cli_verify_command = {
    .name = "verify",
    .usage = "PATH [--against SOURCE]",
    .summary = "Check a model directory or a bare container, ours or anyone's",
    .details = "Reads everything back: structure, checksums, reserved codes, padding, the config "
               "against the shapes, and images against their chunks. Exits with 1 if anything is "
               "wrong, and says why where it can tell. A container without our manifest does not "
               "say how it is encoded; --target and --encoding do, or else we say what we assumed.",
    .examples = "npu-pack verify qwen3 --against Qwen3-4B-Q4_K_M.gguf\n"
                "npu-pack verify downloads/model.q4nx",
    .flags = flags,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
