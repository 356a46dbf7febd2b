/* An import that ends in `install`. */
#include "base/files.h"
#include "command/import/import.h"
#include "command/install/install.h"
#include "target/flm_home.h"
#include "target/target.h"

/* An import may have taken an hour, so its directory outlives a failure to install. */
static npk_status install(npk_job *job, const npk_install_request *request, bool is_temporary,
                          npk_json *report, npk_error *err)
{
    npk_json *installed;
    npk_error why;
    npk_status status = npk_install_model(job, request, &installed, &why);
    if (status != NPK_OK)
        return npk_fail(
            err, status,
            "%.3000s\nThe model is imported. Once that is mended, run: npu-pack install %s --as %s",
            why.message, npk_shell_word(request->dir).text, npk_shell_word(request->tag).text);
    npk_json_put(report, "install", installed);
    if (!is_temporary)
        return NPK_OK;
    npk_json_put_shared(report, "output",
                        npk_json_get(npk_json_get(report, "install"), "directory"));
    return npk_remove_tree(request->dir, err);
}

npk_status npk_import_and_install(npk_job *job, const char *source, const char *dir,
                                  npk_json **report, npk_error *err)
{
    const npk_options *options = &job->options;
    npk_path temporary;
    *report = NULL;
    const npk_target *target = *npk_targets;
    NPK_TRY(npk_target_parse(options->target, &target, err));
    if (!target->places)
        return npk_fail(err, NPK_ERR_USAGE,
                        "--install is for FastFlowLM and OpenFlowLM; %s needs no installing",
                        target->label);
    NPK_TRY(npk_flm_root(target, &temporary, err));
    NPK_TRY(npk_path_printf(&temporary, err, "%s/imported-%llx", temporary.text,
                            (unsigned long long)npk_os_unique_number()));
    npk_install_request request = {sizeof request,   dir ? dir : temporary.text,
                                   options->install, options->install_base,
                                   options->flm_dir, target->name};
    if (!options->dry_run)
        NPK_TRY(npk_install_check(job, &request, err));
    NPK_TRY(
        npk_import_model(job, source, target, options->dry_run ? dir : request.dir, report, err));
    npk_status status = options->dry_run ? NPK_OK : install(job, &request, !dir, *report, err);
    if (status != NPK_OK) {
        npk_json_free(*report);
        *report = NULL;
    }
    return status;
}
