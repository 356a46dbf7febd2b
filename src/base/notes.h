/* A list of sentences, each about a subject such as a tensor: refusals, problems or notices. */
#ifndef NPK_BASE_NOTES_H
#define NPK_BASE_NOTES_H

#include "base/collections.h"
#include "base/json.h"

typedef struct {
    const char *subject; /* "" when it concerns the whole */
    const char *message;
} npk_note;

/* Starts zeroed; for one thread at a time. Running out of memory is remembered. */
typedef struct {
    npk_arena arena;
    npk_list list;
    bool failed;
} npk_notes;

/* Copies both strings. `subject` may be NULL. */
void npk_notes_add(npk_notes *notes, const char *subject, const char *format, ...) NPK_PRINTF(3, 4);

static inline size_t npk_notes_count(const npk_notes *notes)
{
    return notes->list.count;
}

static inline const npk_note *npk_notes_at(const npk_notes *notes, size_t i)
{
    return notes->list.items[i];
}

/* Turns a refusal of input into a note, and passes any other failure on in `err`. */
npk_status npk_notes_absorb(npk_notes *notes, const char *subject, npk_status status,
                            const npk_error *reason, npk_error *err);

void npk_notes_append(npk_notes *notes, const npk_notes *more);

/* NPK_OK if there are none; otherwise refuses `path` with as many as the message holds. */
npk_status npk_notes_refuse(const npk_notes *notes, const char *path, npk_error *err);

/* A list of {"tensor": subject, "message"}. */
npk_json *npk_notes_json(const npk_notes *notes);

void npk_notes_free(npk_notes *notes);

#endif
