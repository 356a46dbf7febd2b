/* A graph's tensors as stores: finding their bytes, and the parts that make up a matrix. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "format/foreign.h"
#include "source/ryzen/pack.h"

enum { INPUT_SCALES = 2, INPUT_ZERO_POINTS, INPUT_GROUP_INDEX, INPUT_BIAS };

static npk_status open_data(npk_ryzen_pack *pack, npk_ryzen_graph *graph, const char *location,
                            npk_file **file)
{
    npk_path path;
    *file = location ? npk_index_get(&graph->data_files, location) : graph->file;
    if (*file)
        return NPK_OK;
    NPK_TRY(npk_path_join(&path, graph->dir, location, pack->err));
    NPK_TRY(npk_ryzen_open_file(pack->arena, path.text, file, pack->err));
    return npk_index_put(&graph->data_files, pack->arena, location, *file, pack->err);
}

static npk_status locate(npk_ryzen_pack *pack, npk_ryzen_graph *graph,
                         const npk_onnx_tensor *tensor, npk_ryzen_bytes *at)
{
    npk_file *file;
    NPK_TRY(open_data(pack, graph, tensor->location, &file));
    if (!npk_fits(tensor->offset, tensor->length, npk_file_size(file)))
        return npk_refuse(pack->err,
                          "%s: tensor %s, with offset %" PRIu64 " and length %" PRIu64
                          ", runs past the end of the file, which has %" PRIu64
                          " bytes; it is cut short or not this graph's, so download the pack again",
                          npk_file_path(file), npk_quoted(tensor->name).text, tensor->offset,
                          tensor->length, npk_file_size(file));
    *at = (npk_ryzen_bytes){file, tensor->offset,
                            tensor->type == NPK_ONNX_F16    ? NPK_FLOAT_F16
                            : tensor->type == NPK_ONNX_BF16 ? NPK_FLOAT_BF16
                                                            : NPK_FLOAT_F32};
    return NPK_OK;
}

static npk_status note_rows(npk_ryzen_pack *pack, const npk_onnx_tensor *tensor,
                            const npk_ryzen_bytes *at, uint32_t rows)
{
    npk_region region = {tensor->name, tensor->offset, tensor->length, rows, NULL};
    return npk_ryzen_note_matrix(pack, at->file, region);
}

size_t npk_ryzen_stem_length(const char *name)
{
    static const char amd[] = ".MatMulNBits.qweight", ort[] = ".MatMul.weight_Q";
    if (npk_ends_with(name, amd))
        return strlen(name) - strlen(amd);
    const char *suffix = strstr(name, ort); /* then the bits, and perhaps G and the block size */
    if (!suffix)
        return 0;
    const char *rest = suffix + strlen(ort);
    return *rest && !rest[strspn(rest, "0123456789G")] ? (size_t)(suffix - name) : 0;
}

static npk_status index_tensor(npk_ryzen_pack *pack, npk_ryzen_graph *graph,
                               npk_onnx_tensor *tensor)
{
    /* A data file that is missing matters only once a tensor in it is wanted. */
    if (tensor->location && npk_dir_has(graph->dir, tensor->location)) {
        npk_ryzen_bytes at;
        NPK_TRY(locate(pack, graph, tensor, &at));
        graph->external_bytes += tensor->length;
    }
    size_t length = tensor->count ? npk_ryzen_stem_length(tensor->name) : 0;
    if (!length)
        return NPK_OK;
    char *stem = npk_arena_copy(pack->arena, tensor->name, length);
    return stem ? npk_index_put(&graph->codes_of, pack->arena, stem, tensor, pack->err)
                : npk_no_memory(pack->err);
}

npk_status npk_ryzen_graph_open(npk_ryzen_pack *pack, const char *name, npk_ryzen_graph *graph)
{
    npk_path path;
    NPK_TRY(npk_path_join(&path, pack->dir, name, pack->err));
    NPK_TRY(npk_ryzen_open_file(pack->arena, path.text, &graph->file, pack->err));
    NPK_TRY(npk_onnx_read(graph->file, pack->arena, &graph->onnx, pack->err));
    NPK_TRY(npk_path_parent(&path, path.text, pack->err));
    graph->dir = npk_arena_printf(pack->arena, "%s", path.text);
    graph->taken = npk_arena_alloc(pack->arena, graph->onnx.tensors.count + 1, sizeof(bool));
    if (!graph->dir || !graph->taken)
        return npk_no_memory(pack->err);

    for (size_t i = 0; i < graph->onnx.tensors.count; i++)
        NPK_TRY(index_tensor(pack, graph, graph->onnx.tensors.items[i]));
    for (size_t i = 0; i < graph->onnx.nodes.count; i++) {
        npk_onnx_node *node = graph->onnx.nodes.items[i];
        const npk_onnx_tensor *codes = npk_onnx_find(&graph->onnx, npk_onnx_codes_input(node));
        if (codes && (node->in_then_branch || !npk_index_get(&graph->node_of, codes->name)))
            NPK_TRY(npk_index_put(&graph->node_of, pack->arena, codes->name, node, pack->err));
    }
    return NPK_OK;
}

