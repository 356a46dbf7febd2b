/* Seeded ternary models, to try the tools on and to time them with. */
#ifndef NPK_COMMAND_LAB_SAMPLE_H
#define NPK_COMMAND_LAB_SAMPLE_H

#include "base/job.h"

/* Zero is the default of every field. */
typedef struct {
    const char *architecture; /* "llama", "qwen3" or "qwen35", for a small model */
    const char *shape;        /* or a released model's: "1.7b", "4b", "8b" or "27b" */
    const char *type;         /* the `option` of an npk_ternary_type */
    enum { NPK_FOLD_AS_RELEASED, NPK_FOLD, NPK_DO_NOT_FOLD } fold;
    uint32_t layers;
    uint64_t seed;
} npk_sample_request;

/* Writes a GGUF. On success the caller frees *report. */
npk_status npk_sample(npk_job *job, const npk_sample_request *request, const char *path,
                      npk_json **report, npk_error *err);

#endif
