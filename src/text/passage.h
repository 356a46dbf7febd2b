/* A model's language put to use: from a passage to the tokens that the model is fed. */
#ifndef NPK_TEXT_PASSAGE_H
#define NPK_TEXT_PASSAGE_H

#include "text/language.h"
#include "text/tokenizer.h"

/* A model directory's tokenizer.json as it stands, or the one that a source's import would get. */
npk_status npk_language_tokenizer(const npk_language *language, const npk_model *model,
                                  npk_tokenizer **tokenizer, npk_error *err);

/* A text, or token ids in its place. */
typedef struct {
    const char *origin; /* names it in errors */
    const char *text;   /* or NULL */
    size_t size;
    const uint32_t *ids;
    size_t id_count;
} npk_passage;

typedef struct {
    const npk_model *model;
    npk_language language;
    npk_tokenizer *tokenizer; /* NULL if the model has none */
    int64_t lead;             /* the token that goes before the passage; -1 for none */
} npk_encoder;

/* For a passage of ids, a tokenizer that cannot be used is only a notice. All that the encoder
 * holds lives in `arena`. */
npk_status npk_encoder_open(npk_encoder *encoder, npk_job *job, const npk_model *model,
                            const npk_passage *passage, npk_arena *arena, npk_error *err);

/* Appends the passage's tokens, without the lead. Each is known to be in the model's range. */
npk_status npk_encode_passage(const npk_encoder *encoder, const npk_passage *passage,
                              npk_tokens *tokens, npk_error *err);

#endif
