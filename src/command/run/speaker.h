/* A model that continues prompts, and keeps its cache from one to the next. */
#ifndef NPK_COMMAND_RUN_SPEAKER_H
#define NPK_COMMAND_RUN_SPEAKER_H

#include "base/job.h"
#include "forward/net.h"
#include "forward/sampler.h"
#include "text/passage.h"

/* The caller sets the first group, and zeroes the rest. */
typedef struct {
    npk_job *job;
    npk_sampling sampling;
    uint32_t max_tokens;
    bool ignore_stops;
    void (*emit)(void *user, const char *text, size_t size); /* or NULL */
    void *emit_user;
    npk_file *logits_file; /* gets those of the prompt; or NULL */
    uint64_t logits_at;    /* where in it they start */

    npk_arena arena;
    npk_model *model;
    npk_encoder encoder;
    npk_arithmetic arithmetic;
    npk_net *net;
    uint32_t positions;
    float *logits;

    npk_tokens tokens; /* the last prompt, and then what was made */
    size_t prompt_count, cached;
    npk_text text, pending; /* emitted so far, and bytes that are not yet a character */
    const char *end;
    size_t steps, draws;
    double prompt_seconds, decode_seconds;
} npk_speaker;

/* `prompt` says only whether a tokenizer is needed. Call npk_speaker_close whatever this returns.
 */
npk_status npk_speaker_open(npk_speaker *s, const char *path, bool in_float, const char *as,
                            const npk_passage *prompt, npk_error *err);
void npk_speaker_close(npk_speaker *s);

/* The first call makes the cache, with room for `room` tokens if that is more than it needs. */
npk_status npk_speaker_answer(npk_speaker *s, const npk_tokens *prompt, size_t room,
                              npk_error *err);

/* Of the last answer. The caller frees it. */
npk_json *npk_speaker_report(npk_speaker *s);

#endif
