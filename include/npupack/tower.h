/* A model's vision tower, as the file that FastFlowLM reads beside model.q4nx. */
#ifndef NPUPACK_TOWER_H
#define NPUPACK_TOWER_H

#include "npupack/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Start from NPK_TOWER_REQUEST_INIT; later releases only append fields. */
typedef struct {
    size_t size;        /* sizeof(npk_tower_request) as the caller was compiled */
    const char *source; /* an mmproj GGUF or a Hugging Face folder */
    const char *output; /* the file to write; a dry run needs none */
    const char *verify; /* in place of `output`: a file to compare with the source */
    uint32_t tile;      /* the kernels' tile width; 0 for that of the published model */
} npk_tower_request;

/* clang-format off */
#define NPK_TOWER_REQUEST_INIT {sizeof(npk_tower_request), NULL, NULL, NULL, 0}
/* clang-format on */

/* Of the options it heeds force, dry_run and allow_incomplete. Unless `report` is NULL, *report
 * gets JSON text to release with npk_report_free. After a failure that is NULL, except that a file
 * which differs from the source gives both NPK_ERR_CHECK and a report. */
NPK_API npk_status npk_convert_tower(const npk_tower_request *request, const npk_options *options,
                                     char **report, npk_error *err);

#ifdef __cplusplus
}
#endif

#endif
