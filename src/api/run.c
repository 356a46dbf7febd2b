/* The public calls of npupack/run.h. */
#include "command/run/chat.h"
#include "command/run/evaluate.h"
#include "command/run/generate.h"

npk_status npk_generate(const npk_generate_request *request, const npk_options *options,
                        char **report, npk_error *err)
{
    npk_job job;
    npk_generate_request asked;
    npk_json *tree = NULL;
    npk_status status = npk_job_init_for(&job, options, &asked, sizeof asked, request, err);
    if (status == NPK_OK)
        status = npk_generate_text(&job, &asked, &tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}

npk_status npk_chat(const npk_chat_request *request, const npk_options *options, char **report,
                    npk_error *err)
{
    npk_job job;
    npk_chat_request asked;
    npk_json *tree = NULL;
    npk_status status = npk_job_init_for(&job, options, &asked, sizeof asked, request, err);
    if (status == NPK_OK)
        status = npk_chat_with(&job, &asked, &tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}

npk_status npk_evaluate(const npk_evaluate_request *request, const npk_options *options,
                        char **report, npk_error *err)
{
    npk_job job;
    npk_evaluate_request asked;
    npk_json *tree = NULL;
    npk_status status = npk_job_init_for(&job, options, &asked, sizeof asked, request, err);
    if (status == NPK_OK)
        status = npk_evaluate_model(&job, &asked, &tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}
