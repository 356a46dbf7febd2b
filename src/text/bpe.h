/* Byte pair encoding: the vocabulary, and the merging of one word into tokens. */
#ifndef NPK_TEXT_BPE_H
#define NPK_TEXT_BPE_H

#include "text/outline.h"
#include "text/tokenizer.h"

typedef struct {
    const char *bytes;
    size_t size;
} npk_slice;

typedef struct npk_bpe npk_bpe;

/* *out lives in `arena`, and keeps nothing of the outline. */
npk_status npk_bpe_read(npk_bpe **out, const npk_tokenizer_outline *outline, const char *origin,
                        npk_arena *arena, npk_error *err);

/* Appends the ids of `word`, which is UTF-8. */
npk_status npk_bpe_encode(const npk_bpe *bpe, npk_slice word, npk_buffer *scratch,
                          npk_tokens *tokens, npk_error *err);

/* As the vocabulary spells it; empty if there is no such token. */
npk_slice npk_bpe_token(const npk_bpe *bpe, uint32_t id);

#endif
