#include "commands.h"
#include "print.h"

enum { SHOWN_WEIGHTS = 8 };

static void print_kind(const npk_json *differences, const char *kind, const char *label,
                       size_t most)
{
    size_t count = 0;
    for (size_t i = 0; i < npk_json_length(differences); i++) {
        const npk_json *row = npk_json_at(differences, i);
        if (npk_equal(npk_json_get_string(row, "kind", NULL), kind) && count++ < most)
            cli_field(count == 1 ? label : "", "%s: %s", npk_json_get_string(row, "subject", ""),
                      npk_json_get_string(row, "message", ""));
    }
    if (count > most)
        cli_field("", "and %zu more, which --tensors lists", count - most);
    if (!count)
        cli_field(label, "the same");
}

static void render_up_to(const npk_json *report, size_t weights)
{
    const npk_json *differences = npk_json_get(report, "differences");
    print_kind(differences, "arithmetic", "Arithmetic", SIZE_MAX);
    print_kind(differences, "text", "Text", SIZE_MAX);
    print_kind(differences, "weights", "Weights", weights);
}

static void render(const npk_json *report)
{
    render_up_to(report, SHOWN_WEIGHTS);
}

static void render_all(const npk_json *report)
{
    render_up_to(report, SIZE_MAX);
}

static npk_status run(cli *c)
{
    char *report;
    npk_status status = npk_diff(c->operands[0], c->operands[1], &c->options, &report, c->err);
    return cli_report(c, status, report, cli_has(c, "tensors") ? render_all : render);
}

const cli_command cli_diff_command = {
    .name = "diff",
    .usage = "A B",
    .summary = "Say whether two models differ, and where",
    .details = "Compares the weights, the arithmetic of the configs, and the tokenizers, stop "
               "tokens and templates. "
               "The two may be in any formats. Exits with 1 if they differ.",
    .examples = "npu-pack diff my-tune/ hf://Qwen/Qwen3-4B\n"
                "npu-pack diff model-F16.gguf model/ --tensors",
    .flags =
        (const cli_flag[]){
            {"tensors", 0, NULL, "list every tensor that differs"},
            {"lora", 0, "ADAPTER", "merge a LoRA adapter into B; may be repeated"},
            CLI_FLAG_RULES,
            CLI_FLAG_Q2_0,
            {0},
        },
    .min_operands = 2,
    .max_operands = 2,
    .run = run,
};
