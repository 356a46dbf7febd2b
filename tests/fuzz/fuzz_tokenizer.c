/* The input is a tokenizer.json. One that parses is given some text, and then its own tail. */
#include "base/checked.h"
#include "harness.h"
#include "text/tokenizer.h"

enum { TAIL_BYTES = 64 };

static void encode_and_decode(const npk_tokenizer *tokenizer, const char *text, size_t size)
{
    npk_tokens tokens = {0};
    npk_text decoded = {0};
    npk_tokenizer_encode(tokenizer, text, size, &tokens, NULL);
    for (size_t i = 0; i < tokens.count; i++)
        npk_tokenizer_decode(tokenizer, tokens.ids[i], &decoded);
    npk_tokenizer_decode(tokenizer, UINT32_MAX, &decoded);
    npk_text_free(&decoded);
    npk_tokens_free(&tokens);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char text[] = "<s>ab abc  caf\xC3\xA9's 123\n\xF0\x9F\x99\x82<|im_end|> a";
    const char *json = (const char *)data;
    npk_tokenizer *tokenizer;
    npk_error err;
    if (!fuzz_accepted(npk_tokenizer_parse(json, size, "input", &tokenizer, &err), &err))
        return 0;
    size_t tail = NPK_MIN(size, TAIL_BYTES);
    encode_and_decode(tokenizer, text, sizeof text - 1);
    encode_and_decode(tokenizer, json + size - tail, tail);
    npk_tokenizer_free(tokenizer);
    return 0;
}
