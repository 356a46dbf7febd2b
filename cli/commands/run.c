#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "commands.h"
#include "print.h"
#include "speech.h"

enum { DEFAULT_TOKENS = 64 };

static void render(const npk_json *report)
{
    cli_print_speeds(report);
    if (!npk_equal(npk_json_get_string(report, "weights", ""), "float"))
        cli_step("Next", "npu-pack eval %s --against SOURCE",
                 npk_shell_word(npk_json_get_string(report, "model", "")).text);
}

static npk_status run(cli *c)
{
    const char *text = cli_value(c, "prompt");
    if (!text == !cli_has(c, "tokens"))
        return npk_fail(c->err, NPK_ERR_USAGE, "give either -p TEXT or --tokens IDS");
    cli_sampling s = {.max_tokens = DEFAULT_TOKENS};
    NPK_TRY(cli_read_sampling(c, &s));

    bool line_open = false;
    npk_generate_request request = {
        .size = sizeof request,
        .path = c->operands[0],
        .text = text,
        .text_size = text ? strlen(text) : 0,
        .max_tokens = (uint32_t)s.max_tokens,
        .temperature = s.temperature,
        .top_k = (uint32_t)s.top_k,
        .top_p = s.top_p,
        .min_p = s.min_p,
        .seed = (uint64_t)s.seed,
        .as = cli_value(c, "as"),
        .in_float = cli_has(c, "float"),
        .ignore_stops = cli_has(c, "ignore-stop"),
        .logits_path = cli_value(c, "logits"),
        .emit = c->json ? NULL : cli_print_speech,
        .emit_user = &line_open,
    };
    char *report = NULL;
    uint32_t *ids;
    npk_status status = cli_token_ids(c, &ids, &request.token_count);
    request.tokens = ids;
    if (status == NPK_OK)
        status = npk_generate(&request, &c->options, &report, c->err);
    free(ids);
    cli_end_line(&line_open);
    return cli_report(c, status, report, render);
}

static const cli_flag flags[] = {
    {"prompt", 'p', "TEXT", "the text to continue"},
    {"tokens", 0, "IDS", "token ids such as 1,2,3, in place of a text"},
    {"max-tokens", 'n', "N", "the most tokens to make (default: 64)"},
    {"temperature", 0, "T", "sample at this temperature (default: 0, greedy)"},
    CLI_FLAGS_SAMPLING,
    {"ignore-stop", 0, NULL, "go on past stop tokens"},
    {"logits", 0, "FILE", "write float32 [positions][vocabulary] for the prompt, raw or .npy"},
    CLI_FLAG_FLOAT,
    CLI_FLAG_AS,
    CLI_FLAG_TARGET,
    CLI_FLAG_ENCODING,
    CLI_FLAG_LORA,
    CLI_FLAG_RULES,
    {0},
};

const cli_command cli_run_command = {
    .name = "run",
    .usage = "DIR -p TEXT [-n N]",
    .summary = "Generate text on the CPU from the packed bytes",
    .details = "Reads the directory as a runtime would, and multiplies its chunks or images in "
               "place. The prompt is taken as it "
               "is, with no chat template; special tokens in it are recognised. Given a source "
               "instead of a directory, it runs that in float.",
    .examples = "npu-pack run qwen3 -p \"The capital of France is\"\n"
                "npu-pack run qwen3 --tokens 785,6722,315 -n 0 --logits prompt.f32",
    .flags = flags,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
