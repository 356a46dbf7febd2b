/* The public call of npupack/convert.h. */
#include "command/convert/convert.h"

npk_status npk_convert(const npk_conversion *conversion, const npk_options *options, char **report,
                       npk_error *err)
{
    npk_job job;
    npk_conversion asked;
    npk_json *tree = NULL;
    npk_status status = npk_job_init_for(&job, options, &asked, sizeof asked, conversion, err);
    if (status == NPK_OK)
        status = npk_convert_tensor(&job, &asked, &tree, err);
    return npk_job_finish(&job, status, tree, report, err);
}
