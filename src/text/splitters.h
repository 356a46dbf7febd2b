/* How byte-level vocabularies cut a text into words. A GGUF holds only the splitter's name. */
#ifndef NPK_TEXT_SPLITTERS_H
#define NPK_TEXT_SPLITTERS_H

#include <stdbool.h>

#define NPK_GPT2_PATTERN                                                                           \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

enum { NPK_MAX_SPLIT_PATTERNS = 5 };

typedef struct npk_splitter {
    const char *names;                            /* values of tokenizer.ggml.pre, between spaces */
    const char *patterns[NPK_MAX_SPLIT_PATTERNS]; /* each cuts the pieces that the last one left */
    bool nfc;                                     /* the text is composed first */
    bool ignore_merges;                           /* a word that is a token is taken whole */
    bool add_bos;                                 /* where the file does not say */
} npk_splitter;

const npk_splitter *npk_splitter_find(const char *name); /* or NULL */

#endif
