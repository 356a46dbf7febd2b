/* Whatever parses must print as JSON that parses to the same. */
#include "harness.h"

static void print_and_free(npk_text *text, npk_json *tree, npk_json_style style)
{
    npk_json_print(text, tree, style);
    npk_json_free(tree);
    fuzz_require(!text->failed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    npk_error err;
    npk_json *tree;
    if (!fuzz_accepted(npk_json_parse((const char *)data, size, "input", &tree, &err), &err))
        return 0;
    /* The first printing replaces bytes that are not UTF-8, so the later two are compared. */
    npk_text texts[3] = {{0}};
    print_and_free(&texts[0], tree, NPK_JSON_INDENTED);
    for (size_t i = 1; i < 3; i++) {
        const npk_text *last = &texts[i - 1];
        fuzz_require(npk_json_parse(last->data, last->length, "output", &tree, &err) == NPK_OK);
        print_and_free(&texts[i], tree, NPK_JSON_COMPACT);
    }
    fuzz_require(npk_equal(texts[1].data, texts[2].data));
    for (size_t i = 0; i < 3; i++)
        npk_text_free(&texts[i]);
    return 0;
}
