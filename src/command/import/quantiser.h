/* How an import chooses new codes: what was asked for, what it will cost, and doing it. */
#ifndef NPK_COMMAND_IMPORT_QUANTISER_H
#define NPK_COMMAND_IMPORT_QUANTISER_H

#include "command/import/corpus.h"
#include "command/import/plan.h"

/* Starts zeroed. */
typedef struct {
    npk_job *job;
    npk_plan *plan;
    npk_choice choice;     /* the best that any tensor is to get */
    uint64_t guided_bytes; /* of the matrices that take a guide */
    npk_index importance;
    npk_corpus corpus;
    size_t tokens, rare_experts;
    double seconds, bytes; /* that the full recipe expects */
} npk_quantiser;

npk_status npk_quantiser_parse(npk_quantiser *q, npk_job *job, npk_error *err);

/* Reads the user's text or importance file, so that a bad one is refused before any work. */
npk_status npk_quantiser_prepare(npk_quantiser *q, npk_plan *plan, npk_error *err);

/* Writes and flushes the container. `dir` holds it, and its config already. */
npk_status npk_quantiser_write(npk_quantiser *q, const char *dir, npk_file *file, uint64_t *clamped,
                               npk_error *err);

/* The "calibration" of the manifest and, with `costs`, of the report. Null if there was none. */
void npk_quantiser_describe(const npk_quantiser *q, bool costs, npk_json *object);

void npk_quantiser_free(npk_quantiser *q);

#endif
