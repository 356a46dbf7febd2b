/* Holds a directory's tokenizer.json against its source's vocabulary. */
#ifndef NPK_COMMAND_VERIFY_TOKENIZERS_H
#define NPK_COMMAND_VERIFY_TOKENIZERS_H

#include "command/verify/passes.h"
#include "text/language.h"

/* Files that differ in their bytes are compared token by token, and by the ids that they give for
 * a text with every token in it. */
npk_status npk_compare_tokenizers(npk_verifier *v, const npk_language *ours,
                                  const npk_language *source, npk_error *err);

#endif
