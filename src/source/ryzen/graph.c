/* The names that ONNX Runtime GenAI gives a model's tensors. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "format/foreign.h"
#include "model/family.h"
#include "source/ryzen/pack.h"

/* Some rows of a matrix, as a tensor of their own. */
typedef struct {
    const char *name; /* after "model.layers.N.", without ".weight" */
    uint32_t rows;
    bool may_have_bias;
} projection;

static npk_name in_layer(uint32_t layer, const char *name, const char *suffix)
{
    npk_name full;
    snprintf(full.text, sizeof full.text, "model.layers.%" PRIu32 ".%s%s", layer, name, suffix);
    return full;
}

static npk_status add_vector(npk_ryzen_pack *pack, const char *name, const npk_onnx_tensor *tensor,
                             uint32_t length)
{
    const npk_store *store = NULL;
    npk_ryzen_bytes at;
    if (tensor)
        NPK_TRY(npk_ryzen_graph_floats(pack, &pack->graph, tensor, 1, length, &at, &store));
    else
        npk_ryzen_lacks(pack, "is not in the graph");
    return npk_ryzen_add(pack, name, store, 0, 1);
}

/* Adds the part of a matrix's bias that belongs to `part`; elsewhere a bias must be zero. */
static npk_status add_bias(npk_ryzen_pack *pack, const char *name, const npk_ryzen_matrix *matrix,
                           uint32_t first, const projection *part)
{
    const npk_store *store;
    npk_ryzen_bytes at;
    if (!matrix->store || !matrix->bias)
        return NPK_OK;
    NPK_TRY(npk_ryzen_graph_floats(pack, &pack->graph, matrix->bias, 1, matrix->store->rows, &at,
                                   &store));
    if (!store)
        return npk_ryzen_add(pack, name, NULL, 0, 1);
    at.offset += first * npk_float_bytes(at.type);
    NPK_TRY(npk_ryzen_float_store(pack, matrix->bias->name, at, 1, part->rows, &store));
    if (part->may_have_bias) {
        pack->has_bias = true;
        return npk_ryzen_add(pack, name, store, 0, 1);
    }
    bool is_finite, is_zero;
    NPK_TRY(npk_ryzen_probe_vector(pack, store, &is_finite, &is_zero));
    if (!is_zero)
        npk_notes_add(&pack->model->refusals, name, NPK_RYZEN_NO_BIAS);
    return NPK_OK;
}

/* Adds `count` projections that are the rows of one matrix, in order. */
static npk_status add_matrix(npk_ryzen_pack *pack, uint32_t layer, const char *stem,
                             const projection *parts, size_t count, uint32_t cols)
{
    npk_name full = in_layer(layer, stem, "");
    const npk_onnx_tensor *codes = npk_index_get(&pack->graph.codes_of, full.text);
    npk_ryzen_matrix matrix = {0};
    uint32_t rows = 0;
    for (size_t i = 0; i < count; i++)
        rows += parts[i].rows;
    if (codes)
        NPK_TRY(npk_ryzen_graph_matrix(pack, &pack->graph, codes, rows, cols, &matrix));
    else
        npk_ryzen_lacks(pack, "the graph has no %s.MatMulNBits.qweight or .MatMul.weight_Q4",
                        full.text);
    if (matrix.store) {
        pack->mixed_blocks |= pack->block && pack->block != matrix.block;
        pack->block = matrix.block;
    }
    for (uint32_t i = 0, first = 0; i < count; first += parts[i++].rows) {
        NPK_TRY(npk_ryzen_add(pack, in_layer(layer, parts[i].name, ".weight").text, matrix.store,
                              first, parts[i].rows));
        NPK_TRY(add_bias(pack, in_layer(layer, parts[i].name, ".bias").text, &matrix, first,
                         &parts[i]));
    }
    return NPK_OK;
}

/* From the matrix `fused` if the graph has it, and otherwise from one of `stems` each. */
static npk_status add_fusable(npk_ryzen_pack *pack, uint32_t layer, const char *fused,
                              const char *const *stems, const projection *parts, size_t count)
{
    uint32_t cols = pack->model->dims.hidden;
    if (npk_index_get(&pack->graph.codes_of, in_layer(layer, fused, "").text))
        return add_matrix(pack, layer, fused, parts, count, cols);
    for (size_t i = 0; i < count; i++)
        NPK_TRY(add_matrix(pack, layer, stems[i], &parts[i], 1, cols));
    return NPK_OK;
}