const npk_onnx_tensor *npk_ryzen_take(npk_ryzen_graph *graph, const char *stem, const char *suffix)
{
    char name[1200];
    snprintf(name, sizeof name, "%s%s", stem, suffix);
    const npk_onnx_tensor *tensor = npk_onnx_find(&graph->onnx, name);
    if (!npk_onnx_has_bytes(tensor))
        return NULL;
    graph->taken[tensor->number] = true;
    return tensor;
}

static bool holds_floats(const npk_onnx_tensor *tensor)
{
    return tensor->is_raw && (tensor->type == NPK_ONNX_F32 || tensor->type == NPK_ONNX_F16 ||
                              tensor->type == NPK_ONNX_BF16);
}

typedef struct {
    char text[NPK_ONNX_MAX_RANK * 22 + 3];
} shape_text;

static shape_text shape_of(const npk_onnx_tensor *tensor)
{
    shape_text shape = {"["};
    size_t length = 1;
    for (uint32_t i = 0; i < tensor->rank; i++)
        length += (size_t)snprintf(shape.text + length, sizeof shape.text - length, "%s%" PRIu64,
                                   i ? ", " : "", tensor->dims[i]);
    shape.text[length] = ']';
    return shape;
}

npk_status npk_ryzen_graph_floats(npk_ryzen_pack *pack, npk_ryzen_graph *graph,
                                  const npk_onnx_tensor *tensor, uint32_t rows, uint32_t cols,
                                  npk_ryzen_bytes *at, const npk_store **store)
{
    *store = NULL;
    if (!holds_floats(tensor))
        return npk_ryzen_lacks(pack, "%s has ONNX type %" PRIu32 "; expected raw f32, f16 or bf16",
                               npk_quoted(tensor->name).text, tensor->type);
    if (tensor->count != (uint64_t)rows * cols || (rows > 1 && tensor->dims[0] != rows))
        return npk_ryzen_lacks(pack,
                               "%s has shape %s, but the geometry gives [%" PRIu32 ", %" PRIu32 "]",
                               npk_quoted(tensor->name).text, shape_of(tensor).text, rows, cols);
    NPK_TRY(locate(pack, graph, tensor, at));
    if (rows > 1)
        NPK_TRY(note_rows(pack, tensor, at, rows));
    return npk_ryzen_float_store(pack, tensor->name, *at, rows, cols, store);
}

/* Matrices. Most feed fused nodes, so parts are found by name first and by a node only then. */

typedef struct {
    const npk_onnx_tensor *codes, *scales, *zero_points, *group_index, *bias;
    const npk_onnx_node *node;
    const char *lost; /* an input of the node that the graph does not hold */
} matrix_parts;

static matrix_parts find_parts(npk_ryzen_graph *graph, const npk_onnx_tensor *codes)
{
    static const struct {
        int input;
        const char *suffixes[4];
    } spellings[] = {
        {INPUT_SCALES, {".MatMulNBits.scales", ".MatMul.weight_scales", ".weight_scales"}},
        {INPUT_ZERO_POINTS,
         {".MatMulNBits.qzeros", ".MatMul.weight_zero_points", ".weight_zero_points"}},
        {INPUT_GROUP_INDEX, {".MatMulNBits.g_idx"}},
        {INPUT_BIAS, {".MatMulNBits.bias", ".Add.bias"}},
    };
    matrix_parts parts = {codes, .node = npk_index_get(&graph->node_of, codes->name)};
    const npk_onnx_tensor **found[] = {&parts.scales, &parts.zero_points, &parts.group_index,
                                       &parts.bias};
    const char *last_dot = strrchr(codes->name, '.');
    size_t length = npk_ryzen_stem_length(codes->name);
    char stem[1024];
    snprintf(stem, sizeof stem, "%.*s",
             (int)(length || !last_dot ? length : (size_t)(last_dot - codes->name)), codes->name);

    npk_ryzen_take(graph, codes->name, "");
    for (size_t i = 0; i < NPK_COUNT(spellings); i++) {
        for (const char *const *suffix = spellings[i].suffixes; *suffix && !*found[i]; suffix++)
            *found[i] = npk_ryzen_take(graph, stem, *suffix);
        const char *input = parts.node ? parts.node->inputs[spellings[i].input] : "";
        if (*found[i] || !*input)
            continue;
        *found[i] = npk_ryzen_take(graph, input, "");
        if (!npk_onnx_find(&graph->onnx, input))
            parts.lost = input;
    }
    return parts;
}

