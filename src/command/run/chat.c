#include "command/run/chat.h"

#include <string.h>

#include "base/checked.h"
#include "command/run/speaker.h"
#include "target/flm_prompt.h"
#include "text/chat.h"
#include "text/steps.h"

enum { CONVERSATION_TOKENS = 16384, USUAL_TOP_K = 50 };

typedef struct {
    const npk_chat_request *request;
    npk_speaker speaker;
    npk_json *messages;
    npk_text prompt;
    npk_tokens tokens;
    size_t turns;
} conversation;

/* Like transformers, we sample only if generation_config.json says so, or the caller does. */
static npk_sampling choose_sampling(const npk_chat_request *request, const npk_json *defaults)
{
    bool samples = npk_json_get_bool(defaults, "do_sample", false);
    int64_t top_k = npk_json_get_int(defaults, "top_k", samples ? USUAL_TOP_K : 0);
    npk_sampling sampling = {
        samples ? npk_json_get_real(defaults, "temperature", 1) : 0,
        (uint32_t)NPK_MIN(NPK_MAX(top_k, 0), UINT32_MAX),
        npk_json_get_real(defaults, "top_p", 0),
        npk_json_get_real(defaults, "min_p", 0),
        request->seed,
    };
    if (request->temperature)
        sampling.temperature = *request->temperature;
    if (request->top_k)
        sampling.top_k = *request->top_k;
    if (request->top_p)
        sampling.top_p = *request->top_p;
    if (request->min_p)
        sampling.min_p = *request->min_p;
    return sampling;
}

static npk_status read_messages(conversation *c, npk_error *err)
{
    const npk_chat_request *request = c->request;
    npk_json *given = NULL;
    c->messages = npk_json_array();
    NPK_TRY(npk_json_own(&c->speaker.arena, c->messages, err));
    if (request->messages) {
        NPK_TRY(npk_json_parse(request->messages, strlen(request->messages), "the messages", &given,
                               err));
        NPK_TRY(npk_json_own(&c->speaker.arena, given, err));
        if (!npk_json_length(given))
            return npk_refuse(err, "the messages are not a list such as [{\"role\": \"user\", "
                                   "\"content\": \"Hello\"}]");
    }
    if (request->system)
        npk_chat_add(c->messages, "system", request->system);
    for (size_t i = 0; i < npk_json_length(given); i++) {
        npk_json *message = npk_json_at(given, i);
        if (!npk_json_get_string(message, "role", NULL) ||
            !(npk_json_get(message, "content") || npk_json_get(message, "tool_calls")))
            return npk_refuse(err, "message %zu needs a \"role\" and a \"content\"", i + 1);
        npk_json_push(c->messages, npk_json_share(message));
    }
    return NPK_OK;
}

static npk_status append_tokens(conversation *c, const char *text, size_t size, npk_error *err)
{
    npk_passage passage = {"the prompt", text, size, NULL, 0};
    return npk_encode_passage(&c->speaker.encoder, &passage, &c->tokens, err);
}

static npk_status edit_as_flm(conversation *c, npk_error *err)
{
    const npk_speaker *s = &c->speaker;
    npk_prompt_edit edit = npk_flm_prompt_edit(
        s->job, s->model->family->name, s->encoder.language.chat_template, c->request->no_think);
    c->tokens.count -= NPK_MIN(edit.dropped, c->tokens.count);
    return append_tokens(c, edit.fed, strlen(edit.fed), err);
}

/* `text` is the user's turn, or NULL if the messages end with one. */
static npk_status take_turn(conversation *c, const char *text, npk_error *err)
{
    npk_speaker *s = &c->speaker;
    if (text && npk_utf8_prefix((npk_slice){text, strlen(text)}) < strlen(text))
        return npk_refuse(err, "the message is not UTF-8");
    if (text)
        npk_chat_add(c->messages, "user", text);
    c->prompt.length = c->tokens.count = 0;
    NPK_TRY(npk_chat_render(&s->encoder.language, c->messages, c->request->no_think, &c->prompt,
                            NULL, err));
    NPK_TRY(append_tokens(c, npk_text_get(&c->prompt), c->prompt.length, err));
    if (s->arithmetic == NPK_AS_FLM)
        NPK_TRY(edit_as_flm(c, err));
    NPK_TRY(npk_speaker_answer(s, &c->tokens, c->request->ask ? CONVERSATION_TOKENS : 0, err));
    npk_chat_add(c->messages, "assistant", s->text.length ? s->text.data : "");
    c->turns++;
    return NPK_OK;
}

static npk_status converse(conversation *c, npk_error *err)
{
    const npk_chat_request *request = c->request;
    npk_speaker *s = &c->speaker;
    if (!request->path || !(request->text || request->messages || request->ask))
        return npk_fail(err, NPK_ERR_USAGE, "a chat needs `path`, and `text`, `messages` or `ask`");
    NPK_TRY(read_messages(c, err));
    NPK_TRY(npk_speaker_open(s, request->path, request->in_float, request->as,
                             &(npk_passage){.text = ""}, err));
    const npk_language *language = &s->encoder.language;
    if (!language->chat_template)
        return npk_refuse(err,
                          "%s has no chat template; put one there as " NPK_TEMPLATE_FILE
                          ", or give a plain prompt to 'npu-pack run'",
                          request->path);
    if (request->no_think && !strstr(language->chat_template, "enable_thinking"))
        npk_notice(s->job,
                   "the template has no switch for thinking, so --no-think changes nothing");
    s->sampling = choose_sampling(request, language->generation);

    if (request->text || request->messages)
        NPK_TRY(take_turn(c, request->text, err));
    for (const char *text; request->ask && (text = request->ask(request->user));)
        NPK_TRY(take_turn(c, text, err));
    return NPK_OK;
}

npk_status npk_chat_with(npk_job *job, const npk_chat_request *request, npk_json **report,
                         npk_error *err)
{
    conversation c = {
        .request = request,
        .speaker = {.job = job,
                    .max_tokens = request->max_tokens,
                    .emit = request->emit,
                    .emit_user = request->user},
    };
    npk_status status = converse(&c, err);
    *report = status == NPK_OK ? npk_speaker_report(&c.speaker) : NULL;
    if (*report) {
        npk_json_put_string(*report, "prompt", npk_text_get(&c.prompt));
        npk_json_put_int(*report, "turns", c.turns);
        npk_json_put_int(*report, "cached_tokens", c.speaker.cached);
    }
    npk_text_free(&c.prompt);
    npk_tokens_free(&c.tokens);
    npk_speaker_close(&c.speaker);
    return status;
}