static npk_status add_layer(npk_ryzen_pack *pack, uint32_t layer)
{
    static const char *const qkv_stems[] = {"attn.q_proj", "attn.k_proj", "attn.v_proj"};
    static const char *const mlp_stems[] = {"mlp.gate_proj", "mlp.up_proj"};
    const npk_dims *dims = &pack->model->dims;
    uint32_t q_rows = dims->heads * dims->head_dim, kv_rows = dims->kv_heads * dims->head_dim;
    const projection qkv[] = {{"self_attn.q_proj", q_rows, true},
                              {"self_attn.k_proj", kv_rows, true},
                              {"self_attn.v_proj", kv_rows, true}};
    const projection mlp[] = {{"mlp.gate_proj", dims->ffn, false},
                              {"mlp.up_proj", dims->ffn, false}};
    const projection o = {"self_attn.o_proj", dims->hidden, false};
    const projection down = {"mlp.down_proj", dims->hidden, false};
    NPK_TRY(add_fusable(pack, layer, "attn.qkv_proj", qkv_stems, qkv, NPK_COUNT(qkv)));
    NPK_TRY(add_matrix(pack, layer, "attn.o_proj", &o, 1, q_rows));
    NPK_TRY(add_fusable(pack, layer, "mlp.gate_up_proj", mlp_stems, mlp, NPK_COUNT(mlp)));
    NPK_TRY(add_matrix(pack, layer, "mlp.down_proj", &down, 1, dims->ffn));

    const struct {
        const char *name, *in_graph;
        uint32_t length;
        bool required;
    } norms[] = {
        {"input_layernorm", "input_layernorm", dims->hidden, true},
        {"post_attention_layernorm", "post_attention_layernorm", dims->hidden, true},
        {"self_attn.q_norm", "attn.q_norm.layernorm", dims->head_dim, false},
        {"self_attn.k_norm", "attn.k_norm.layernorm", dims->head_dim, false},
    };
    bool wants_gains = npk_json_get_bool(pack->config, "use_qk_norm", false);
    for (size_t i = 0; i < NPK_COUNT(norms); i++) {
        const npk_onnx_tensor *tensor =
            npk_ryzen_take(&pack->graph, in_layer(layer, norms[i].in_graph, "").text, ".weight");
        if (tensor || norms[i].required || wants_gains)
            NPK_TRY(add_vector(pack, in_layer(layer, norms[i].name, ".weight").text, tensor,
                               norms[i].length));
    }
    return NPK_OK;
}

static npk_status add_final_norm(npk_ryzen_pack *pack)
{
    npk_name usual = in_layer(pack->model->dims.layers, "final_norm_layernorm", "");
    const char *const stems[] = {"model.norm", usual.text, "model.final_layernorm"};
    const npk_onnx_tensor *first = NULL;
    for (size_t i = 0; i < NPK_COUNT(stems); i++) {
        const npk_onnx_tensor *tensor = npk_ryzen_take(&pack->graph, stems[i], ".weight");
        first = first ? first : tensor;
    }
    return add_vector(pack, "model.norm.weight", first, pack->model->dims.hidden);
}

const npk_onnx_tensor *npk_ryzen_find_graph_head(npk_ryzen_pack *pack)
{
    const npk_onnx *onnx = &pack->graph.onnx;
    const npk_onnx_tensor *best = NULL;
    int best_score = 0;
    for (size_t i = 0; i < onnx->nodes.count; i++) {
        const npk_onnx_node *node = onnx->nodes.items[i];
        const npk_onnx_tensor *codes = npk_onnx_find(onnx, npk_onnx_codes_input(node));
        if (node->n != pack->model->dims.vocab || node->k != pack->model->dims.hidden ||
            !npk_onnx_has_bytes(codes))
            continue;
        bool is_named = strstr(codes->name, "lm_head") != NULL;
        int score = strstr(codes->name, "_proj") ? 0 : 1 + 2 * is_named + node->in_then_branch;
        if (score > best_score) {
            best = codes;
            best_score = score;
        }
    }
    return best ? best : npk_index_get(&pack->graph.codes_of, "lm_head");
}

npk_status npk_ryzen_add_graph_head(npk_ryzen_pack *pack, const npk_onnx_tensor *codes)
{
    const npk_dims *dims = &pack->model->dims;
    npk_ryzen_matrix matrix = {0};
    if (codes)
        NPK_TRY(
            npk_ryzen_graph_matrix(pack, &pack->graph, codes, dims->vocab, dims->hidden, &matrix));
    else
        npk_ryzen_lacks(pack, "the graph has no 4-bit matmul with N %" PRIu32 " and K %" PRIu32,
                        dims->vocab, dims->hidden);
    NPK_TRY(npk_ryzen_add(pack, NPK_HEAD, matrix.store, 0, dims->vocab));
    if (!matrix.store)
        return NPK_OK;

    bool is_tied;
    pack->head_block = matrix.block;
    npk_json_put_string(pack->facts, "head_source", "graph");
    NPK_TRY(add_bias(pack, "lm_head.bias", &matrix, 0, &(projection){.rows = dims->vocab}));
    NPK_TRY(npk_ryzen_check_head(pack, matrix.store, &is_tied));
    if (!is_tied && pack->embedding &&
        npk_json_get_bool(pack->config, "tie_word_embeddings", false))
        npk_notice(pack->job, "the pack declares a tied head, but the graph's head is not its "
                              "embedding; both are written as they are");
    return NPK_OK;
}

