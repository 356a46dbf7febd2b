/* Continues a prompt. */
#ifndef NPK_COMMAND_RUN_GENERATE_H
#define NPK_COMMAND_RUN_GENERATE_H

#include "text/language.h"

typedef struct {
    npk_passage prompt;
    uint32_t most_tokens;
    double temperature; /* 0 takes the likeliest token */
    uint64_t seed;
    bool in_float, ignore_stops;
    const char *logits_path; /* gets float32 [positions][vocab] for the prompt; or NULL */

    /* Gets the text as it comes: whole characters of UTF-8, or ids if there is no tokenizer. */
    void (*emit)(void *user, const char *text, size_t size);
    void *user;
} npk_generation;

/* The caller frees *report. */
npk_status npk_generate(npk_job *job, const char *path, const npk_generation *request,
                        npk_json **report, npk_error *err);

#endif
