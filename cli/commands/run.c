#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "commands.h"
#include "print.h"
#include "terminal.h"

enum { DEFAULT_TOKENS = 64 };

/* A model may say anything, and that includes a terminal's control codes. */
static void print_text(void *user, const char *text, size_t size)
{
    bool *line_open = user;
    cli_progress_clear();
    for (size_t i = 0; i < size; i++) {
        uint8_t byte = (uint8_t)text[i];
        if (byte == 0xC2 && (uint8_t)text[i + 1] < 0xA0)
            printf("\\u%04x", (uint8_t)text[++i]);
        else if ((byte < 0x20 && byte != '\n' && byte != '\t') || byte == 0x7F)
            printf("\\x%02x", byte);
        else
            putchar(byte);
    }
    fflush(stdout);
    *line_open = text[size - 1] != '\n';
}

static void print_speed(const npk_json *report, const char *label, const char *ids, const char *key)
{
    size_t count = npk_json_length(npk_json_get(report, ids));
    double rate = npk_json_get_real(report, key, 0);
    if (rate > 0)
        cli_field(label, "%zu token%s, %.*f a second", count, count == 1 ? "" : "s",
                  rate < 10 ? 2 : 1, rate);
    else
        cli_field(label, "%zu token%s", count, count == 1 ? "" : "s");
}

static void render(const npk_json *report)
{
    const char *end = npk_json_get_string(report, "end", "");
    int64_t threads = npk_json_get_int(report, "threads", 1);
    if (*npk_json_get_string(report, "text", ""))
        putchar('\n');
    print_speed(report, "Prompt", "prompt_ids", "prompt_tokens_per_s");
    print_speed(report, "Decode", "ids", "decode_tokens_per_s");
    cli_field("Ended", "%s",
              npk_equal(end, "stop")      ? "on a stop token"
              : npk_equal(end, "context") ? "with the context full"
                                          : "at the limit; -n sets it");
    cli_field("Ran", "from %s on the CPU: %s, %d thread%s",
              npk_json_get_string(report, "weights", ""), npk_json_get_string(report, "cpu", ""),
              (int)threads, threads == 1 ? "" : "s");
    if (!npk_equal(npk_json_get_string(report, "weights", ""), "float"))
        cli_step("Next", "npu-pack eval %s --against SOURCE",
                 npk_shell_word(npk_json_get_string(report, "model", "")).text);
}

static npk_status run(cli *c)
{
    const char *text = cli_value(c, "prompt");
    if (!text == !cli_has(c, "tokens"))
        return npk_fail(c->err, NPK_ERR_USAGE, "give either -p TEXT or --tokens IDS");
    int64_t most = DEFAULT_TOKENS, seed = 0;
    double temperature = 0;
    NPK_TRY(cli_integer(c, "max-tokens", 0, INT32_MAX, &most));
    NPK_TRY(cli_integer(c, "seed", 0, INT64_MAX, &seed));
    NPK_TRY(cli_real(c, "temperature", 0, 100, &temperature));

    bool line_open = false;
    npk_generate_request request = {
        .size = sizeof request,
        .path = c->operands[0],
        .text = text,
        .text_size = text ? strlen(text) : 0,
        .max_tokens = (uint32_t)most,
        .temperature = temperature,
        .seed = (uint64_t)seed,
        .in_float = cli_has(c, "float"),
        .ignore_stops = cli_has(c, "ignore-stop"),
        .logits_path = cli_value(c, "logits"),
        .emit = c->json ? NULL : print_text,
        .emit_user = &line_open,
    };
    char *report = NULL;
    uint32_t *ids;
    npk_status status = cli_token_ids(c, &ids, &request.token_count);
    request.tokens = ids;
    if (status == NPK_OK)
        status = npk_generate(&request, &c->options, &report, c->err);
    free(ids);
    if (line_open)
        putchar('\n');
    fflush(stdout);
    return cli_report(c, status, report, render);
}

static const cli_flag flags[] = {
    {"prompt", 'p', "TEXT", "the text to continue"},
    {"tokens", 0, "IDS", "token ids such as 1,2,3, in place of a text"},
    {"max-tokens", 'n', "N", "the most tokens to make (default: 64)"},
    {"temperature", 0, "T", "sample at this temperature (default: 0, greedy)"},
    {"seed", 0, "N", "the seed for sampling (default: 0)"},
    {"ignore-stop", 0, NULL, "go on past stop tokens"},
    {"logits", 0, "FILE", "write float32 [positions][vocabulary] for the prompt"},
    {"float", 0, NULL, "multiply decoded weights by unquantised activations"},
    CLI_FLAG_TARGET,
    CLI_FLAG_ENCODING,
    CLI_FLAG_RULES,
    {0},
};

const cli_command cli_run_command = {
    .name = "run",
    .usage = "DIR -p TEXT [-n N]",
    .summary = "Generate text on the CPU from the packed bytes",
    .details = "Reads the directory as a runtime would, and multiplies its chunks or images in "
               "place. It runs llama, qwen2, qwen3 and qwen35 models. The prompt is taken as it "
               "is, with no chat template; special tokens in it are recognised. Given a source "
               "instead of a directory, it runs that in float.",
    .examples = "npu-pack run qwen3 -p \"The capital of France is\"\n"
                "npu-pack run qwen3 --tokens 785,6722,315 -n 0 --logits prompt.f32",
    .flags = flags,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
