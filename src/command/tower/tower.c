#include "command/tower/tower.h"

#include <inttypes.h>

#include "base/files.h"
#include "base/output.h"
#include "tower/tower.h"

typedef struct {
    npk_job *job;
    const npk_tower_request *asked;
    npk_tower *tower;
    npk_output output;
    npk_notes problems;
    double error;
    npk_json *report;
} command;

static npk_status check_request(const command *c, npk_error *err)
{
    const npk_tower_request *asked = c->asked;
    bool dry_run = c->job->options.dry_run;
    if (asked->verify && (asked->output || dry_run))
        return npk_fail(err, NPK_ERR_USAGE,
                        "--verify writes nothing, so it takes neither -o nor --dry-run");
    if (!asked->source || !(asked->output || asked->verify || dry_run))
        return npk_fail(err, NPK_ERR_USAGE,
                        "a tower needs a source, and -o FILE, --verify FILE or --dry-run");
    return NPK_OK;
}

static void notice_doubts(const command *c)
{
    const npk_published_tower *published = c->tower->published;
    if (!published)
        npk_notice(c->job, "no published model has this geometry, so FastFlowLM may have no "
                           "kernels for it");
    else if (!c->tower->as_published)
        npk_notice(c->job, "%s has this geometry, and its kernels want a tile width of %" PRIu32,
                   published->tag, published->tile);
}

static npk_status write_file(command *c, npk_error *err)
{
    const char *path = c->asked->output;
    NPK_TRY(npk_files_check_spared(&c->tower->arena, path, err));
    if (npk_os_kind(path) == NPK_DIRECTORY)
        return npk_fail(err, NPK_ERR_USAGE, "%s is a directory; name a file, such as %s in it",
                        path, c->tower->family->file_name);
    NPK_TRY(npk_output_begin_file(&c->output, path, c->job->options.force, c->tower->bytes, err));
    return npk_tower_write(c->job, c->tower, c->output.file, &c->error, err);
}

static npk_json *describe(const command *c)
{
    npk_json *report = npk_tower_json(c->tower);
    if (c->asked->verify) {
        npk_json_put_string(report, "path", c->asked->verify);
        npk_json_put_bool(report, "ok", !npk_notes_count(&c->problems));
        npk_json_put(report, "problems", npk_notes_json(&c->problems));
        return report;
    }
    npk_json_put_optional(report, "output", c->asked->output);
    npk_json_put_bool(report, "dry_run", c->job->options.dry_run);
    if (!c->job->options.dry_run)
        npk_json_put(report, "rounding_error", npk_json_real(c->error, 4));
    return report;
}

static npk_status run(command *c, npk_error *err)
{
    const npk_tower_request *asked = c->asked;
    bool writes = asked->output && !c->job->options.dry_run;
    NPK_TRY(check_request(c, err));
    c->job->need = c->job->options.dry_run ? NPK_NEEDS_ALL_BUT_WEIGHTS : NPK_NEEDS_ALL;
    NPK_TRY(npk_tower_open(c->job, asked->source, asked->tile, &c->tower, err));
    if (!c->tower)
        return npk_tower_refuse_lacking(asked->source, err);
    NPK_TRY(asked->verify ? npk_tower_check(c->job, c->tower, asked->verify, &c->problems, err)
                          : npk_tower_require_tile(c->tower, err));
    notice_doubts(c);
    if (writes)
        NPK_TRY(write_file(c, err));
    c->report = describe(c);
    if (!c->report || !npk_json_is_whole(c->report))
        return npk_no_memory(err);
    size_t count = npk_notes_count(&c->problems);
    if (count)
        return npk_fail(err, NPK_ERR_CHECK, "%s: %zu problem%s in %s", asked->verify, count,
                        count == 1 ? "," : "s, the first", npk_notes_at(&c->problems, 0)->subject);
    return writes ? npk_output_commit_file(&c->output, err) : NPK_OK;
}

npk_status npk_tower_command(npk_job *job, const npk_tower_request *asked, npk_json **report,
                             npk_error *err)
{
    command c = {.job = job, .asked = asked};
    npk_status status = run(&c, err);
    *report = status == NPK_OK || status == NPK_ERR_CHECK ? npk_json_share(c.report) : NULL;
    npk_json_free(c.report);
    npk_notes_free(&c.problems);
    npk_output_release(&c.output);
    npk_tower_free(c.tower);
    return status;
}
