/* What the name of a GGUF says of its worth as a source. */
#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "base/checked.h"
#include "hub/repository.h"

enum { MAX_LISTED = 32 };

/* More bits are better, since our codes are then chosen from nearer the original. Of the 4-bit
 * types, those whose codes we keep come first. */
static const char *const ranked[] = {
    "BF16",  "F16",   "FP16",  "F32",  "FP32", "Q8_0", "Q8_K",   "Q6_K",   "Q5_K",
    "Q5_1",  "Q5_0",  "MXFP4", "Q4_K", "Q4_1", "Q4_0", "IQ4_XS", "IQ4_NL", "PTQ1_0",
    "PQ2_0", "TQ2_0", "TQ1_0", "Q2_0", "Q1_0", "I2_S", "Q3_K",   "Q2_K"};

static bool find_word(const char *name, const char *word, const char *joiners)
{
    size_t length = strlen(word);
    for (const char *at = name; *at; at++) {
        bool starts = at == name || !isalnum((unsigned char)at[-1]);
        if (starts && strncasecmp(at, word, length) == 0 && at[length] &&
            strchr(joiners, at[length]))
            return true;
    }
    return false;
}

bool npk_name_has_word(const char *name, const char *word)
{
    return find_word(name, word, ".-/");
}

int npk_quant_rank(const char *name)
{
    for (size_t i = 0; i < NPK_COUNT(ranked); i++)
        if (find_word(npk_path_file_name(name), ranked[i], ".-_"))
            return (int)i;
    return -1;
}

static int best_first(const void *left, const void *right)
{
    const char *a = *(const char *const *)left, *b = *(const char *const *)right;
    unsigned a_rank = (unsigned)npk_quant_rank(a), b_rank = (unsigned)npk_quant_rank(b);
    return a_rank != b_rank ? (a_rank > b_rank) - (a_rank < b_rank) : strcmp(a, b);
}

void npk_list_ggufs(npk_text *text, npk_list *names)
{
    qsort(names->items, names->count, sizeof *names->items, best_first);
    for (size_t i = 0; i < NPK_MIN(names->count, MAX_LISTED); i++) {
        npk_text_printf(text, "\n  ");
        npk_text_escape(text, names->items[i]);
        if (!i && npk_quant_rank(names->items[i]) >= 0)
            npk_text_printf(text, "  (would give the best result)");
    }
    npk_text_printf(text, "%s", names->count > MAX_LISTED ? "\n  ..." : "");
}
