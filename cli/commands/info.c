#include <inttypes.h>

#include "base/checked.h"
#include "base/text.h"
#include "commands.h"
#include "info_ryzen.h"
#include "install.h"
#include "print.h"

enum { UNASSIGNED_SHOWN = 3 };

static cli_word count_of_weights(double count)
{
    cli_word word;
    if (count < 1e6)
        snprintf(word.text, sizeof word.text, "%.0f", count);
    else
        snprintf(word.text, sizeof word.text, "%.*f %s", count < 1e9 ? 1 : 2,
                 count / (count < 1e9 ? 1e6 : 1e9), count < 1e9 ? "million" : "billion");
    return word;
}

/* Prints `text` as a field unless it is empty, and frees it. */
static void flush_field(const char *label, npk_text *text)
{
    if (text->length)
        cli_field(label, "%s", text->data);
    npk_text_free(text);
}

static void render_format(const npk_json *report)
{
    const npk_json *gguf = npk_json_get(report, "gguf");
    size_t files = npk_json_length(npk_json_get(report, "files"));
    npk_text text = {0};
    if (gguf)
        npk_text_printf(&text, "GGUF version %" PRId64, npk_json_get_int(gguf, "version", 0));
    else
        npk_text_printf(&text,
                        npk_json_get(report, "container") ? "Q4NX container" : "safetensors");
    npk_text_printf(&text, ", %s", cli_bytes(npk_json_get_int(report, "file_bytes", 0)).text);
    if (files > 1)
        npk_text_printf(&text, " in %zu files", files);
    flush_field("Format", &text);
    npk_text_escape(&text, npk_json_get_string(gguf, "name", ""));
    flush_field("Name", &text);
}

static void render_model(const npk_json *report)
{
    const npk_json *model = npk_json_get(report, "model");
    const char *type = npk_json_get_string(npk_json_get(report, "dims"), "model_type", "");
    npk_text text = {0};
    npk_text_escape(&text, npk_json_get_string(model, "family", type));
    if (npk_json_get_bool(model, "ternary", false))
        npk_text_printf(&text, ", ternary");
    if (npk_json_get_int(model, "fold_block", 0))
        npk_text_printf(&text, ", Hadamard fold in blocks of %" PRId64,
                        npk_json_get_int(model, "fold_block", 0));
    if (npk_json_get_int(model, "experts", 0))
        npk_text_printf(&text, ", %" PRId64 " experts", npk_json_get_int(model, "experts", 0));
    if (npk_json_get_bool(model, "tied", false))
        npk_text_printf(&text, ", head tied to the embedding");
    flush_field(model ? "Family" : "Model type", &text);
}

static void render_dims(const npk_json *dims)
{
    static const char *const labels[][2] = {
        {"num_hidden_layers", "layers"},     {"hidden_size", "hidden"},
        {"intermediate_size", "ffn"},        {"num_attention_heads", "heads"},
        {"num_key_value_heads", "kv_heads"}, {"head_dim", "head_dim"},
        {"vocab_size", "vocabulary"},        {"rope_theta", "rope_theta"}};
    npk_text text = {0};
    for (size_t i = 0; i < NPK_COUNT(labels); i++) {
        double value = npk_json_get_real(dims, labels[i][0], 0);
        if (value > 0)
            npk_text_printf(&text, "%s%s=%.10g", text.length ? " " : "", labels[i][1], value);
    }
    flush_field("Shape", &text);
}

static void render_counts(const npk_json *report, const npk_json *section)
{
    npk_text text = {0};
    npk_text_printf(&text, "%" PRId64, npk_json_get_int(section, "tensors", 0));
    const char *separator = ": ";
    for (npk_json_member m = {0}; npk_json_next(npk_json_get(section, "dtypes"), &m);) {
        npk_text_printf(&text, "%s%" PRId64 " ", separator, npk_json_as_int(m.value, 0));
        npk_text_escape(&text, m.key);
        separator = ", ";
    }
    flush_field("Tensors", &text);
    if (npk_json_get(report, "bits_per_weight"))
        cli_field("Weights", "%s as stored, at %.2f bits each",
                  count_of_weights(npk_json_get_real(report, "weights", 0)).text,
                  npk_json_get_real(report, "bits_per_weight", 0));

    const npk_json *unassigned = npk_json_get(section, "unassigned");
    size_t count = npk_json_length(unassigned);
    for (size_t i = 0; i < NPK_MIN(count, UNASSIGNED_SHOWN); i++) {
        npk_text_printf(&text, "%s", i ? ", " : "");
        npk_text_escape(&text, npk_json_as_string(npk_json_at(unassigned, i), ""));
    }
    if (count > UNASSIGNED_SHOWN)
        npk_text_printf(&text, " and %zu more", count - UNASSIGNED_SHOWN);
    flush_field("Unassigned", &text);
}

static void render_encodings(const npk_json *model)
{
    const npk_json *stored = npk_json_get(model, "stored_as");
    if (stored)
        cli_field("Encoding", "%s for target %s, %s%s", npk_json_get_string(stored, "encoding", ""),
                  npk_json_get_string(stored, "target", ""),
                  npk_json_get(stored, "source") ? "from " : "assumed from the chunk widths",
                  npk_json_get_string(stored, "source", ""));
    npk_text text = {0};
    for (npk_json_member m = {0}; npk_json_next(npk_json_get(model, "encodings"), &m);) {
        for (size_t i = 0; i < npk_json_length(m.value); i++) {
            if (!i)
                npk_text_printf(&text, "%s%s:", text.length ? "; " : "", m.key);
            npk_text_printf(&text, "%s %s", i ? "," : "",
                            npk_json_as_string(npk_json_at(m.value, i), ""));
        }
    }
    flush_field("Encodings", &text);
}

