/* What a tokenizer does to text before BPE: normalisers and pre-tokenizers, as lists of steps. */
#ifndef NPK_TEXT_STEPS_H
#define NPK_TEXT_STEPS_H

#include "base/collections.h"
#include "text/bpe.h"

/* Reads a "normalizer" or a "pre_tokenizer", which may be absent, into `steps`. */
npk_status npk_text_steps_read(npk_list *steps, const npk_json *description, const char *origin,
                               npk_arena *arena, npk_error *err);

/* `first` says that the piece starts where the user's text does. */
typedef npk_status (*npk_piece_fn)(void *context, npk_slice piece, bool first, npk_error *err);

/* Passes UTF-8 `text` through the steps, and hands on the pieces that are not empty, in order.
 * Normalisers make one piece. */
npk_status npk_text_steps_apply(const npk_list *steps, npk_slice text, bool first,
                                npk_piece_fn take, void *context, npk_error *err);

/* Byte-level vocabularies spell each byte as a printable character. Appends the bytes that
 * `spelling` stands for; false, with nothing appended, if it is not in that alphabet. */
bool npk_byte_level_decode(npk_slice spelling, npk_text *bytes);

/* The length of the longest start of `text` that is UTF-8. */
size_t npk_utf8_prefix(npk_slice text);

#endif
