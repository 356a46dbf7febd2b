#include "commands.h"
#include "print.h"

static void render_installed(const npk_json *report)
{
    const npk_json *installed = npk_json_get(report, "installed");
    cli_table table = {.align = "lllll"};
    if (!npk_json_length(installed)) {
        cli_line("Nothing is installed; 'npu-pack import SOURCE --install TAG' does that.");
        return;
    }
    cli_table_row(&table, "tag\truntime\tbase\tencoding\tsource");
    for (size_t i = 0; i < npk_json_length(installed); i++) {
        const npk_json *row = npk_json_at(installed, i);
        cli_table_row(
            &table, "%s\t%s\t%s\t%s\t%s%s", npk_json_get_string(row, "tag", ""),
            npk_json_get_string(row, "runtime", ""), npk_json_get_string(row, "base", "-"),
            npk_json_get_string(row, "encoding", "-"), npk_json_get_string(row, "source", "-"),
            npk_json_length(npk_json_get(row, "adapters")) ? " + LoRA" : "");
    }
    cli_table_print(&table);
}

static void render_bases(const npk_json *report)
{
    const npk_json *bases = npk_json_get(report, "bases");
    cli_table table = {.align = "lrrrrl"};
    cli_table_row(&table, "tag\twidth\tFFN\tlayers\tvocabulary\tRoPE");
    for (size_t i = 0; i < npk_json_length(bases); i++) {
        const npk_json *row = npk_json_at(bases, i), *shape = npk_json_get(row, "geometry");
        const npk_json *window = npk_json_get(row, "vocab_window");
        cli_table_row(&table, "%s\t%d\t%d\t%d%s\t%d-%d\t%s", npk_json_get_string(row, "tag", ""),
                      (int)npk_json_get_int(shape, "hidden_size", 0),
                      (int)npk_json_get_int(shape, "intermediate_size", 0),
                      (int)npk_json_get_int(shape, "num_hidden_layers", 0),
                      npk_json_get_bool(row, "free_depth", false) ? "*" : " ",
                      (int)npk_json_as_int(npk_json_at(window, 0), 0),
                      (int)npk_json_as_int(npk_json_at(window, 1), 0),
                      npk_json_get_string(row, "rope", ""));
    }
    cli_table_print(&table);
    cli_line("* or any other depth. A smaller vocabulary or dense FFN is padded to fit.");
}

static npk_status run(cli *c)
{
    char *report;
    npk_status status = npk_list_installed(cli_has(c, "bases"), &c->options, &report, c->err);
    return cli_report(c, status, report, cli_has(c, "bases") ? render_bases : render_installed);
}

const cli_command cli_list_command = {
    .name = "list",
    .usage = "[--bases]",
    .summary = "List the models that we installed, or FastFlowLM's bases",
    .details = "A tag in the first list stands for its directory wherever a model is read. A "
               "fine-tune runs on FastFlowLM if it has the shape of a base.",
    .examples = "npu-pack list\n"
                "npu-pack list --bases",
    .flags =
        (const cli_flag[]){
            {"bases", 0, NULL, "list the base models that kernels exist for"},
            CLI_FLAG_FLM,
            {0},
        },
    .run = run,
};
