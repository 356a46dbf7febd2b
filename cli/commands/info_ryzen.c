#include "info_ryzen.h"

#include <inttypes.h>

#include "base/text.h"
#include "print.h"

static int64_t number(const npk_json *object, const char *key)
{
    return npk_json_get_int(object, key, 0);
}

static const char *word(const npk_json *object, const char *key)
{
    return npk_json_get_string(object, key, "unknown");
}

/* A value that may be a number, a word, or not known. */
static cli_word value(const npk_json *object, const char *key)
{
    cli_word out;
    if (npk_json_get_real(object, key, 0) > 0)
        snprintf(out.text, sizeof out.text, npk_json_get_real(object, key, 0) < 1 ? "%.3g" : "%.0f",
                 npk_json_get_real(object, key, 0));
    else
        snprintf(out.text, sizeof out.text, "%s", word(object, key));
    return out;
}

static void render_geometry(const npk_json *dims)
{
    cli_field("Model", "%s: %s layers, hidden %s, MLP %s, vocabulary %s", word(dims, "model_type"),
              value(dims, "num_hidden_layers").text, value(dims, "hidden_size").text,
              value(dims, "intermediate_size").text, value(dims, "vocab_size").text);
    cli_field("Attention", "%s heads of %s, %s key/value heads, rope_theta %s",
              value(dims, "num_attention_heads").text, value(dims, "head_dim").text,
              value(dims, "num_key_value_heads").text, value(dims, "rope_theta").text);
}

static void render_graph(const npk_json *report)
{
    const npk_json *weights = npk_json_get(report, "graph_weights");
    if (!npk_json_get(report, "graph")) {
        cli_field("Graph", "missing");
        return;
    }
    cli_field("Graph", "%s: %" PRId64 " matrices, %" PRId64 " placeholders, %s of external data",
              word(report, "graph"), number(weights, "real_weight_initializers"),
              number(weights, "weightless_matmuls"),
              cli_bytes(number(weights, "external_data_present")).text);
    if (number(weights, "packed_weight_siblings"))
        cli_field("Packed", "%" PRId64 " blobs; %" PRId64 " have the length of .fconst units",
                  number(weights, "packed_weight_siblings"),
                  number(weights, "packed_with_unit_length"));
    if (npk_json_get(report, "embedding_graph"))
        cli_field("Embedding", "%s", word(report, "embedding_graph"));
}

static void render_token(const npk_json *token)
{
    cli_field("Token file", "%" PRId64 " bytes", number(token, "bytes"));
    if (npk_json_get(token, "stride"))
        cli_field("Measured", "%s form, blocks of %" PRId64 " bytes, QK gains: %s",
                  word(token, "form"), number(token, "stride"), word(token, "qk_gains"));
    if (npk_json_get(token, "marker_offset"))
        cli_field("Marker", "at byte %" PRId64, number(token, "marker_offset"));
    if (npk_json_get(token, "row"))
        cli_field("Row", "%s (%s)", word(token, "row"), word(token, "row_origin"));
}

static void render_head(const npk_json *report)
{
    const npk_json *check = npk_json_get(report, "head_check");
    const char *place = npk_equal(word(report, "head_source"), "graph") ? "graph" : "Token file";
    if (npk_json_get_bool(check, "matches_embedding", false))
        cli_field("Head", "in the %s; correlation %.4f with the embedding over %" PRId64 " rows",
                  place, npk_json_get_real(check, "corr", 0), number(check, "rows_compared"));
    else if (npk_json_get(report, "head_source"))
        cli_field("Head", "in the %s; not the embedding, so unverified", place);
}

static void render_tensors(const npk_json *tensors)
{
    cli_table table = {.align = "llr"};
    putchar('\n');
    cli_table_row(&table, "tensor\ttype\tshape");
    for (size_t i = 0; i < npk_json_length(tensors); i++) {
        const npk_json *tensor = npk_json_at(tensors, i);
        cli_table_row(&table, "%s\t%s\t%s", word(tensor, "name"), word(tensor, "type"),
                      cli_shape(npk_json_get(tensor, "shape")).text);
    }
    cli_table_print(&table);
}

static void render_verdict(const npk_json *report)
{
    const npk_json *incomplete = npk_json_get(report, "incomplete");
    putchar('\n');
    if (npk_json_get(report, "refusal")) {
        cli_line("It cannot be imported: %s", word(report, "refusal"));
        return;
    }
    if (npk_json_length(incomplete))
        cli_line("These tensors cannot be imported:");
    for (size_t i = 0; i < npk_json_length(incomplete); i++) {
        fputs("  ", stdout);
        cli_wrap(stdout, npk_json_as_string(npk_json_at(incomplete, i), ""), 2, 4);
    }
    cli_step(npk_json_length(incomplete) ? "For the rest" : "Next", "npu-pack import %s -o DIR%s",
             npk_shell_word(word(report, "path")).text,
             npk_json_length(incomplete) ? " --allow-incomplete" : "");
}

void cli_render_pack(const npk_json *report)
{
    const npk_json *blocks = npk_json_get(report, "block_size");
    cli_field("Format", "Ryzen AI pack, %s genre", word(report, "genre"));
    render_geometry(npk_json_get(report, "dims"));
    if (npk_json_get(blocks, "layers") || npk_json_get(blocks, "head"))
        cli_field("Block size", "%s in the layers, %s in the head", value(blocks, "layers").text,
                  value(blocks, "head").text);
    render_graph(report);
    if (npk_json_get(report, "token"))
        render_token(npk_json_get(report, "token"));
    render_head(report);
    bool has_tokenizer =
        npk_json_get_bool(npk_json_get(report, "text_artifacts"), "servable", false);
    cli_field("Tokenizer", "tokenizer.json%s", has_tokenizer ? "" : " is missing");
    if (npk_json_get(report, "tensors"))
        render_tensors(npk_json_get(report, "tensors"));
    render_verdict(report);
}
