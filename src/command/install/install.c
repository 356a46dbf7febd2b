#include "command/install/install.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/files.h"
#include "command/install/compare.h"
#include "command/install/entry.h"
#include "command/install/files.h"
#include "command/install/receipt.h"
#include "target/flm_bases.h"

typedef struct {
    npk_job *job;
    const npk_target *runtime; /* NULL until it is known */
    npk_flm_list list;
    npk_flm_tag tag;
    npk_path name, dir; /* of the model's folder */
} installer;

typedef npk_status (*install_step)(installer *in, const npk_install_request *request,
                                   npk_json *report, npk_error *err);

static npk_status name_folder(installer *in, npk_error *err)
{
    NPK_TRY(npk_path_printf(&in->name, err, "%s-%s-local", in->tag.model, in->tag.size));
    return npk_path_join(&in->dir, in->list.models.text, in->name.text, err);
}

static npk_status refuse_foreign_tag(const npk_flm_entry *entry, const char *advice, npk_error *err)
{
    if (!entry || npk_json_get(entry->json, NPK_FLM_OURS))
        return NPK_OK;
    return npk_fail(err, NPK_ERR_USAGE, "%s is an official model, or was added by hand; %s",
                    entry->tag, advice);
}

/* A folder that is empty, or has a receipt but no entry, is what a killed run left. */
static npk_status check_paths(installer *in, bool is_listed, npk_error *err)
{
    npk_path link;
    npk_list names = {0};
    NPK_TRY(npk_path_join(&link, in->list.home.kernels.text, in->name.text, err));
    if (!is_listed && npk_os_kind(in->dir.text) == NPK_DIRECTORY &&
        !npk_dir_has(in->dir.text, NPK_RECEIPT_FILE))
        NPK_TRY(npk_os_list(in->dir.text, &in->list.arena, &names, err));
    if (!names.count && (npk_os_kind(link.text) == NPK_MISSING || npk_os_is_link(link.text) ||
                         npk_is_stand_in(link.text)))
        return NPK_OK;
    return npk_fail(err, NPK_ERR_USAGE,
                    "%s exists, and install did not make it; choose another tag",
                    names.count ? in->dir.text : link.text);
}

static npk_status check_vacant(installer *in, npk_error *err)
{
    const npk_flm_entry *entry = npk_flm_list_find(&in->list, &in->tag);
    NPK_TRY(refuse_foreign_tag(entry, "choose another tag", err));
    if (entry && !in->job->options.force)
        return npk_fail(err, NPK_ERR_USAGE, "%s is installed; give --force to replace it",
                        entry->tag);
    for (size_t i = 0; i < in->list.entries.count; i++) {
        const npk_flm_entry *other = in->list.entries.items[i];
        if (other != entry && other->name && strcasecmp(other->name, in->name.text) == 0)
            return npk_fail(err, NPK_ERR_USAGE, "the folder %s belongs to %s; choose another tag",
                            other->name, other->tag);
    }
    return check_paths(in, entry != NULL, err);
}

/* A name without a size means its bytewise first size, and one that ends in -core another backend.
 */
static npk_status check_tag_is_harmless(const installer *in, npk_error *err)
{
    const char *first = NULL;
    const npk_json *sizes = npk_json_get(npk_json_get(in->list.tree, "models"), in->tag.model);
    for (npk_json_member m = {0}; npk_json_next(sizes, &m);)
        if (!npk_json_get(m.value, NPK_FLM_OURS) && (!first || strcmp(m.key, first) < 0))
            first = m.key;
    if (first && strcmp(in->tag.size, first) < 0)
        return npk_fail(err, NPK_ERR_USAGE,
                        "with %s installed, %s would take the plain name %s for it "
                        "instead of the official %s:%s; choose another tag",
                        in->tag.text, in->runtime->label, in->tag.model, in->tag.model, first);
    if (npk_ends_with(in->tag.model, "-core"))
        return npk_fail(
            err, NPK_ERR_USAGE,
            "FastFlowLM runs a name that ends in -core on another backend; choose another tag");
    return NPK_OK;
}

static void notice_rope(npk_job *job, const npk_model *model)
{
    const npk_flm_base *nearest = model ? npk_flm_find_base(model).base : NULL;
    if (nearest)
        npk_flm_notice_rope(job, model, nearest);
}

/* After an upgrade a base may have new kernels, which the weights installed for the old ones need
 * not fit. */
static void notice_outdated(const installer *in)
{
    for (size_t i = 0; i < in->list.entries.count; i++) {
        const npk_flm_entry *entry = in->list.entries.items[i];
        const char *base_tag =
            npk_json_get_string(npk_json_get(entry->json, NPK_FLM_OURS), "base", NULL);
        npk_flm_tag tag;
        if (!base_tag || npk_equal(entry->tag, in->tag.text) ||
            npk_flm_tag_parse(&tag, base_tag, NULL) != NPK_OK)
            continue;
        const npk_flm_entry *base = npk_flm_list_find(&in->list, &tag);
        const char *then = npk_json_get_string(entry->json, "flm_min_version", "");
        const char *now = base ? npk_json_get_string(base->json, "flm_min_version", then) : then;
        if (!npk_equal(then, now))
            npk_notice(in->job,
                       "%s was installed for the kernels of %s in FastFlowLM %s, and those are now "
                       "of %s; pull that base, and import and install the model again",
                       entry->tag, base_tag, then, now);
    }
}

