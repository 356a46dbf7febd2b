/* Finds the command, runs it, and turns its outcome into output and an exit status. */
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/os.h"
#include "commands.h"
#include "terminal.h"

#define CLI_ADDRESS(name) &cli_##name##_command,
static const cli_command *const commands[] = {CLI_COMMANDS(CLI_ADDRESS) NULL};

static npk_status find_command(cli *c, const char *name)
{
    const char *nearest = NULL;
    size_t best = SIZE_MAX;
    if (*name == '-')
        return npk_fail(c->err, NPK_ERR_USAGE, "the command comes first, and %s after it", name);
    for (const cli_command *const *command = commands; *command; command++) {
        c->command = *command;
        if (npk_equal(name, c->command->name))
            return NPK_OK;
        if (cli_is_nearer(name, c->command->name, &best))
            nearest = c->command->name;
    }
    if (nearest)
        return npk_fail(c->err, NPK_ERR_USAGE, "no command '%s'; did you mean '%s'?", name,
                        nearest);
    return npk_fail(c->err, NPK_ERR_USAGE, "no command '%s'; see 'npu-pack -h'", name);
}

static npk_status start_job(cli *c)
{
    int64_t threads = 0, q2_0_group = 0;
    NPK_TRY(cli_integer(c, "threads", 1, NPK_MAX_THREADS, &threads));
    NPK_TRY(cli_integer(c, "q2_0-group", 64, 128, &q2_0_group));
    c->options = (npk_options){
        .size = sizeof c->options,
        .progress = cli_progress,
        .threads = (int)threads,
        .force = cli_has(c, "force"),
        .dry_run = cli_has(c, "dry-run"),
        .pad = cli_has(c, "pad"),
        .clamp = cli_has(c, "clamp"),
        .round_scale = cli_has(c, "round-scale"),
        .allow_incomplete = cli_has(c, "allow-incomplete"),
        .list_tensors = cli_has(c, "tensors"),
        .q2_0_group = (int)q2_0_group,
        .target = cli_value(c, "target"),
        .encoding = cli_value(c, "encoding"),
        .layout = cli_value(c, cli_has(c, "stream") ? "stream" : "layout"),
        .like = cli_value(c, "like"),
        .rules = cli_value(c, "rules"),
        .quantiser = cli_value(c, "quantiser"),
        .from_layout = cli_value(c, "from-layout"),
        .weight_layout = cli_value(c, "weight-layout"),
        .adapters = c->adapters,
        .adapter_count = (size_t)c->adapter_count,
        .flm_dir = cli_value(c, "flm"),
        .tower = cli_value(c, "tower"),
        .notice = cli_keep_notice,
        .notice_user = c,
    };
    return npk_job_init(&c->job, &c->options, c->err);
}

static bool asks_for_help(const char *word)
{
    return npk_equal(word, "-h") || npk_equal(word, "--help") || npk_equal(word, "help");
}

static npk_status dispatch(cli *c, int argc, char **argv)
{
    if (argc < 2 || (argc == 2 && asks_for_help(argv[1]))) {
        cli_print_overview(commands);
        return argc < 2 ? npk_fail(c->err, NPK_ERR_USAGE, "no command given") : NPK_OK;
    }
    if (npk_equal(argv[1], "--version")) {
        printf("npu-pack %s\n", npk_version());
        return NPK_OK;
    }
    bool help = asks_for_help(argv[1]);
    NPK_TRY(find_command(c, argv[1 + help]));
    if (!help)
        NPK_TRY(cli_parse(c, argc - 2, argv + 2));
    if (help || cli_has(c, "help")) {
        cli_print_help(c->command);
        return NPK_OK;
    }
    c->json = cli_has(c, "json");
    c->quiet = cli_has(c, "quiet");
    NPK_TRY(start_job(c));
    cli_terminal_begin(!c->quiet);
    return c->command->run(c);
}

static void print_json_error(npk_status status, const char *message)
{
    npk_text quoted = {0};
    npk_text_quote(&quoted, message, strlen(message));
    printf("{\"error\": {\"status\": %d, \"message\": %s}}\n", (int)status,
           quoted.failed ? "\"out of memory\"" : quoted.data);
    npk_text_free(&quoted);
}

int main(int argc, char **argv)
{
    npk_error err = {0};
    cli c = {.err = &err};
    if (!(argv = npk_os_begin_program(&argc, argv))) {
        cli_print_error("out of memory");
        return NPK_ERR_SYSTEM;
    }
    for (int i = 1; i < argc; i++) /* known early, so that wrong usage is reported as JSON too */
        c.json |= npk_equal(argv[i], "--json");

    npk_status status = dispatch(&c, argc, argv);
    cli_flush_notices(&c);
    if (status == NPK_OK && (fflush(stdout) != 0 || ferror(stdout)))
        status = npk_fail(&err, NPK_ERR_SYSTEM, "cannot write to standard output");
    if (status != NPK_OK && c.json && !c.reported)
        print_json_error(status, err.message);
    if (status != NPK_OK)
        cli_print_error(err.message);
    npk_job_free(&c.job);
    fflush(stdout);
    cli_raise_pending_signal();
    return (int)status;
}
