/* Text to token ids and back, as a tokenizer.json of the BPE kind defines it. */
#ifndef NPK_TEXT_TOKENIZER_H
#define NPK_TEXT_TOKENIZER_H

#include "base/text.h"

typedef struct npk_tokenizer npk_tokenizer;

/* Starts zeroed. */
typedef struct {
    uint32_t *ids;
    size_t count, capacity;
} npk_tokens;

npk_status npk_tokens_push(npk_tokens *tokens, uint32_t id, npk_error *err);
void npk_tokens_free(npk_tokens *tokens);

/* Keeps nothing of `json`. Steps that we do not have are refused by name, and `origin` names the
 * text in errors. On failure *tokenizer is NULL. */
npk_status npk_tokenizer_parse(const char *json, size_t size, const char *origin,
                               npk_tokenizer **tokenizer, npk_error *err);
void npk_tokenizer_free(npk_tokenizer *tokenizer); /* NULL is allowed */

/* Appends the ids of `text`, which must be UTF-8. No BOS or EOS is added. */
npk_status npk_tokenizer_encode(const npk_tokenizer *tokenizer, const char *text, size_t size,
                                npk_tokens *tokens, npk_error *err);

/* Appends a token's bytes, which may be part of a character; nothing if there is no such token. */
void npk_tokenizer_decode(const npk_tokenizer *tokenizer, uint32_t id, npk_text *text);

#endif
