/* Printing a command's report and notices. */
#include <stdio.h>

#include "cli.h"
#include "terminal.h"

void cli_keep_notice(void *user, const char *message)
{
    npk_notice(&((cli *)user)->job, "%s", message);
}

void cli_flush_notices(cli *c)
{
    cli_progress_clear();
    for (size_t i = 0; !c->quiet && i < npk_notes_count(&c->job.notices); i++)
        cli_print_notice(npk_notes_at(&c->job.notices, i)->message);
    npk_notes_free(&c->job.notices);
}

static npk_status print(cli *c, const char *report, cli_render_fn render)
{
    if (c->kept) {
        npk_text_add(c->kept, report, strlen(report));
        return npk_text_check(c->kept, c->err);
    }
    cli_flush_notices(c);
    if (c->json) {
        fputs(report, stdout);
    } else if (!c->quiet) {
        npk_json *tree;
        NPK_TRY(npk_json_parse_report(report, &tree, c->err));
        render(tree);
        npk_json_free(tree);
    }
    c->reported = true;
    return NPK_OK;
}

npk_status cli_report(cli *c, npk_status status, char *report, cli_render_fn render)
{
    npk_status printed = report ? print(c, report, render) : NPK_OK;
    npk_report_free(report);
    return printed == NPK_OK ? status : printed;
}

npk_status cli_report_tree(cli *c, npk_json *report, cli_render_fn render)
{
    npk_text text = {0};
    npk_status status = npk_job_report(&c->job, report, &text, c->err);
    npk_json_free(report);
    if (status == NPK_OK)
        status = print(c, text.data, render);
    npk_text_free(&text);
    return status;
}
