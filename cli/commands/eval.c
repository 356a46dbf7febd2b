#include <stdlib.h>

#include "base/files.h"
#include "base/text.h"
#include "commands.h"
#include "print.h"
#include "speech.h"

enum { MAX_TEXT_FILE_BYTES = 8 << 20 };

static void render_layers(const npk_json *report)
{
    const npk_json *errors = npk_json_get(report, "layer_errors");
    int64_t parted = npk_json_get_int(report, "parts_at_layer", INT64_MAX);
    cli_table table = {.align = "lrl"};
    cli_table_row(&table, "after\trelative RMS error\t");
    cli_table_row(&table, "embedding\t%.4f\t%s", npk_json_get_real(report, "embedding_error", 0),
                  parted == -1 ? "they part here" : "");
    for (size_t i = 0; i < npk_json_length(errors); i++)
        cli_table_row(&table, "layer %zu\t%.4f\t%s", i, npk_json_as_real(npk_json_at(errors, i), 0),
                      parted == (int64_t)i ? "they part here" : "");
    cli_table_print(&table);
    putchar('\n');
}

static void render(const npk_json *report)
{
    const npk_json *agree = npk_json_get(report, "tokenizers_agree");
    if (npk_json_get(report, "layer_errors"))
        render_layers(report);
    cli_field("Tokens", "%lld predicted, from %s on the CPU",
              (long long)npk_json_get_int(report, "tokens", 0),
              npk_json_get_string(report, "weights", ""));
    cli_field("Perplexity", "%.6g packed, %.6g in the source",
              npk_json_get_real(report, "perplexity", 0),
              npk_json_get_real(report, "source_perplexity", 0));
    cli_word spread = {""};
    if (npk_json_get(report, "kl_standard_error"))
        snprintf(spread.text, sizeof spread.text, " (standard error %.2g)",
                 npk_json_get_real(report, "kl_standard_error", 0));
    cli_field("KL", "%.4g nats a token from the source%s, %.4g at worst",
              npk_json_get_real(report, "kl_mean", 0), spread.text,
              npk_json_get_real(report, "kl_max", 0));
    cli_field("Top token", "the same at %.1f%% of positions",
              100 * npk_json_get_real(report, "top1_agreement", 0));
    if (agree)
        cli_field("Tokenizer", "gives %s",
                  npk_json_as_bool(agree, false) ? "the source's tokens"
                                                 : "other tokens than the source's");
    cli_print_simulation(report);
    cli_step("Next", "npu-pack chat %s -p \"What is the capital of France?\"",
             npk_shell_word(npk_json_get_string(report, "model", "")).text);
}

static npk_status run(cli *c)
{
    npk_evaluate_request request = {
        .size = sizeof request,
        .path = c->operands[0],
        .text_name = cli_has(c, "text") ? cli_value(c, "text") : "--tokens",
        .in_float = cli_has(c, "float"),
        .as = cli_value(c, "as"),
        .by_layer = cli_has(c, "layers"),
        .has_max_kl = cli_has(c, "max-kl"),
    };
    int64_t window = 0;
    NPK_TRY(cli_require(c, "against", &request.source));
    NPK_TRY(cli_real(c, "max-kl", 0, 1e9, &request.max_kl));
    NPK_TRY(cli_integer(c, "window", 2, INT32_MAX, &window));
    request.window = (uint32_t)window;
    if (cli_has(c, "text") && cli_has(c, "tokens"))
        return npk_fail(c->err, NPK_ERR_USAGE, "give --text or --tokens, not both");

    char *text = NULL, *report = NULL;
    uint32_t *ids = NULL;
    npk_status status = cli_has(c, "text")
                            ? npk_read_user_text(request.text_name, MAX_TEXT_FILE_BYTES, &text,
                                                 &request.text_size, c->err)
                            : cli_token_ids(c, &ids, &request.token_count);
    request.text = text;
    request.tokens = ids;
    if (status == NPK_OK)
        status = npk_evaluate(&request, &c->options, &report, c->err);
    free(text);
    free(ids);
    return cli_report(c, status, report, render);
}

static const cli_flag flags[] = {
    {"against", 0, "SOURCE", "the model to compare with, such as its source"},
    {"text", 0, "FILE", "the text to predict, or - for standard input (default: a built-in one)"},
    {"tokens", 0, "IDS", "token ids such as 1,2,3, in place of a text"},
    {"window", 0, "N", "start afresh every N tokens (default: 2048)"},
    {"max-kl", 0, "NATS", "exit with 1 if the mean divergence is higher"},
    {"layers", 0, NULL, "show how far apart the two are after each layer"},
    {"float", 0, NULL, "leave the directory's activations unquantised"},
    CLI_FLAG_AS,
    CLI_FLAG_TARGET,
    CLI_FLAG_ENCODING,
    CLI_FLAG_LORA,
    CLI_FLAG_RULES,
    CLI_FLAG_Q2_0,
    CLI_FLAG_CLAMP,
    {0},
};

const cli_command cli_eval_command = {
    .name = "eval",
    .usage = "DIR --against SOURCE [--text FILE]",
    .summary = "Measure what packing cost: perplexity and KL divergence",
    .details = "Runs the directory from its packed bytes and the source in float, on the same "
               "tokens. It also checks that both tokenizers make the same tokens of the text; "
               "under --max-kl, it fails if they do not.",
    .examples = "npu-pack eval qwen3 --against Qwen3-0.6B/\n"
                "npu-pack eval qwen3 --against model.gguf --text sample.txt --max-kl 0.2",
    .flags = flags,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
