/* Decoding, and damaged descriptions. Encoding is judged by the tokenizers package, in Python. */
#include "support/test.h"
#include "text/tokenizer.h"

static const char byte_level[] =
    "{\"added_tokens\": [{\"id\": 6, \"content\": \"<a b>\"}],"
    " \"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false},"
    " \"model\": {\"merges\": [\"\xC4\xA0 a\"], \"vocab\": {\"a\": 0, \"\\u0120\": 1,"
    " \"\\u0120a\": 2, \"\\u00c3\": 3, \"\\u0143\": 4, \"\\u0121\": 5}}}";

static const char fallback[] =
    "{\"decoder\": {\"type\": \"ByteFallback\"},"
    " \"model\": {\"vocab\": {\"\\u2581a\\u2581\": 0, \"<0xC3>\": 1, \"<0xZZ>\": 2}}}";

static void assert_decodes(const char *json, uint32_t count, const char *want)
{
    npk_error err;
    npk_tokenizer *tokenizer;
    npk_text text = {0};
    assert_ok(npk_tokenizer_parse(json, strlen(json), "test", &tokenizer, &err));
    for (uint32_t id = 0; id < count; id++)
        npk_tokenizer_decode(tokenizer, id, &text);
    assert_string_equal(npk_text_get(&text), want);
    npk_text_free(&text);
    npk_tokenizer_free(tokenizer);
}

static void tokens_decode_to_their_bytes(void **state)
{
    (void)state;
    assert_decodes(byte_level, 9, "a  a\xC3\xAD\x7F<a b>");
    assert_decodes(fallback, 9, " a \xC3<0xZZ>");
}

static void every_truncation_is_refused(void **state)
{
    (void)state;
    for (size_t size = 1; size < sizeof byte_level - 1; size++) {
        npk_error err;
        npk_tokenizer *tokenizer;
        char *exact = malloc(size);
        require(exact);
        memcpy(exact, byte_level, size);
        assert_fails(npk_tokenizer_parse(exact, size, "cut", &tokenizer, &err), NPK_ERR_INPUT,
                     "cut");
        assert_null(tokenizer);
        free(exact);
    }
}

static void steps_cannot_blow_a_text_up(void **state)
{
    (void)state;
    npk_text json = {0};
    npk_text_printf(&json, "{\"model\": {\"vocab\": {\"a\": 0}},"
                           " \"normalizer\": {\"type\": \"Sequence\", \"normalizers\": [");
    for (int i = 0; i < 16; i++)
        npk_text_printf(&json,
                        "%s{\"type\": \"Replace\", \"pattern\": {\"String\": \"a\"},"
                        " \"content\": \"aaaaaaaa\"}",
                        i ? "," : "");
    npk_text_printf(&json, "]}}");

    npk_error err;
    npk_tokenizer *tokenizer;
    npk_tokens tokens = {0};
    assert_ok(npk_tokenizer_parse(json.data, json.length, "test", &tokenizer, &err));
    assert_fails(npk_tokenizer_encode(tokenizer, "a", 1, &tokens, &err), NPK_ERR_INPUT, "longer");
    npk_tokens_free(&tokens);
    npk_tokenizer_free(tokenizer);
    npk_text_free(&json);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tokens_decode_to_their_bytes),
        cmocka_unit_test(every_truncation_is_refused),
        cmocka_unit_test(steps_cannot_blow_a_text_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
