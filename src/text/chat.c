#include "text/chat.h"

#include <string.h>

#include "template/template.h"

void npk_chat_add(npk_json *messages, const char *role, const char *content)
{
    npk_json *message = npk_json_object();
    npk_json_put_string(message, "role", role);
    npk_json_put_string(message, "content", content);
    npk_json_push(messages, message);
}

static void put_named_tokens(npk_json *variables, const npk_json *holder)
{
    for (npk_json_member m = {0}; npk_json_next(holder, &m);)
        if (npk_ends_with(m.key, "_token") && npk_named_token(m.value))
            npk_json_put_string(variables, m.key, npk_named_token(m.value));
}

static void put_token(npk_json *variables, const char *key, const npk_vocab *vocab, int64_t id)
{
    if (npk_vocab_text(vocab, id))
        npk_json_put_string(variables, key, npk_vocab_text(vocab, id));
}

npk_status npk_chat_render(const npk_language *language, const npk_json *messages, bool no_think,
                           npk_text *prompt, bool *raised, npk_error *err)
{
    npk_json *variables = npk_json_object();
    if (!language->folder) {
        put_token(variables, "bos_token", &language->vocab, language->bos);
        put_token(variables, "eos_token", &language->vocab, language->vocab.eos);
    }
    put_named_tokens(variables, language->special_tokens);
    put_named_tokens(variables, language->settings);
    npk_json_put_shared(variables, "messages", messages);
    npk_json_put_null(variables, "tools");
    npk_json_put_null(variables, "documents");
    npk_json_put_bool(variables, "add_generation_prompt", true);
    if (no_think)
        npk_json_put_bool(variables, "enable_thinking", false);

    npk_arena arena = {0};
    npk_template *parsed;
    const char *text = language->chat_template;
    npk_status status =
        variables && npk_json_is_whole(variables)
            ? npk_template_parse(text, strlen(text), "the chat template", &arena, &parsed, err)
            : npk_no_memory(err);
    if (status == NPK_OK)
        status = npk_template_render(parsed, variables, prompt, raised, err);
    npk_arena_free(&arena);
    npk_json_free(variables);
    return status;
}
