#include "install.h"
#include "base/shell.h"
#include "commands.h"
#include "print.h"

void cli_render_verdict(const npk_json *report, const char *target)
{
    static const struct {
        const char *target, *key, *label;
    } runtimes[] = {{"flm", "flm_base", "FastFlowLM"},
                    {"oflm", "oflm", "OpenFlowLM"},
                    {"1bit", "onebit", "1bit"}};
    for (size_t i = 0; i < sizeof runtimes / sizeof *runtimes; i++) {
        const npk_json *verdict = npk_json_get(report, runtimes[i].key);
        if (verdict && npk_equal(runtimes[i].target, target))
            cli_field(runtimes[i].label, "%s", npk_json_get_string(verdict, "summary", ""));
    }
}

void cli_render_installed(const npk_json *report)
{
    cli_field("Installed", "%s", npk_json_get_string(report, "tag", ""));
    const npk_json *open = npk_json_get(report, "oflm");
    if (npk_json_get(report, "base"))
        cli_field("Base", "%s, with its kernels and flm_version %s",
                  npk_json_get_string(report, "base", ""),
                  npk_json_get_string(report, "flm_version", ""));
    if (npk_json_get(open, "kernels"))
        cli_field("Kernels", "%s", npk_json_get_string(open, "kernels", ""));
    else if (open)
        cli_field("Kernels", "no open set is installed for this model%s",
                  npk_json_get_bool(open, "buildable", false)
                      ? ""
                      : ", and nobody has built its shape yet");
    if (*npk_json_get_string(report, "prompt_family", ""))
        cli_field("Prompts", "as for the family %s",
                  npk_json_get_string(report, "prompt_family", ""));
    cli_field("Directory", "%s", npk_json_get_string(report, "directory", ""));
    cli_field("Model list", "%s", npk_json_get_string(report, "model_list", ""));

    if (open && !npk_json_get(open, "kernels"))
        printf("\nTo build a set, run this in OpenFlowLM's checkout:\n  %s\n",
               npk_json_get_string(open, "command", ""));

    const npk_json *environment = npk_json_get(report, "environment");
    npk_json_member any = {0};
    printf("\nNext, run this%s:\n", npk_json_next(environment, &any)
                                        ? ", and keep the exports in your shell's profile"
                                        : "");
    for (npk_json_member m = {0}; npk_json_next(environment, &m);) {
        npk_text line = {0};
        npk_shell_add_export(&line, m.key, npk_json_as_string(m.value, ""));
        printf("  %s\n", npk_text_get(&line));
        npk_text_free(&line);
    }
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
    npk_install_request request = {sizeof request,         c->operands[0],
                                   cli_value(c, "remove"), cli_value(c, "base"),
                                   cli_value(c, "flm"),    cli_value(c, "runtime")};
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
    .summary = "Register a model directory with FastFlowLM or OpenFlowLM",
    .details =
        "FastFlowLM's kernels are compiled for one shape each, so DIR must fit a base model "
        "that you have pulled. It gets that model's kernels and version, under a new tag in a "
        "model list of your own. For OpenFlowLM it gets the set of kernels that has its hash, "
        "or the command that builds one. The runtime's own list, tags and models are never "
        "changed.",
    .examples = "npu-pack install my-tune --as my-tune:4b\n"
                "npu-pack install my-tune --as my-tune --base qwen3-it:4b\n"
                "npu-pack install granite --as granite:3b --runtime oflm\n"
                "npu-pack install --remove my-tune:4b\n",
    .flags =
        (const cli_flag[]){
            {"as", 0, "TAG", "NAME:SIZE, or NAME to take the base's size"},
            {"base", 0, "TAG", "the model it was tuned from; default: found by shape"},
            {"runtime", 0, "flm|oflm", "default: the one that DIR was made for"},
            {"remove", 0, "TAG", "undo an install"},
            CLI_FLAG_FLM,
            {0},
        },
    .max_operands = 1,
    .run = run,
};
