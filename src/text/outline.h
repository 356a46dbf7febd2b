/* A tokenizer.json with its small parts as trees, and its two large ones left as text. */
#ifndef NPK_TEXT_OUTLINE_H
#define NPK_TEXT_OUTLINE_H

#include "base/json.h"
#include "base/json_scan.h"

enum { NPK_MAX_TOKENIZER_BYTES = 96 << 20, NPK_MAX_TOKENS = 1 << 21 };

typedef struct {
    npk_json_scanner scanner; /* stands before the opening bracket */
    size_t count, bytes;      /* its items, and the length of its text */
} npk_json_span;

/* Checks and passes an array or an object. */
npk_status npk_json_pass_span(npk_json_scanner *scanner, npk_json_span *span, npk_error *err);

typedef struct {
    npk_json *settings; /* the top level, but for "model" */
    npk_json *model;    /* "model", but for "vocab" and "merges" */
    npk_json_span vocab, merges;
    bool is_loose; /* a setting may hold NaN or Infinity */
} npk_tokenizer_outline;

/* Checks the syntax of all of `text`, which the outline borrows. `arena` owns the trees. */
npk_status npk_tokenizer_outline_read(npk_tokenizer_outline *outline, const char *text, size_t size,
                                      const char *origin, npk_arena *arena, npk_error *err);

/* Reads entry `index` of a BPE vocabulary. Entries are read in order, from a copy of its scanner.
 */
npk_status npk_tokenizer_outline_token(npk_json_scanner *vocab, size_t index, npk_text *token,
                                       uint32_t *id, npk_error *err);

/* Reads the merge "a b" or ["a", "b"] into `joined` as "ab", with *cut the length of a. `part` is
 * scratch. */
npk_status npk_tokenizer_outline_pair(npk_json_scanner *scanner, npk_text *joined, npk_text *part,
                                      size_t *cut, npk_error *err);

/* The id that the post-processor puts before a text, or after it; -1 for none. */
int64_t npk_tokenizer_outline_frame(const npk_tokenizer_outline *outline, bool after);

#endif
