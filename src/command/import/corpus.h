/* The tokens that calibration runs through a model, as short texts that each start afresh. */
#ifndef NPK_COMMAND_IMPORT_CORPUS_H
#define NPK_COMMAND_IMPORT_CORPUS_H

#include "forward/net.h"
#include "text/tokenizer.h"

/* Starts zeroed. */
typedef struct {
    npk_tokens tokens;
    npk_tokens lengths; /* of each text, at most NPK_LARGEST_BATCH */
    const char *origin; /* for the report */
} npk_corpus;

void npk_corpus_free(npk_corpus *corpus);

/* A few hundred tokens for the quick recipe; and the openings of a model's own texts. Where its
 * tokenizer cannot be used, both are random ids. */
npk_status npk_corpus_built_in(npk_job *job, const npk_model *model, npk_corpus *corpus,
                               npk_error *err);
npk_status npk_corpus_openings(npk_job *job, const npk_model *model, npk_corpus *corpus,
                               npk_error *err);

/* Up to `most` tokens from all over a file of plain text, or of JSON Lines. */
npk_status npk_corpus_read(npk_job *job, const npk_model *model, const char *path, size_t most,
                           npk_corpus *corpus, npk_error *err);

enum { NPK_OWN_TEXT_TOKENS = 256 }; /* in each text */

/* own_text.c: `tokens` tokens in which `model` continues the openings. Its caches take no more than
 * `memory` bytes, unless one text's does. */
npk_status npk_corpus_write(npk_job *job, const npk_model *model, const npk_corpus *openings,
                            size_t tokens, uint64_t memory, npk_corpus *corpus, npk_error *err);

/* corpus_texts.c. An entry is a plain text, or a user's message and perhaps its answer. Each list
 * ends with an empty entry. */
typedef struct {
    const char *plain, *user, *answer;
} npk_built_in_text;

extern const npk_built_in_text npk_quick_texts[], npk_openings[];

#endif
