/* How a model's text becomes tokens, and where it ends. */
#ifndef NPK_TEXT_LANGUAGE_H
#define NPK_TEXT_LANGUAGE_H

#include "model/model.h"
#include "text/tokenizer.h"

/* A text, or token ids in its place. */
typedef struct {
    const char *origin; /* names it in errors */
    const char *text;   /* or NULL */
    size_t size;
    const char *ids; /* "1,2,3" */
} npk_passage;

typedef struct {
    const npk_model *model;
    npk_tokenizer *tokenizer; /* NULL if the model has none */
    int64_t bos;              /* goes before a text; -1 for none */
    npk_tokens stops;
} npk_language;

/* For a passage of ids, a tokenizer that cannot be used is only a notice. Call npk_language_close
 * whatever this returns. */
npk_status npk_language_open(npk_language *language, npk_job *job, const npk_model *model,
                             const npk_passage *passage, npk_error *err);
void npk_language_close(npk_language *language);

/* Appends the passage's tokens, without BOS. Each is known to be in the model's range. */
npk_status npk_language_encode(const npk_language *language, const npk_passage *passage,
                               npk_tokens *tokens, npk_error *err);

bool npk_language_stops_at(const npk_language *language, uint32_t id);

#endif
