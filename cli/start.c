/* Finds a command, and makes its options from its flags. */
#include "commands.h"

#define CLI_ADDRESS(name) &cli_##name##_command,
const cli_command *const cli_commands[] = {CLI_COMMANDS(CLI_ADDRESS) NULL};

npk_status cli_find_command(cli *c, const char *name)
{
    const char *nearest = NULL;
    size_t best = SIZE_MAX;
    if (*name == '-')
        return npk_fail(c->err, NPK_ERR_USAGE, "the command comes first, and %s after it", name);
    for (const cli_command *const *command = cli_commands; *command; command++) {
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

npk_status cli_start_job(cli *c, npk_progress_fn progress)
{
    int64_t threads = 0, q2_0_group = 0;
    NPK_TRY(cli_integer(c, "threads", 1, NPK_MAX_THREADS, &threads));
    NPK_TRY(cli_integer(c, "q2_0-group", 64, 128, &q2_0_group));
    c->options = (npk_options){
        .size = sizeof c->options,
        .progress = progress,
        .progress_user = c,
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
