#include "speech.h"

#include "base/text.h"
#include "print.h"
#include "terminal.h"

npk_status cli_read_sampling(const cli *c, cli_sampling *sampling)
{
    NPK_TRY(cli_integer(c, "max-tokens", 0, INT32_MAX, &sampling->max_tokens));
    NPK_TRY(cli_integer(c, "seed", 0, INT64_MAX, &sampling->seed));
    NPK_TRY(cli_integer(c, "top-k", 0, INT32_MAX, &sampling->top_k));
    NPK_TRY(cli_real(c, "top-p", 1e-9, 1, &sampling->top_p));
    NPK_TRY(cli_real(c, "min-p", 0, 1, &sampling->min_p));
    return cli_real(c, "temperature", 0, 100, &sampling->temperature);
}

void cli_end_line(bool *line_open)
{
    if (*line_open)
        putchar('\n');
    *line_open = false;
    fflush(stdout);
}

void cli_print_simulation(const npk_json *report)
{
    if (npk_json_get(report, "as"))
        cli_field("Simulated", "FastFlowLM's arithmetic, as read from its source; no NPU was used");
}

/* A model may say anything, and that includes a terminal's control codes. */
void cli_print_speech(void *line_open, const char *text, size_t size)
{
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
    *(bool *)line_open = text[size - 1] != '\n';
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

void cli_print_speeds(const npk_json *report)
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
    cli_print_simulation(report);
}