/* Weights that nothing took would change what the model computes, so they are not dropped. */
static void refuse_leftovers(npk_ryzen_pack *pack)
{
    const npk_ryzen_graph *graph = &pack->graph;
    for (size_t i = 0; i < graph->onnx.tensors.count; i++) {
        const npk_onnx_tensor *tensor = graph->onnx.tensors.items[i];
        bool is_weight = npk_ends_with(tensor->name, ".weight") ||
                         npk_ends_with(tensor->name, ".bias") ||
                         npk_ryzen_stem_length(tensor->name);
        if (tensor->count && !graph->taken[i] && is_weight &&
            npk_starts_with(tensor->name, "model."))
            npk_notes_add(&pack->model->refusals, tensor->name,
                          "a container of this geometry has no place for it");
    }
}

npk_status npk_ryzen_add_graph_tensors(npk_ryzen_pack *pack)
{
    for (uint32_t layer = 0; layer < pack->model->dims.layers; layer++)
        NPK_TRY(add_layer(pack, layer));
    NPK_TRY(add_final_norm(pack));
    NPK_TRY(npk_ryzen_add_graph_head(pack, npk_ryzen_find_graph_head(pack)));
    refuse_leftovers(pack);
    return NPK_OK;
}

/* The embedding */

static const npk_onnx_tensor *embedding_in(npk_ryzen_graph *graph)
{
    const npk_onnx_tensor *usual = npk_ryzen_take(graph, NPK_EMBEDDING, "");
    for (size_t i = 0; !usual && i < graph->onnx.tensors.count; i++) {
        const char *name = ((const npk_onnx_tensor *)graph->onnx.tensors.items[i])->name;
        if (strstr(name, "embed_tokens") && !strstr(name, "per_layer") &&
            (npk_ends_with(name, "weight") || npk_ends_with(name, "weight_Q4")))
            usual = npk_ryzen_take(graph, name, "");
    }
    return usual;
}

/* A tied model may hold one matrix only, and gather the rows of its head. */
static const npk_onnx_tensor *gathered_head(const npk_ryzen_graph *graph)
{
    const npk_onnx_tensor *codes = npk_index_get(&graph->codes_of, "lm_head");
    const npk_onnx_node *head = codes ? npk_index_get(&graph->node_of, codes->name) : NULL;
    for (size_t i = 0; head && i < graph->onnx.nodes.count; i++) {
        const npk_onnx_node *node = graph->onnx.nodes.items[i];
        if (node->op == NPK_ONNX_GATHER && npk_starts_with(node->inputs[2], "lm_head."))
            return codes;
    }
    return NULL;
}

npk_status npk_ryzen_find_embedding(npk_ryzen_pack *pack, npk_ryzen_graph **graph,
                                    const npk_onnx_tensor **tensor)
{
    *graph = &pack->graph;
    *tensor = embedding_in(*graph);
    if (!*tensor)
        *tensor = gathered_head(*graph);
    if (*tensor)
        return NPK_OK;

    const char *name, *fallback = "embedding.onnx";
    NPK_TRY(npk_ryzen_file_name(pack, "embedding", fallback, &name));
    if (name == fallback && !npk_dir_has(pack->dir, name))
        return NPK_OK;
    *graph = &pack->embedding_graph;
    NPK_TRY(npk_ryzen_graph_open(pack, name, *graph));
    npk_json_put_string(pack->facts, "embedding_graph", name);
    *tensor = embedding_in(*graph);
    return NPK_OK;
}

npk_status npk_ryzen_add_embedding(npk_ryzen_pack *pack, npk_ryzen_graph *graph,
                                   const npk_onnx_tensor *tensor)
{
    const npk_dims *dims = &pack->model->dims;
    npk_ryzen_matrix matrix = {0};
    npk_ryzen_bytes at;
    if (!tensor)
        npk_ryzen_lacks(pack, "%s %s, and no embedding graph has it",
                        npk_quoted(pack->graph_name).text,
                        graph->file ? "does not hold it" : "is missing");
    else if (strstr(tensor->name, "weight_Q") || tensor->type == NPK_ONNX_U8)
        NPK_TRY(npk_ryzen_graph_matrix(pack, graph, tensor, dims->vocab, dims->hidden, &matrix));
    else
        NPK_TRY(npk_ryzen_graph_floats(pack, graph, tensor, dims->vocab, dims->hidden, &at,
                                       &matrix.store));
    pack->embedding = matrix.store;
    return npk_ryzen_add(pack, NPK_EMBEDDING, matrix.store, 0, dims->vocab);
}
