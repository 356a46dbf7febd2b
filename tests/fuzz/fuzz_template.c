/* Any template is refused or renders as UTF-8, and a refusal adds nothing to the output. */
#include "harness.h"
#include "template/template.h"
#include "template/unicode.h"

static const char conversation[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \" h\\u00e9 \\ud83d\\ude42\\n\"},"
    " {\"role\": \"assistant\", \"content\": null}], \"bos_token\": \"<s>\","
    " \"tools\": [{\"name\": \"f\", \"limits\": [-1, 0.5, true, 18446744073709551615]}]}";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    npk_error err;
    npk_arena arena = {0};
    npk_text out = {0};
    npk_json *variables;
    npk_template *parsed;
    fuzz_require(npk_json_parse(conversation, strlen(conversation), "", &variables, &err) ==
                 NPK_OK);
    npk_status status =
        npk_template_parse((const char *)data, size, "input", &arena, &parsed, &err);
    if (status == NPK_OK)
        status = npk_template_render(parsed, variables, &out, NULL, &err);
    tpl_value text = tpl_string(out.data, out.length);
    fuzz_require(fuzz_accepted(status, &err) ? npk_tpl_valid_prefix(text) == text.size
                                             : !text.size);
    npk_text_free(&out);
    npk_json_free(variables);
    npk_arena_free(&arena);
    return 0;
}
