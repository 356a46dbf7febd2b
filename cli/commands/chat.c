#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "commands.h"
#include "print.h"
#include "speech.h"

enum { DEFAULT_TOKENS = 1024, MAX_INPUT_BYTES = 8 << 20 };

typedef struct {
    bool line_open; /* first, for cli_print_speech */
    npk_text line;
} terminal;

/* The next line that is not empty; NULL at the end of the input, or on Ctrl-C. */
static const char *ask(void *user)
{
    terminal *t = user;
    cli_end_line(&t->line_open);
    t->line.length = 0;
    for (int byte = '\n'; !t->line.length && byte != EOF;) {
        if (npk_os_is_terminal(stdin))
            fputs("\n> ", stderr);
        while ((byte = npk_os_next_input()) != EOF && byte != '\n' &&
               t->line.length < MAX_INPUT_BYTES)
            npk_text_add(&t->line, &(char){(char)byte}, byte != '\r');
    }
    return t->line.length && !ferror(stdin) ? t->line.data : NULL;
}

static void render(const npk_json *report)
{
    if (npk_json_get_int(report, "turns", 0))
        cli_print_speeds(report);
}

static npk_status chat(cli *c)
{
    cli_sampling s = {.max_tokens = DEFAULT_TOKENS};
    NPK_TRY(cli_read_sampling(c, &s));
    char *messages = NULL, *report = NULL;
    size_t size;
    if (cli_has(c, "messages"))
        NPK_TRY(npk_read_user_text(cli_value(c, "messages"), MAX_INPUT_BYTES, &messages, &size,
                                   c->err));

    terminal t = {0};
    uint32_t top_k = (uint32_t)s.top_k;
    npk_chat_request request = {
        .size = sizeof request,
        .path = c->operands[0],
        .system = cli_value(c, "system"),
        .messages = messages,
        .text = cli_value(c, "prompt"),
        .no_think = cli_has(c, "no-think"),
        .in_float = cli_has(c, "float"),
        .as = cli_value(c, "as"),
        .max_tokens = (uint32_t)s.max_tokens,
        .seed = (uint64_t)s.seed,
        .temperature = cli_has(c, "temperature") ? &s.temperature : NULL,
        .top_k = cli_has(c, "top-k") ? &top_k : NULL,
        .top_p = cli_has(c, "top-p") ? &s.top_p : NULL,
        .min_p = cli_has(c, "min-p") ? &s.min_p : NULL,
        .emit = c->json ? NULL : cli_print_speech,
        .ask = c->kept || messages || cli_has(c, "prompt") ? NULL : ask,
        .user = &t,
    };
    npk_status status = npk_chat(&request, &c->options, &report, c->err);
    cli_end_line(&t.line_open);
    npk_text_free(&t.line);
    free(messages);
    return cli_report(c, status, report, render);
}

static const cli_flag flags[] = {
    {"prompt", 'p', "TEXT", "what the user says"},
    {"system", 0, "TEXT", "a system message"},
    {"messages", 0, "FILE", "a JSON list of {role, content} to answer"},
    {"no-think", 0, NULL, "ask the template for an answer without reasoning"},
    {"max-tokens", 'n', "N", "the most tokens in an answer (default: 1024)"},
    {"temperature", 0, "T", "0 takes the likeliest token (default: the model's)"},
    CLI_FLAGS_SAMPLING,
    CLI_FLAG_FLOAT,
    CLI_FLAG_AS,
    CLI_FLAG_TARGET,
    CLI_FLAG_ENCODING,
    CLI_FLAG_LORA,
    CLI_FLAG_RULES,
    {0},
};

const cli_command cli_chat_command = {
    .name = "chat",
    .usage = "MODEL [-p TEXT]",
    .summary = "Ask a model a question, on the CPU, through its own template",
    .details =
        "Without -p or --messages it is a conversation: a line is a turn, and Ctrl-D ends it. "
        "Sampling follows the model's generation_config.json, unless a flag says otherwise.",
    .examples = "npu-pack chat my-tune -p \"What is the capital of France?\"\n"
                "npu-pack chat my-tune --system \"Answer in French.\" --no-think",
    .flags = flags,
    .min_operands = 1,
    .max_operands = 1,
    .run = chat,
};
