/* The public calls of npupack/core.h. */
#include <stdlib.h>
#include <string.h>

#include "npupack/core.h"

const char *npk_version(void)
{
    return NPK_VERSION;
}

void npk_report_free(char *report)
{
    free(report);
}

void npk_options_init(npk_options *options, size_t size)
{
    if (options && size >= sizeof options->size) {
        memset(options, 0, size);
        options->size = size;
    }
}