/* Returns whether the row was marked as assumed. */
static bool add_row(cli_table *table, const char *label, const npk_json *row)
{
    bool assumed = npk_json_get_bool(row, "assumed", false);
    char bits[32] = "-";
    npk_text kind = {0};
    npk_text_escape(&kind, npk_json_get_string(row, "kind", ""));
    if (npk_json_get(row, "bits_per_weight"))
        snprintf(bits, sizeof bits, "%.2f", npk_json_get_real(row, "bits_per_weight", 0));
    cli_table_row(table, "%s\t%.12s%s\t%s\t%s\t%s\t%s", label, npk_text_get(&kind),
                  assumed ? "*" : "", cli_shape(npk_json_get(row, "shape")).text,
                  cli_shape(npk_json_get(row, "stored_shape")).text, bits,
                  cli_bytes(npk_json_get_int(row, "bytes", 0)).text);
    npk_text_free(&kind);
    return assumed;
}

/* Roles come in the order in which they first occur, each with its groups together. */
static bool add_groups(cli_table *table, const npk_json *report)
{
    const npk_json *groups = npk_json_get(report, "groups");
    bool assumed = false;
    for (npk_json_member role = {0}; npk_json_next(npk_json_get(report, "bytes_by_role"), &role);) {
        for (size_t i = 0; i < npk_json_length(groups); i++) {
            const npk_json *group = npk_json_at(groups, i);
            if (!npk_equal(npk_json_get_string(group, "role", ""), role.key))
                continue;
            cli_word label;
            snprintf(label.text, sizeof label.text, "%3" PRId64 " %s",
                     npk_json_get_int(group, "tensors", 0), role.key);
            assumed |= add_row(table, label.text, group);
        }
    }
    return assumed;
}

static void render_table(const npk_json *report)
{
    const npk_json *tensors = npk_json_get(report, "tensors");
    if (!npk_json_length(npk_json_get(report, "groups")))
        return;
    cli_table table = {.align = "llrrrr"};
    cli_table_row(&table, "%s\tkind\tshape\tstored as\tbits\tbytes",
                  tensors ? "tensor" : "  # role");
    bool assumed = !tensors && add_groups(&table, report);
    for (size_t i = 0; i < npk_json_length(tensors); i++) {
        const npk_json *tensor = npk_json_at(tensors, i);
        assumed |= add_row(&table, npk_json_get_string(tensor, "name", ""), tensor);
    }
    putchar('\n');
    cli_table_print(&table);
    if (assumed)
        cli_line("* going by the chunk width alone; the shape and bits include any padding");
}

static void render_next(const npk_json *report)
{
    npk_word path = npk_shell_word(npk_json_get_string(report, "path", ""));
    bool container = npk_json_get(report, "container") != NULL;
    putchar('\n');
    if (npk_json_get(report, "refusal"))
        cli_line("%s %s", container ? "It does not open as a model:" : "It cannot be imported:",
                 npk_json_get_string(report, "refusal", ""));
    else if (container)
        cli_step("Next", "npu-pack verify %s", path.text);
    else
        cli_step("Next", "npu-pack import %s -o DIR", path.text);
}

static void render(const npk_json *report)
{
    if (npk_equal(npk_json_get_string(report, "format", ""), "ryzen-ai")) {
        cli_render_pack(report);
        return;
    }
    const npk_json *container = npk_json_get(report, "container");
    const npk_json *artifacts = npk_json_get(report, "text_artifacts");
    render_format(report);
    render_model(report);
    render_dims(npk_json_get(report, "dims"));
    render_counts(report, container
                              ? container
                              : npk_json_get(report, npk_json_get_string(report, "format", "")));
    if (artifacts && !npk_json_get_bool(artifacts, "servable", false))
        cli_field("Tokenizer", "there is no tokenizer.json");
    render_encodings(npk_json_get(report, "model"));
    cli_render_verdict(report, "flm");
    cli_render_verdict(report, "oflm");
    cli_render_verdict(report, "1bit");
    render_table(report);
    render_next(report);
}

static npk_status run(cli *c)
{
    char *report;
    npk_status status = npk_describe(c->operands[0], &c->options, &report, c->err);
    return cli_report(c, status, report, render);
}

const cli_command cli_info_command = {
    .name = "info",
    .usage = "PATH",
    .summary = "Describe a model from its headers",
    .details = "PATH is a GGUF, a safetensors file or folder, a Ryzen AI pack, a Q4NX container or "
               "a model directory. The report gives the geometry, the tensors by role, whether "
               "each runtime has kernels for it, and whether it can be imported.",
    .examples = "npu-pack info Qwen3-4B-Q4_K_M.gguf\n"
                "npu-pack info my-tune --tensors\n"
                "npu-pack info model.q4nx --json\n",
    .flags =
        (const cli_flag[]){
            {"tensors", 0, NULL, "list every tensor"},
            CLI_FLAG_Q2_0,
            CLI_FLAG_RULES,
            {0},
        },
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
