/* Where a pack keeps its weights, judged by its files and never by its version. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/files.h"
#include "format/foreign.h"
#include "source/ryzen/pack.h"

typedef struct {
    size_t matmuls, ryzen_matmuls;
    size_t real, placeholders, packed, packed_as_units;
    const char *first_placeholder, *first_packed;
} census;

static bool is_matmul(const npk_onnx_node *node)
{
    return node && (node->op == NPK_ONNX_MATMUL || node->op == NPK_ONNX_MATMUL_RYZEN);
}

/* A weight X may be the placeholder "X.empty", with its bytes in "X.packed". */
static const npk_onnx_tensor *sibling(const npk_onnx *onnx, const char *name, const char *suffix)
{
    char spelt[1100];
    size_t length = strlen(name) - (npk_ends_with(name, ".empty") ? strlen(".empty") : 0);
    snprintf(spelt, sizeof spelt, "%.*s%s", (int)length, name, suffix);
    const npk_onnx_tensor *tensor = npk_onnx_find(onnx, spelt);
    return npk_onnx_has_bytes(tensor) ? tensor : NULL;
}

static void count_weight(const npk_ryzen_graph *graph, const npk_onnx_tensor *tensor, census *c)
{
    const npk_onnx_node *node = npk_index_get(&graph->node_of, tensor->name);
    if (!is_matmul(node) && !npk_ryzen_stem_length(tensor->name) &&
        !npk_ends_with(tensor->name, ".qweight.empty"))
        return;
    c->real += tensor->count > 0;
    if (tensor->count || sibling(&graph->onnx, tensor->name, ""))
        return;
    if (!c->placeholders++)
        c->first_placeholder = tensor->name;
    const npk_onnx_tensor *packed = sibling(&graph->onnx, tensor->name, ".packed");
    if (packed && !c->packed++)
        c->first_packed = packed->name;
    if (packed && node && node->n <= NPK_MAX_ROWS && node->k <= NPK_MAX_WIDTH) {
        npk_fconst_unit unit = npk_fconst_unit_of((uint32_t)node->k, 128, false);
        c->packed_as_units += packed->count == node->n * (unit.bytes / NPK_FCONST_UNIT_ROWS);
    }
}

static census take_census(npk_ryzen_pack *pack)
{
    const npk_ryzen_graph *graph = &pack->graph;
    census c = {0};
    size_t external = 0;
    for (size_t i = 0; i < graph->onnx.nodes.count; i++) {
        const npk_onnx_node *node = graph->onnx.nodes.items[i];
        c.matmuls += node->op == NPK_ONNX_MATMUL;
        c.ryzen_matmuls += node->op == NPK_ONNX_MATMUL_RYZEN;
    }
    for (size_t i = 0; i < graph->onnx.tensors.count; i++) {
        const npk_onnx_tensor *tensor = graph->onnx.tensors.items[i];
        external += tensor->location != NULL;
        count_weight(graph, tensor, &c);
    }
    npk_json *facts = npk_json_object();
    npk_json_put_int(facts, "matmulnbits_ops", c.matmuls);
    npk_json_put_int(facts, "ryzenai_matmuls_ops", c.ryzen_matmuls);
    npk_json_put_int(facts, "real_weight_initializers", c.real);
    npk_json_put_int(facts, "weightless_matmuls", c.placeholders);
    npk_json_put_int(facts, "packed_weight_siblings", c.packed);
    npk_json_put_int(facts, "packed_with_unit_length", c.packed_as_units);
    npk_json_put_int(facts, "external_tensors", external);
    npk_json_put_int(facts, "external_data_present", graph->external_bytes);
    npk_json_put(pack->facts, "graph_weights", facts);
    return c;
}

#define WHAT_TO_USE "Use this model's 1.8 NPU pack or a hybrid pack up to 1.7.1, or its GGUF"

npk_status npk_ryzen_find_genre(npk_ryzen_pack *pack)
{
    census c = take_census(pack);
    const char *genre = c.packed                              ? "packed"
                        : pack->token_path                    ? "fconst"
                        : c.real && !c.placeholders           ? "graph"
                        : npk_dir_has(pack->dir, "model.bin") ? "model.bin"
                                                              : "weightless";
    npk_json_put_string(pack->facts, "genre", genre);
    if (c.packed)
        return npk_ryzen_unsupported(pack,
                                     "%s is of the packed genre: %zu weights, such as %s, are "
                                     "blobs whose layout is unconfirmed. " WHAT_TO_USE,
                                     pack->dir, c.packed, npk_quoted(c.first_packed).text);
    if (npk_equal(genre, "model.bin"))
        return npk_ryzen_unsupported(pack,
                                     "%s is of the model.bin genre: its weights are in model.bin, "
                                     "whose format is unknown. " WHAT_TO_USE,
                                     pack->dir);
    if (!npk_equal(genre, "weightless"))
        return NPK_OK;
    if (c.placeholders)
        return npk_ryzen_unsupported(pack,
                                     "%s is weightless: %s is a placeholder, and there is no "
                                     "dd_metastate_Llm_Token_*.fconst; download the whole pack",
                                     pack->dir, npk_quoted(c.first_placeholder).text);
    return npk_ryzen_unsupported(pack,
                                 "%s is weightless: %s has no 4-bit MatMulNBits weights. Import "
                                 "the model's safetensors or GGUF instead",
                                 pack->dir, pack->graph_name);
}

/* `rows` and `cols` may be 0 for unknown. */
static uint64_t ffn_of(const char *name, uint64_t rows, uint64_t cols)
{
    if (strstr(name, "gate_up"))
        return rows / 2;
    if (strstr(name, "gate_proj") || strstr(name, "up_proj"))
        return rows;
    return strstr(name, "down_proj") ? cols : 0;
}

static npk_status ffn_of_fused_nodes(npk_ryzen_pack *pack, uint64_t *ffn)
{
    const npk_list *nodes = &pack->graph.onnx.nodes;
    for (size_t i = 0; i < nodes->count; i++) {
        const npk_onnx_node *node = nodes->items[i];
        const uint64_t widths[] = {node->gate_n, node->up_n, node->down_k};
        for (size_t j = 0; j < 3 && node->op == NPK_ONNX_FUSED; j++) {
            if (*ffn && widths[j] && widths[j] != *ffn)
                return npk_ryzen_unsupported(pack,
                                             "%s: the fused nodes give an intermediate_size of "
                                             "both %" PRIu64 " and %" PRIu64,
                                             npk_file_path(pack->graph.file), *ffn, widths[j]);
            *ffn = *ffn ? *ffn : widths[j];
        }
    }
    return NPK_OK;
}

npk_status npk_ryzen_infer_ffn(npk_ryzen_pack *pack)
{
    const npk_onnx *onnx = &pack->graph.onnx;
    uint64_t ffn = 0;
    for (size_t i = 0; i < onnx->tensors.count && !ffn; i++) {
        const npk_onnx_tensor *tensor = onnx->tensors.items[i];
        ffn = tensor->rank == 3 ? ffn_of(tensor->name, tensor->dims[0], 0) : 0;
    }
    for (size_t i = 0; i < onnx->nodes.count && !ffn; i++) {
        const npk_onnx_node *node = onnx->nodes.items[i];
        ffn = is_matmul(node) ? ffn_of(npk_onnx_codes_input(node), node->n, node->k) : 0;
    }
    if (!ffn)
        NPK_TRY(ffn_of_fused_nodes(pack, &ffn));
    if (ffn)
        npk_json_put_int(pack->config, "intermediate_size", ffn);
    return NPK_OK;
}
