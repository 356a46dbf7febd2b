#include "text/splitters.h"

#include "base/checked.h"
#include "base/text.h"

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD        "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER       "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER       "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SIGNS       " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES      "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

#define PLAIN_WORDS(digits) CONTRACTION "|" LEAD "\\p{L}+|" digits "|" SIGNS "[\\r\\n]*|" SPACES
#define MARKED_WORDS                                                                               \
    CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES
#define SIGNED_WORDS                                                                               \
    "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|"                       \
    " ?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES
#define CASED_WORDS(ending, digits)                                                                \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits "|" SIGNS       \
               "[\\r\\n/]*|" SPACES

static const npk_splitter splitters[] = {
    {"qwen2 deepseek-r1-qwen", {PLAIN_WORDS("\\p{N}")}, .nfc = true},
    {"hunyuan", .patterns = {PLAIN_WORDS("\\p{N}")}},
    {"hunyuan-dense",
     .patterns = {"\\p{N}{1,3}", "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+", SIGNED_WORDS}},
    {"qwen35", {MARKED_WORDS}, .nfc = true},
    {"llama-bpe llama3 llama-v3 lfm2",
     {PLAIN_WORDS("\\p{N}{1,3}")},
     .ignore_merges = true,
     .add_bos = true},
    {"dbrx smaug-bpe", .patterns = {PLAIN_WORDS("\\p{N}{1,3}")}},
    {"gpt-4o", .patterns = {CASED_WORDS(CONTRACTION "?", "\\p{N}{1,3}")}},
    {"tekken", {CASED_WORDS("", "\\p{N}")}, .ignore_merges = true, .add_bos = true},
    {"gpt-2 phi-2", .patterns = {NPK_GPT2_PATTERN}},
    {"smollm starcoder refact command-r", .patterns = {"\\p{N}", NPK_GPT2_PATTERN}},
    {"deepseek-coder",
     .patterns = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", "[一-龥ࠀ-一가-퟿]+", "\\p{N}"}},
    {"default",
     .patterns = {"[\\p{P}\\$\\+<=>\\^~\\|]+", NPK_GPT2_PATTERN, "\\p{N}+", "[0-9][0-9][0-9]"}},
};

const npk_splitter *npk_splitter_find(const char *name)
{
    for (size_t i = 0; i < NPK_COUNT(splitters); i++)
        if (npk_matches_any(name, splitters[i].names))
            return &splitters[i];
    return NULL;
}
