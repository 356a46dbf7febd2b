/* The public call of npupack/tower.h. */
#include "command/tower/tower.h"

npk_status npk_convert_tower(const npk_tower_request *request, const npk_options *options,
                             char **report, npk_error *err)
{
    npk_job job;
    npk_tower_request asked;
    npk_json *tree = NULL;
    npk_status status = npk_job_init_for(&job, options, &asked, sizeof asked, request, err);
    if (status == NPK_OK)
        status = npk_tower_command(&job, &asked, &tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}
