/* Finds the command, runs it, and turns its outcome into output and an exit status. */
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/os.h"
#include "commands.h"
#include "terminal.h"

static bool asks_for_help(const char *word)
{
    return npk_equal(word, "-h") || npk_equal(word, "--help") || npk_equal(word, "help");
}

static npk_status dispatch(cli *c, int argc, char **argv)
{
    if (argc < 2 || (argc == 2 && asks_for_help(argv[1]))) {
        cli_print_overview(cli_commands);
        return argc < 2 ? npk_fail(c->err, NPK_ERR_USAGE, "no command given") : NPK_OK;
    }
    if (npk_equal(argv[1], "--version")) {
        printf("npu-pack %s\n", npk_version());
        return NPK_OK;
    }
    bool help = asks_for_help(argv[1]);
    NPK_TRY(cli_find_command(c, argv[1 + help]));
    if (!help)
        NPK_TRY(cli_parse(c, argc - 2, argv + 2));
    if (help || cli_has(c, "help")) {
        cli_print_help(c->command);
        return NPK_OK;
    }
    c->json = cli_has(c, "json");
    c->quiet = cli_has(c, "quiet");
    NPK_TRY(cli_start_job(c, cli_progress));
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
