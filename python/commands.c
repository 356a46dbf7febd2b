/* The program's commands, run for the Python module. */
#include "commands.h"

#include "bridge.h"

typedef struct {
    cli c; /* first, since the callbacks are given its address */
    const npk_python_request *request;
    bool cancelled;
    npk_model **model;
} call;

static bool tell(call *self, npk_python_event event)
{
    self->cancelled = self->cancelled || !self->request->listen(&event);
    return !self->cancelled;
}

static bool tell_progress(void *self, const char *stage, uint64_t done, uint64_t total)
{
    return tell(self,
                (npk_python_event){.stage = stage ? stage : "", .done = done, .total = total});
}

static void tell_notice(void *user, const char *message)
{
    call *self = user;
    if (!self->c.quiet)
        tell(self, (npk_python_event){.notice = message});
}

static npk_status parse(cli *c, const npk_python_request *request)
{
    int count = 0;
    while (request->operands[count])
        count++;
    NPK_TRY(cli_parse(c, count, request->operands));
    /* One at a time, so that a flag without its value cannot take the next word. */
    for (char **flag = request->flags; *flag; flag++)
        NPK_TRY(cli_parse(c, 1, flag));
    if (cli_has(c, "help"))
        return npk_fail(c->err, NPK_ERR_USAGE, "for help, run 'npu-pack %s -h'", c->command->name);
    c->json = true;
    c->quiet = cli_has(c, "quiet");
    return NPK_OK;
}

static npk_status run(call *self)
{
    cli *c = &self->c;
    NPK_TRY(parse(c, self->request));
    npk_status status = cli_start_job(c, tell_progress);
    c->options.notice = c->job.options.notice = tell_notice;
    if (status == NPK_OK)
        status = c->command->run(c);
    return npk_job_finish(&c->job, status, NULL, NULL, c->err);
}

npk_status npk_python_command(const char *name, const npk_python_request *request, char **report,
                              npk_error *err)
{
    npk_text text = {0};
    call self = {.c = {.err = err, .kept = &text}, .request = request};
    npk_status status = cli_find_command(&self.c, name);
    if (status == NPK_OK)
        status = run(&self);
    *report = text.data;
    return status;
}

static npk_status open_model(cli *c)
{
    return npk_model_open(c->operands[0], &c->options, ((call *)c)->model, c->err);
}

static const cli_flag model_flags[] = {
    {"allow-incomplete", 0, NULL, "leave out the tensors that cannot be read"},
    CLI_FLAG_LORA,
    CLI_FLAG_TARGET,
    CLI_FLAG_ENCODING,
    CLI_FLAG_CLAMP,
    CLI_FLAG_ROUND_SCALE,
    CLI_FLAG_Q2_0,
    CLI_FLAG_RULES,
    CLI_FLAG_FLM,
    {0},
};

npk_status npk_python_model_open(const npk_python_request *request, npk_model **model,
                                 npk_error *err)
{
    static const cli_command command = {
        .name = "Model",
        .usage = "PATH",
        .flags = model_flags,
        .min_operands = 1,
        .max_operands = 1,
        .run = open_model,
    };
    call self = {.c = {.command = &command, .err = err}, .request = request, .model = model};
    return run(&self);
}
