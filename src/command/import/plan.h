/* The plan of an import: plain data, settled from headers before a byte is written. */
#ifndef NPK_COMMAND_IMPORT_PLAN_H
#define NPK_COMMAND_IMPORT_PLAN_H

#include "format/manifest.h"
#include "q4nx/slots.h"

/* One entry of the container. Writing it fills in the record's error and checksum. */
typedef struct {
    const npk_slot *slot; /* its entry's offset counts from the end of the header */
    npk_manifest_tensor record;
} npk_step;

typedef struct {
    npk_arena arena;
    const npk_model *model;
    const npk_encoding *encoding;
    npk_sizes sizes; /* as they are stored */

    npk_step *steps; /* in file order */
    size_t count;
    npk_text header; /* the container's first bytes */
    uint64_t file_bytes;

    npk_list dropped; /* names of source tensors that are left out on purpose */
    npk_notes gaps;   /* tensors that cannot be written, with the reasons */
} npk_plan;

/* `like` may be NULL. Call npk_plan_free whatever it returns. */
npk_status npk_plan_make(npk_plan *plan, const npk_job *job, const npk_model *model,
                         const npk_encoding *encoding, const npk_model *like, npk_error *err);
void npk_plan_free(npk_plan *plan);

/* plan_report.c: adds "routes" and "dropped", and in a dry run "plan", to a report. */
void npk_plan_report(const npk_plan *plan, npk_job *job, npk_json *report);

#endif
