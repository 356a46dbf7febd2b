/* The public calls of npupack/pack.h. */
#include "npupack/pack.h"

#include "command/export/export.h"
#include "command/import/import.h"
#include "command/info/info.h"
#include "command/install/install.h"
#include "command/stream/stream.h"
#include "command/verify/verify.h"

static npk_status begin(npk_job *job, const npk_options *options, const char *path, npk_error *err)
{
    NPK_TRY(npk_job_init(job, options, err));
    return path ? NPK_OK : npk_fail(err, NPK_ERR_USAGE, "the path is NULL");
}

npk_status npk_describe(const char *path, const npk_options *options, char **report, npk_error *err)
{
    npk_job job;
    npk_json *tree = NULL;
    npk_status status = begin(&job, options, path, err);
    if (status == NPK_OK)
        status = npk_info(&job, path, &tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}

npk_status npk_import(const char *source, const char *dir, const npk_options *options,
                      char **report, npk_error *err)
{
    npk_job job;
    npk_json *tree = NULL;
    npk_status status = begin(&job, options, source, err);
    if (status == NPK_OK)
        status = job.options.install ? npk_import_and_install(&job, source, dir, &tree, err)
                                     : npk_import_model(&job, source, NULL, dir, &tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}

npk_status npk_stream(const char *dir, const char *from, const npk_options *options, char **report,
                      npk_error *err)
{
    npk_job job;
    npk_json *tree = NULL;

    npk_status status = begin(&job, options, dir, err);
    if (status == NPK_OK)
        status = npk_stream_dir(&job, dir, &(npk_stream_source){from, job.options.from_layout},
                                &tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}

npk_status npk_verify(const char *path, const char *against, const npk_options *options,
                      char **report, npk_error *err)
{
    npk_job job;
    npk_json *tree = NULL;
    npk_status status = begin(&job, options, path, err);
    if (status == NPK_OK)
        status = npk_verify_path(&job, path, against, &tree, err);

    return npk_job_finish(&job, status, tree, report, err);
}

npk_status npk_diff(const char *first, const char *second, const npk_options *options,
                    char **report, npk_error *err)
{
    npk_job job;
    npk_json *tree = NULL;
    npk_status status = begin(&job, options, second ? first : NULL, err);
    if (status == NPK_OK)
        status = npk_diff_models(&job, first, second, &tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}

npk_status npk_list_installed(bool bases, const npk_options *options, char **report, npk_error *err)
{
    npk_job job;
    npk_json *tree = NULL;
    npk_status status = npk_job_init(&job, options, err);
    if (status == NPK_OK)
        status = npk_list_models(&job, bases, &tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}

npk_status npk_export(const npk_export_request *request, const npk_options *options, char **report,
                      npk_error *err)
{
    npk_job job;
    npk_export_request asked;
    npk_json *tree = NULL;
    npk_status status = npk_job_init_for(&job, options, &asked, sizeof asked, request, err);
    if (status == NPK_OK)
        status = npk_export_folder(&job, &asked, &tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}

npk_status npk_install(const npk_install_request *request, const npk_options *options,
                       char **report, npk_error *err)
{
    npk_job job;
    npk_install_request asked;
    npk_json *tree = NULL;
    npk_status status = npk_job_init_for(&job, options, &asked, sizeof asked, request, err);
    if (status == NPK_OK)
        status = npk_install_model(&job, &asked, &tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}

npk_status npk_uninstall(const npk_install_request *request, const npk_options *options,
                         char **report, npk_error *err)
{
    npk_job job;
    npk_install_request asked;
    npk_json *tree = NULL;
    npk_status status = npk_job_init_for(&job, options, &asked, sizeof asked, request, err);
    if (status == NPK_OK)
        status = npk_uninstall_model(&job, &asked, &tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}
