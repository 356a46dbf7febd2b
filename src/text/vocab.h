/* A model's vocabulary, from whichever files hold it, and the tokenizer.json that it stands for. */
#ifndef NPK_TEXT_VOCAB_H
#define NPK_TEXT_VOCAB_H

#include "base/job.h"
#include "base/os.h"
#include "format/gguf.h"
#include "text/outline.h"

enum {
    NPK_TOKEN_ADDED = 1, /* matched whole, before the text is split; the next five qualify that */
    NPK_TOKEN_SPECIAL = 2,
    NPK_TOKEN_LSTRIP = 4,
    NPK_TOKEN_RSTRIP = 8,
    NPK_TOKEN_NORMALIZED = 16,
    NPK_TOKEN_SINGLE_WORD = 32,
    NPK_TOKEN_MERGED = 64 /* SentencePiece may make it by joining two others */
};

typedef struct {
    const char *text; /* NULL if the id is not used */
    uint32_t length, flags;
} npk_token;

/* Where SentencePiece's mark for a space goes before a text. */
typedef enum {
    NPK_PREFIX_NEVER,
    NPK_PREFIX_AS_GGUF, /* before every piece between added tokens, whatever it starts with */
    NPK_PREFIX_ALWAYS,  /* the same, unless it starts with one */
    NPK_PREFIX_FIRST    /* the same, for the first piece alone */
} npk_space_prefix;

/* Starts with `arena` set and the rest zero. All that it holds is there, or is the model's. */
typedef struct {
    npk_arena *arena;
    const char *file;       /* what it was read from, for messages */
    npk_token *tokens;      /* by id */
    size_t count, capacity; /* 0 if the model has no vocabulary */
    npk_index by_text;

    /* How the files fall short of what a runtime needs; npk_vocab_write mends each. */
    npk_notes *mended;
    bool merges_are_sound; /* as npk_vocab_check_merges has found them */

    /* Either a tokenizer.json, */
    const char *json;
    size_t json_size;
    npk_tokenizer_outline outline;
    bool edited; /* it cannot be copied as it is */

    /* or what it takes to make one. */
    const npk_gguf_string *merges; /* "a b"; without any, SentencePiece's follow from the tokens */
    size_t merge_count;
    bool has_merges;
    const npk_gguf_value *scores;        /* for those; NULL to rank by id */
    const struct npk_splitter *splitter; /* of a byte-level vocabulary; NULL with byte fallback */
    npk_space_prefix space_prefix;
    int64_t bos, eos, unknown; /* -1 for none */
    bool add_bos, add_eos;
} npk_vocab;

/* vocab.c */

/* Makes room for about so many tokens, which must be more than it has. */
npk_status npk_vocab_expect(npk_vocab *vocab, size_t count, npk_error *err);

/* `text` is borrowed; NULL means that copying it failed. Of two ids with one text, the later is the
 * one that is found. */
npk_status npk_vocab_put(npk_vocab *vocab, int64_t id, const char *text, size_t length,
                         uint32_t flags, npk_error *err);

int64_t npk_vocab_find(const npk_vocab *vocab, const char *text); /* or -1 */
const char *npk_vocab_text(const npk_vocab *vocab, int64_t id);   /* or NULL */

/* A GGUF fills the ids that its model does not use, and makes up a text for each. */
bool npk_token_is_filler(const npk_token *token);
size_t npk_vocab_used(const npk_vocab *vocab); /* its count without those at the end */

/* The flags for a type of token, as SentencePiece and GGUF number them. */
uint32_t npk_token_flags(int64_t type);

/* Makes the token `id` a special one, unless it is an added token already. Returns whether it did.
 */
bool npk_vocab_make_special(npk_vocab *vocab, int64_t id);

/* Whether both sides of `joined`, cut at `cut`, and the whole are tokens. */
bool npk_vocab_can_merge(const npk_vocab *vocab, npk_text *joined, size_t cut);

/* Adds a notice if two ids have one text. */
void npk_vocab_notice_repeats(const npk_vocab *vocab, npk_job *job);

/* vocab_gguf.c. Refuses a kind of tokenizer or a pre-tokenizer that we do not know. */
struct npk_family;
npk_status npk_vocab_read_gguf(npk_vocab *vocab, const npk_gguf *gguf,
                               const struct npk_family *family, npk_job *job, npk_error *err);

/* vocab_folder.c: tokenizer.json, or else tokenizer.model, or else vocab.json with merges.txt; and
 * the tokens that `settings` (tokenizer_config.json, or NULL) and added_tokens.json add. */
npk_status npk_vocab_read_folder(npk_vocab *vocab, const char *dir, const npk_json *settings,
                                 const char *model_type, npk_error *err);

/* vocab_pieces.c: the bytes of a SentencePiece tokenizer.model. */
npk_status npk_vocab_read_pieces(npk_vocab *vocab, const void *data, size_t size, npk_error *err);

/* vocab_write.c: streams the JSON through `text` into `file`; with no file, `text` keeps all. */
npk_status npk_vocab_write(const npk_vocab *vocab, npk_text *text, npk_file *file, npk_error *err);

/* Notes the merges that npk_vocab_write leaves out, since a part or the result is no token. */
npk_status npk_vocab_check_merges(npk_vocab *vocab, npk_error *err);

#endif