/* Returns the block size, or 0 with the reason in `lack`. */
static uint32_t check_codes(npk_ryzen_pack *pack, const matrix_parts *p, uint64_t rows,
                            uint64_t cols)
{
    const npk_onnx_tensor *codes = p->codes;
    npk_quoted_name name = npk_quoted(codes->name);
    uint64_t nibbles = codes->count * (codes->type == NPK_ONNX_U8 ? 2 : 1);
    uint64_t blocks = codes->rank == 3 ? codes->dims[1] : p->scales ? p->scales->count / rows : 0;
    uint64_t block = blocks ? cols / blocks : 0;

    if (p->node && p->node->bits && p->node->bits != 4)
        npk_ryzen_lacks(pack, "%s has %" PRIu64 " bits; only 4 can be imported", name.text,
                        p->node->bits);
    else if (!codes->is_raw || (codes->type != NPK_ONNX_U8 && codes->type != NPK_ONNX_I4))
        npk_ryzen_lacks(pack, "%s has ONNX type %" PRIu32 "; expected raw uint8", name.text,
                        codes->type);
    else if (!p->scales)
        npk_ryzen_lacks(pack, "%s has no scales", name.text);
    else if (codes->dims[0] != rows || nibbles != rows * cols)
        npk_ryzen_lacks(pack,
                        "%s has shape %s, but the geometry gives %" PRIu64 " rows of %" PRIu64
                        " 4-bit codes, in whole blocks",
                        name.text, shape_of(codes).text, rows, cols);
    else if (!block || block % NPK_GROUP || block * blocks != cols)
        npk_ryzen_lacks(pack,
                        "%s has a block size of %" PRIu64
                        "; expected a multiple of 32 that divides %" PRIu64,
                        name.text, block, cols);
    else if (p->node && p->node->block_size && p->node->block_size != block)
        npk_ryzen_lacks(pack, "%s has blocks of %" PRIu64 ", but its node says %" PRIu64, name.text,
                        block, p->node->block_size);
    else
        return (uint32_t)block;
    return 0;
}

static bool check_parameters(npk_ryzen_pack *pack, const matrix_parts *p, uint64_t rows,
                             uint64_t blocks)
{
    const npk_onnx_tensor *zero_points = p->zero_points;
    uint64_t zero_point_bytes = rows * NPK_DIV_UP(blocks, 2);
    if (p->lost)
        npk_ryzen_lacks(pack, "its node takes %s, which is missing", npk_quoted(p->lost).text);
    else if (p->group_index)
        npk_ryzen_lacks(pack, "its columns are reordered by a g_idx, which chunks cannot hold");
    else if (!holds_floats(p->scales) || p->scales->count != rows * blocks)
        npk_ryzen_lacks(pack,
                        "%s has ONNX type %" PRIu32 " and shape %s; expected %" PRIu64 " floats",
                        npk_quoted(p->scales->name).text, p->scales->type, shape_of(p->scales).text,
                        rows * blocks);
    else if (zero_points && holds_floats(zero_points))
        npk_ryzen_lacks(pack, "%s holds float zero points; expected packed nibbles",
                        npk_quoted(zero_points->name).text);
    else if (zero_points && (zero_points->type != NPK_ONNX_U8 || !zero_points->is_raw ||
                             zero_points->count != zero_point_bytes))
        npk_ryzen_lacks(pack,
                        "%s has ONNX type %" PRIu32 " and shape %s; expected %" PRIu64
                        " bytes of zero points",
                        npk_quoted(zero_points->name).text, zero_points->type,
                        shape_of(zero_points).text, zero_point_bytes);
    else
        return true;
    return false;
}

npk_status npk_ryzen_graph_matrix(npk_ryzen_pack *pack, npk_ryzen_graph *graph,
                                  const npk_onnx_tensor *codes, uint32_t rows, uint32_t cols,
                                  npk_ryzen_matrix *matrix)
{
    matrix_parts parts = find_parts(graph, codes);
    uint32_t block = check_codes(pack, &parts, rows, cols);
    *matrix = (npk_ryzen_matrix){.bias = parts.bias, .block = block};
    if (!block || !check_parameters(pack, &parts, rows, cols / block))
        return NPK_OK;

    npk_ryzen_nbits nbits = {
        .rows = rows, .cols = cols, .block = block, .is_signed = codes->type == NPK_ONNX_I4};
    NPK_TRY(locate(pack, graph, codes, &nbits.codes));
    NPK_TRY(locate(pack, graph, parts.scales, &nbits.scales));
    NPK_TRY(note_rows(pack, codes, &nbits.codes, rows));
    NPK_TRY(note_rows(pack, parts.scales, &nbits.scales, rows));
    if (parts.zero_points)
        NPK_TRY(locate(pack, graph, parts.zero_points, &nbits.zero_points));
    pack->rounds_zeros |= parts.zero_points && parts.scales->type == NPK_ONNX_F32;
    return npk_ryzen_nbits_store(pack, codes->name, &nbits, &matrix->store);
}
