#include "install.h"
#include "base/text.h"
#include "commands.h"
#include "print.h"

void cli_render_installed(const npk_json *report)
{
    cli_field("Installed", "%s", npk_json_get_string(report, "tag", ""));
    cli_field("Base", "%s, with its kernels and flm_version %s",
              npk_json_get_string(report, "base", ""),
              npk_json_get_string(report, "flm_version", ""));
    if (*npk_json_get_string(report, "prompt_family", ""))
        cli_field("Prompts", "as for the family %s",
                  npk_json_get_string(report, "prompt_family", ""));
    cli_field("Directory", "%s", npk_json_get_string(report, "directory", ""));
    cli_field("Model list", "%s", npk_json_get_string(report, "model_list", ""));

    const npk_json *environment = npk_json_get(report, "environment");
    npk_json_member any = {0};
    printf("\nNext, run this%s:\n", npk_json_next(environment, &any)
                                        ? ", and keep the exports in your shell's profile"
                                        : "");
    for (npk_json_member m = {0}; npk_json_next(environment, &m);)
        printf("  export %s=%s\n", m.key, npk_shell_word(npk_json_as_string(m.value, "")).text);
    printf("  %s\n", npk_json_get_string(report, "command", ""));
}

static void render_removed(const npk_json *report)
{
    cli_line("Removed %s from %s.", npk_json_get_string(report, "tag", ""),
             npk_json_get_string(report, "model_list", ""));
}

static npk_status run(cli *c)
{
    char *report;
    npk_install_request request = {sizeof request, c->operands[0], cli_value(c, "remove"),
                                   cli_value(c, "base"), cli_value(c, "flm")};
    if (request.tag) {
        if (request.dir || request.base || cli_has(c, "as"))
            return npk_fail(c->err, NPK_ERR_USAGE, "--remove takes no DIR, --as or --base");
        npk_status status = npk_uninstall(&request, &c->options, &report, c->err);
        return cli_report(c, status, report, render_removed);
    }
    if (!request.dir)
        return npk_fail(c->err, NPK_ERR_USAGE, "install needs DIR --as TAG, or --remove TAG");
    NPK_TRY(cli_require(c, "as", &request.tag));
    npk_status status = npk_install(&request, &c->options, &report, c->err);
    return cli_report(c, status, report, cli_render_installed);
}

const cli_command cli_install_command = {
    .name = "install",
    .usage = "DIR --as TAG | --remove TAG",
    .summary = "Register a model directory with FastFlowLM",
    .details = "FastFlowLM's kernels are compiled for one shape each, so DIR must have the tensors "
               "of a base model that you have pulled. It gets that model's kernels, version and "
               "vision file, under a new tag in a model list of your own. FastFlowLM's own list, "
               "tags and models are never changed.",
    .examples = "npu-pack install my-tune --as my-tune:4b\n"
                "npu-pack install my-tune --as my-tune --base qwen3-it:4b\n"
                "npu-pack install --remove my-tune:4b\n",
    .flags =
        (const cli_flag[]){
            {"as", 0, "TAG", "NAME:SIZE, or NAME to take the base's size"},
            {"base", 0, "TAG", "the model it was tuned from; default: found by shape"},
            {"remove", 0, "TAG", "undo an install"},
            CLI_FLAG_FLM,
            {0},
        },
    .max_operands = 1,
    .run = run,
};