static void report_places(const installer *in, npk_json *report)
{
    npk_json_put_string(report, "tag", in->tag.text);
    npk_json_put_string(report, "runtime", in->runtime->name);
    npk_json_put_string(report, "directory", in->dir.text);
    npk_json_put_string(report, "model_list", in->list.home.list.text);
}

static npk_status report_use(const installer *in, const npk_flm_model *model,
                             const npk_install_base *base, npk_json *report, npk_error *err)
{
    const npk_flm_home *home = &in->list.home;
    const npk_places *places = in->runtime->places;
    bool has_base = base->kernels.text[0];
    npk_path above_kernels;
    NPK_TRY(npk_path_parent(&above_kernels, home->kernels.text, err));
    npk_json *environment = npk_json_object();
    if (!home->list_is_named)
        npk_json_put_string(environment, places->list_variable, home->list.text);
    if (!home->kernels_are_named && !places->finds_own_list)
        npk_json_put_string(environment, places->kernels_variable, above_kernels.text);
    report_places(in, report);
    npk_json_put_optional(report, "base", has_base ? base->entry->tag : NULL);
    npk_json_put_string(report, "flm_version", npk_install_version(base));
    npk_json_put_optional(report, "kernels", has_base ? base->kernels.text : NULL);
    if (base->open)
        npk_json_put(report, "oflm",
                     npk_oflm_kernels_json(base->open, model->opened, in->dir.text));
    npk_json_put(report, "environment", environment);
    npk_json_put(report, "command", npk_json_stringf("%s run %s", in->runtime->name, in->tag.text));
    return NPK_OK;
}

static npk_status put_in_place(installer *in, const npk_flm_model *model,
                               const npk_install_base *base, npk_json *report, npk_error *err)
{
    npk_json *entry = npk_install_entry(in->job, model, base, in->name.text);
    NPK_TRY(npk_json_own(&in->list.arena, entry, err));
    npk_json_put_string(report, "prompt_family",
                        npk_json_get_string(npk_json_get(entry, "details"), "family", ""));
    npk_json *files = npk_json_get(entry, "files");
    if (!npk_json_is_whole(entry))
        return npk_no_memory(err);
    NPK_TRY(npk_install_write_files(in->job, model, base, in->dir.text, in->tag.text, files, err));
    NPK_TRY(base->kernels.text[0]
                ? npk_flm_link_kernels(&in->list.home, in->name.text, base->kernels.text, err)
                : npk_flm_unlink_kernels(&in->list.home, in->name.text, err));
    npk_json_put_shared(report, "files", files);
    return npk_flm_list_commit(&in->list, &in->tag, entry, err);
}

static npk_status take_size_of_base(installer *in, const npk_install_base *base, npk_error *err)
{
    npk_path full;
    if (!base->kernels.text[0])
        return npk_fail(err, NPK_ERR_USAGE, "no base model gives %s a size; name one, as in %s:4b",
                        in->tag.text, in->tag.text);
    NPK_TRY(npk_path_printf(&full, err, "%s%s", in->tag.model, strchr(base->entry->tag, ':')));
    return npk_flm_tag_parse(&in->tag, full.text, err);
}

static npk_status add_model(installer *in, const npk_install_request *request, npk_json *report,
                            npk_error *err)
{
    npk_flm_model model;
    npk_install_base base = {0};
    NPK_TRY(npk_install_open_model(in->job, &in->list.arena, request->dir, &model, err));
    const npk_target *made_for = model.opened ? model.opened->encoding->target : *npk_targets;
    bool is_open = made_for->builds_kernels;
    if (!in->runtime)
        in->runtime = is_open ? made_for : *npk_targets;
    if (is_open && in->runtime != made_for)
        return npk_refuse(err, "%s was made for %s. For %s, import the model with --target %s",
                          model.path, made_for->label, in->runtime->label, in->runtime->name);
    NPK_TRY(npk_flm_list_open(&in->list, in->runtime, request->flm_dir, err));
    npk_status found =
        is_open ? npk_install_find_open_base(in->job, &in->list, &model, request->base, &base, err)
                : npk_install_find_base(&in->list, &model, request->base, &base, err);
    if (found == NPK_ERR_INPUT && !is_open && in->runtime->builds_kernels)
        npk_error_prefix(err, "%s was made for %s's kernels, and --target %s would need no base",
                         model.path, made_for->label, in->runtime->name);
    NPK_TRY(found);
    if (!in->tag.size[0])
        NPK_TRY(take_size_of_base(in, &base, err));
    NPK_TRY(name_folder(in, err));
    NPK_TRY(check_vacant(in, err));
    NPK_TRY(check_tag_is_harmless(in, err));
    if (!is_open)
        notice_rope(in->job, model.opened);
    NPK_TRY(npk_install_compare_towers(in->job, &in->list.arena, &model, &base, err));
    notice_outdated(in);
    NPK_TRY(report_use(in, &model, &base, report, err));
    return put_in_place(in, &model, &base, report, err);
}

