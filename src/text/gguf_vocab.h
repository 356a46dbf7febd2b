/* A GGUF's vocabulary, and the tokenizer.json that it stands for. */
#ifndef NPK_TEXT_GGUF_VOCAB_H
#define NPK_TEXT_GGUF_VOCAB_H

#include "base/job.h"
#include "format/gguf.h"

typedef struct {
    const npk_gguf_string *tokens;
    size_t count; /* 0 if the file has no vocabulary */
    const npk_gguf_value *types, *scores, *merges;
    const struct npk_splitter *splitter; /* of a byte-level vocabulary; NULL with byte fallback */
    bool space_prefix, add_bos, add_eos;
    int64_t bos, eos, unknown; /* -1 for none */
} npk_gguf_vocab;

/* Refuses a kind of tokenizer or a pre-tokenizer that we do not know. */
npk_status npk_gguf_vocab_read(npk_gguf_vocab *vocab, const npk_gguf *gguf, npk_job *job,
                               npk_error *err);

/* NULL if there is no such token. */
static inline const char *npk_gguf_vocab_token(const npk_gguf_vocab *vocab, int64_t id)
{
    return id >= 0 && (uint64_t)id < vocab->count ? vocab->tokens[id].text : NULL;
}

/* Whether a token is matched whole, before the text is split. */
bool npk_gguf_vocab_is_added(const npk_gguf_vocab *vocab, size_t id);

/* Streams the JSON through `text` into `file`; with no file, `text` keeps all of it. */
npk_status npk_gguf_vocab_write(const npk_gguf_vocab *vocab, npk_text *text, npk_file *file,
                                npk_error *err);

#endif
