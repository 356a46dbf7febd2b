/* The public calls of npupack/pack.h. */
#include "npupack/pack.h"

#include "pack/import.h"
#include "pack/info.h"
#include "pack/stream.h"
#include "pack/verify.h"

npk_status npk_describe(const char *path, const npk_options *options, char **report, npk_error *err)
{
    npk_job job;
    npk_json *tree = NULL;
    npk_status status = npk_job_init(&job, options, err);
    if (status == NPK_OK)
        status = npk_info(&job, path, &tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}

npk_status npk_import(const char *source, const char *dir, const npk_options *options,
                      char **report, npk_error *err)
{
    npk_job job;
    npk_json *tree = NULL;
    npk_status status = npk_job_init(&job, options, err);
    if (status == NPK_OK)
        status = npk_import_model(&job, source, dir, NPK_REQUANT_SEARCH, &tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}

npk_status npk_stream(const char *dir, const char *from, const npk_options *options, char **report,
                      npk_error *err)
{
    npk_job job;
    npk_json *tree = NULL;
    npk_status status = npk_job_init(&job, options, err);
    if (status == NPK_OK)
        status = npk_stream_dir(&job, dir, &(npk_stream_source){from, NULL}, &tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}

npk_status npk_verify(const char *path, const char *against, const npk_options *options,
                      char **report, npk_error *err)
{
    npk_job job;
    npk_json *tree = NULL;
    npk_status status = npk_job_init(&job, options, err);
    if (status == NPK_OK)
        status = npk_verify_path(&job, path, against, &tree, err);
    if (status == NPK_OK)
        status = npk_verify_verdict(tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}
