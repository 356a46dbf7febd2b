/* The public calls of npupack/pack.h. */
#include "npupack/pack.h"

#include "command/import/import.h"
#include "command/info/info.h"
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
        status = npk_import_model(&job, source, dir, NPK_REQUANT_SEARCH, &tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}

npk_status npk_stream(const char *dir, const char *from, const npk_options *options, char **report,
                      npk_error *err)
{
    npk_job job;
    npk_json *tree = NULL;
    npk_stream_source images = {from, NULL};
    npk_status status = begin(&job, options, dir, err);
    if (status == NPK_OK)
        status = npk_stream_dir(&job, dir, from ? &images : NULL, &tree, err);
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
    if (status == NPK_OK)
        status = npk_verify_verdict(tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}