/* A tag without a size gets its base's, which is not known yet. */
static npk_status check_tag(installer *in, const npk_install_request *request, npk_json *report,
                            npk_error *err)
{
    (void)report;
    NPK_TRY(npk_flm_list_open(&in->list, in->runtime, request->flm_dir, err));
    if (!in->tag.size[0])
        return NPK_OK;
    NPK_TRY(name_folder(in, err));
    NPK_TRY(check_vacant(in, err));
    return check_tag_is_harmless(in, err);
}

/* The first that has the tag as one of ours. */
static const npk_target *likely_runtime(installer *in, const char *share)
{
    npk_list installed = {0};
    size_t length = strlen(in->tag.text);
    npk_flm_list_installed(share, &in->list.arena, &installed, NULL);
    for (size_t i = 0; i < installed.count; i++) {
        const npk_flm_installed *model = installed.items[i];
        if (model->is_ours && npk_starts_with(model->tag, in->tag.text) &&
            model->tag[length] == (in->tag.size[0] ? '\0' : ':'))
            return model->runtime;
    }
    return *npk_targets;
}

static npk_status remove_model(installer *in, const npk_install_request *request, npk_json *report,
                               npk_error *err)
{
    if (!in->runtime)
        in->runtime = likely_runtime(in, request->flm_dir);
    NPK_TRY(npk_flm_list_open(&in->list, in->runtime, request->flm_dir, err));
    const npk_flm_entry *entry = npk_flm_list_find(&in->list, &in->tag);
    char advice[64];
    snprintf(advice, sizeof advice, "'%s remove' is for those", in->runtime->name);
    NPK_TRY(refuse_foreign_tag(entry, advice, err));
    if (entry)
        NPK_TRY(npk_flm_tag_parse(&in->tag, entry->tag, err));
    NPK_TRY(name_folder(in, err));
    if (!entry && !npk_dir_has(in->dir.text, NPK_RECEIPT_FILE))
        return npk_fail(err, NPK_ERR_USAGE,
                        "%s is not installed; '%s list' shows the tags, as NAME:SIZE", in->tag.text,
                        in->runtime->name);
    for (size_t i = 0; !entry && i < in->list.entries.count; i++) {
        const npk_flm_entry *other = in->list.entries.items[i];
        if (npk_equal(other->name, in->name.text))
            return npk_fail(err, NPK_ERR_USAGE, "%s is not installed; did you mean %s?",
                            in->tag.text, other->tag);
    }
    report_places(in, report);
    npk_json_put_bool(report, "removed", true);
    if (entry)
        NPK_TRY(npk_flm_list_commit(&in->list, &in->tag, NULL, err));
    NPK_TRY(npk_flm_unlink_kernels(&in->list.home, in->name.text, err));
    return npk_install_remove_files(in->job, in->dir.text, err);
}

static npk_status with_list(install_step step, npk_job *job, const npk_install_request *request,
                            npk_json **report, npk_error *err)
{
    *report = NULL;
    if (!request->tag || (step == add_model && !request->dir))
        return npk_fail(err, NPK_ERR_USAGE, "the request's `tag` or `dir` is NULL");
    const npk_target *runtime = npk_target_named(request->runtime);
    if (request->runtime && !(runtime && runtime->places))
        return npk_fail(err, NPK_ERR_USAGE, "the runtime is '%s'; expected flm or oflm",
                        request->runtime);
    installer *in = calloc(1, sizeof *in);
    *report = npk_json_object();
    npk_status status =
        in && *report ? npk_flm_tag_parse(&in->tag, request->tag, err) : npk_no_memory(err);
    if (status == NPK_OK) {
        in->job = job;
        in->runtime = runtime;
        status = step(in, request, *report, err);
        npk_flm_list_close(&in->list);
    }
    free(in);
    if (status != NPK_OK) {
        npk_json_free(*report);
        *report = NULL;
    }
    return status;
}

npk_status npk_install_model(npk_job *job, const npk_install_request *request, npk_json **report,
                             npk_error *err)
{
    return with_list(add_model, job, request, report, err);
}

npk_status npk_install_check(npk_job *job, const npk_install_request *request, npk_error *err)
{
    npk_json *report;
    npk_status status = with_list(check_tag, job, request, &report, err);
    npk_json_free(report);
    return status;
}

npk_status npk_uninstall_model(npk_job *job, const npk_install_request *request, npk_json **report,
                               npk_error *err)
{
    return with_list(remove_model, job, request, report, err);
}
