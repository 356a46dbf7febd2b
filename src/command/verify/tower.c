#include "tower/tower.h"

#include "base/files.h"
#include "command/verify/passes.h"
#include "q4nx/records.h"

static npk_status compare(npk_verifier *v, const char *source, const char *dir, const char *name,
                          npk_json *report, npk_error *err)
{
    npk_tower *tower;
    npk_path path;
    npk_error reason;
    NPK_TRY(npk_path_join(&path, dir, name, err));
    npk_status status = npk_tower_open(v->job, source, 0, &tower, &reason);
    if (!tower && !v->job->options.tower && (status == NPK_OK || status == NPK_ERR_INPUT)) {
        npk_notice(v->job, "%s is not compared; give its source as --tower", name);
        return NPK_OK;
    }
    if (!tower)
        return status == NPK_OK ? npk_tower_refuse_lacking(source, err)
                                : npk_fail(err, status, "%s", reason.message);
    status = npk_tower_check(v->job, tower, path.text, &v->problems, &reason);
    npk_tower_free(tower);
    npk_json_put_string(report, "tower", name);
    return npk_notes_absorb(&v->problems, name, status, &reason, err);
}

npk_status npk_verify_tower(npk_verifier *v, const char *dir, npk_json *report, npk_error *err)
{
    const char *name = npk_json_get_string(v->model->config, NPK_TOWER_KEY, NULL);
    const char *given = v->job->options.tower, *recorded_as;
    bool is_there = name && npk_path_is_entry_name(name) && npk_dir_has(dir, name);
    bool is_ours = name && v->manifest && npk_json_get(v->manifest->file_checksums, name);
    if (!is_there && (given || is_ours))
        npk_notes_add(name && !given ? v->faults : &v->problems, name ? name : NPK_CONFIG_FILE,
                      name ? "is the config's vision tower, but is missing"
                           : "names no vision tower");
    if (!is_there)
        return NPK_OK;

    /* A link leads to the tower of --like, which the source's need not be. */
    npk_path path;
    NPK_TRY(npk_path_join(&path, dir, name, err));
    bool is_borrowed = v->manifest && npk_os_is_link(path.text);
    if (given || (v->source && !is_borrowed))
        return compare(v, given ? given : v->source->path, dir, name, report, err);
    if (!is_ours || is_borrowed)
        return NPK_OK;
    NPK_TRY(npk_record_find(v->manifest->file_checksums, dir, name, &recorded_as, err));
    if (!npk_equal(recorded_as, name))
        npk_notice(v->job,
                   "%s is not the file that the import wrote; --tower compares it with a "
                   "source",
                   name);
    return NPK_OK;
}
