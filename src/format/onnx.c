/* A protobuf message is a run of fields, each a varint key (number << 3 | wire type) and a value.
 * The file is seen through a small window, so inline tensors are stepped over and never loaded. */
#include "format/onnx.h"

#include <inttypes.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "base/text.h"

enum { WINDOW_BYTES = 8192, MAX_NAME = 1023, MAX_VARINT = 10, MAX_KEPT_BYTES = 48 << 20 };
enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };

/* A field's key, for a switch. Fields of any other number or wire type are skipped. */
#define KEY(number, wire) ((number) << 3 | WIRE_##wire)

typedef struct {
    uint64_t at, end;
} span;

typedef struct {
    uint64_t key, value;
    span bytes; /* of a WIRE_BYTES field */
} field;

typedef struct {
    char text[MAX_NAME + 1];
} word;

typedef struct {
    const npk_file *file; /* NULL if the window is the whole input */
    const char *origin;
    uint64_t size;
    const uint8_t *window;
    span shown;
    uint8_t buffer[WINDOW_BYTES];

    npk_arena *arena;
    size_t kept_bytes;
    npk_onnx *graph;
    npk_error *err;
} walker;

/* `size` is at most a window, and the range lies within the input. */
static npk_status look(walker *w, uint64_t at, size_t size, const uint8_t **bytes)
{
    if (at < w->shown.at || at + size > w->shown.end) {
        size_t fill = (size_t)NPK_MIN(sizeof w->buffer, w->size - at);
        NPK_TRY(npk_file_read(w->file, at, w->buffer, fill, w->err));
        w->shown = (span){at, at + fill};
    }
    *bytes = w->window + (at - w->shown.at);
    return NPK_OK;
}

static npk_status damaged(const walker *w, uint64_t at, const char *what)
{
    return npk_refuse(w->err, "%s: %s at byte %" PRIu64 "; the file is damaged, or not ONNX",
                      w->origin, what, at);
}

static npk_status overrun(const walker *w, const span *in, uint64_t needed)
{
    if (in->end != w->size)
        return damaged(w, in->at, "a field runs past the end of its message");
    return npk_refuse(w->err,
                      "%s: the file is cut short: a field at byte %" PRIu64 " needs %" PRIu64
                      " bytes, and the file ends at %" PRIu64 "; download it again",
                      w->origin, in->at, needed, w->size);
}

static npk_status read_varint(walker *w, span *in, uint64_t *value)
{
    const uint8_t *bytes;
    size_t available = (size_t)NPK_MIN(in->end - in->at, MAX_VARINT);
    NPK_TRY(look(w, in->at, available, &bytes));
    *value = 0;
    for (size_t i = 0; i < available; i++) {
        *value |= (uint64_t)(bytes[i] & 0x7F) << (7 * i);
        if (bytes[i] < 0x80) {
            in->at += i + 1;
            return NPK_OK;
        }
    }
    return available < MAX_VARINT ? overrun(w, in, available + 1)
                                  : damaged(w, in->at, "a number of more than 64 bits");
}

static npk_status next_field(walker *w, span *in, field *f)
{
    uint64_t start = in->at, length;
    *f = (field){0};
    NPK_TRY(read_varint(w, in, &f->key));
    unsigned wire = f->key & 7;
    if (f->key < KEY(1, VARINT))
        return damaged(w, start, "a field numbered 0");
    if (wire == WIRE_VARINT)
        return read_varint(w, in, &f->value);
    if (wire == WIRE_BYTES)
        NPK_TRY(read_varint(w, in, &length));
    else if (wire == WIRE_FIXED32 || wire == WIRE_FIXED64)
        length = wire == WIRE_FIXED32 ? 4 : 8;
    else
        return damaged(w, start, "a field of an unknown wire type");

    if (length > in->end - in->at)
        return overrun(w, in, length);
    f->bytes = (span){in->at, in->at + length};
    in->at += length;
    if (wire == WIRE_FIXED32) {
        const uint8_t *bytes;
        NPK_TRY(look(w, f->bytes.at, 4, &bytes));
        f->value = npk_load_u32(bytes);
    }
    return NPK_OK;
}

static npk_status read_word(walker *w, span in, word *out)
{
    const uint8_t *bytes;
    out->text[0] = '\0';
    if (in.end - in.at > MAX_NAME)
        return damaged(w, in.at, "a name of more than 1023 bytes");
    size_t length = (size_t)(in.end - in.at);
    if (!length)
        return NPK_OK;
    NPK_TRY(look(w, in.at, length, &bytes));
    if (memchr(bytes, 0, length))
        return damaged(w, in.at, "a name that holds a NUL");
    memcpy(out->text, bytes, length);
    out->text[length] = '\0';
    return NPK_OK;
}

/* Copies into the arena, within a budget: a few bytes of input can describe a whole tensor. */
static npk_status keep(walker *w, const void *value, size_t size, void **copy)
{
    w->kept_bytes += size + 64; /* with its share of the lists */
    if (w->kept_bytes > MAX_KEPT_BYTES)
        return npk_refuse(w->err, "%s: far more tensors and nodes than any model has", w->origin);
    *copy = npk_arena_alloc(w->arena, 1, size);
    if (!*copy)
        return npk_no_memory(w->err);
    memcpy(*copy, value, size);
    return NPK_OK;
}

static npk_status keep_string(walker *w, const char *text, const char **copy)
{
    void *memory;
    NPK_TRY(keep(w, text, strlen(text) + 1, &memory));
    *copy = memory;
    return NPK_OK;
}

/* Tensors */

typedef struct {
    npk_onnx_tensor tensor;
    word name, location, offset, length;
    bool external, has_values;
} tensor_fields;

static npk_status add_dim(walker *w, npk_onnx_tensor *tensor, uint64_t dim, uint64_t at)
{
    if (tensor->rank == NPK_ONNX_MAX_RANK)
        return damaged(w, at, "a tensor of more than 8 dimensions");
    tensor->dims[tensor->rank++] = dim;
    return NPK_OK;
}

static npk_status read_external_entry(walker *w, span in, tensor_fields *t)
{
    span key = {0}, value = {0};
    for (field f; in.at < in.end;) {
        NPK_TRY(next_field(w, &in, &f));
        if (f.key == KEY(1, BYTES))
            key = f.bytes;
        else if (f.key == KEY(2, BYTES))
            value = f.bytes;
    }
    word name;
    NPK_TRY(read_word(w, key, &name));
    t->external = true;
    if (npk_equal(name.text, "location"))
        return read_word(w, value, &t->location);
    if (npk_equal(name.text, "offset"))
        return read_word(w, value, &t->offset);
    return npk_equal(name.text, "length") ? read_word(w, value, &t->length) : NPK_OK;
}

static npk_status read_tensor_field(walker *w, field *f, uint64_t at, tensor_fields *t)
{
    switch (f->key) {
    case KEY(1, VARINT):
        return add_dim(w, &t->tensor, f->value, at);
    case KEY(1, BYTES):
        while (f->bytes.at < f->bytes.end) {
            NPK_TRY(read_varint(w, &f->bytes, &f->value));
            NPK_TRY(add_dim(w, &t->tensor, f->value, at));
        }
        return NPK_OK;
    case KEY(2, VARINT):
        t->tensor.type = (uint32_t)NPK_MIN(f->value, UINT32_MAX);
        return NPK_OK;
    case KEY(4, BYTES): /* packed float_data has the bytes of raw_data */
    case KEY(9, BYTES):
        t->tensor.offset = f->bytes.at;
        t->tensor.length = f->bytes.end - f->bytes.at;
        t->tensor.is_raw = t->has_values = t->tensor.length > 0;
        return NPK_OK;
    case KEY(5, BYTES):
    case KEY(7, BYTES):
        t->has_values = true;
        return NPK_OK;
    case KEY(8, BYTES):
        return read_word(w, f->bytes, &t->name);
    case KEY(13, BYTES):
        return read_external_entry(w, f->bytes, t);
    default:
        return NPK_OK;
    }
}

/* An empty text leaves *value alone. */
static bool parse_decimal(const char *text, uint64_t *value)
{
    uint64_t sum = 0;
    for (const char *digit = text; *digit; digit++)
        if (*digit < '0' || *digit > '9' || !npk_mul(sum, 10, &sum) ||
            !npk_add(sum, (uint64_t)(*digit - '0'), &sum))
            return false;
    if (*text)
        *value = sum;
    return true;
}

/* 0 for a type that holds no weights. */
static uint64_t bytes_needed(const npk_onnx_tensor *tensor)
{
    switch (tensor->type) {
    case NPK_ONNX_F32:
        return 4 * tensor->count;
    case NPK_ONNX_F16:
    case NPK_ONNX_BF16:
        return 2 * tensor->count;
    case NPK_ONNX_U8:
        return tensor->count;
    case NPK_ONNX_U4:
    case NPK_ONNX_I4:
        return NPK_DIV_UP(tensor->count, 2);
    default:
        return 0;
    }
}

static npk_status locate_data(walker *w, tensor_fields *t)
{
    npk_onnx_tensor *tensor = &t->tensor;
    const char *name = t->name.text;
    tensor->count = tensor->rank || t->has_values || t->external;
    for (uint32_t i = 0; i < tensor->rank; i++)
        if (!npk_mul(tensor->count, tensor->dims[i], &tensor->count) || tensor->count >> 56)
            return npk_refuse(w->err, "%s: tensor '%s' has an impossible shape", w->origin, name);

    if (t->external && tensor->count) {
        if (!npk_path_stays_inside(t->location.text))
            return npk_refuse(w->err,
                              "%s: tensor '%s' has the location '%s', which is outside the pack; "
                              "expected a relative path without '..'",
                              w->origin, name, t->location.text);
        tensor->is_raw = true;
        tensor->offset = 0;
        tensor->length = bytes_needed(tensor);
        if (!parse_decimal(t->offset.text, &tensor->offset) ||
            !parse_decimal(t->length.text, &tensor->length))
            return npk_refuse(w->err,
                              "%s: tensor '%s' has offset '%s' and length '%s'; expected whole "
                              "numbers below 2^64",
                              w->origin, name, t->offset.text, t->length.text);
        NPK_TRY(keep_string(w, t->location.text, &tensor->location));
    }
    if (tensor->is_raw && tensor->length < bytes_needed(tensor))
        return npk_refuse(w->err,
                          "%s: tensor '%s' has a length of %" PRIu64
                          " bytes, and its shape needs %" PRIu64,
                          w->origin, name, tensor->length, bytes_needed(tensor));
    return NPK_OK;
}

static npk_status read_tensor(walker *w, span in)
{
    tensor_fields t = {0};
    for (field f; in.at < in.end;) {
        uint64_t at = in.at;
        NPK_TRY(next_field(w, &in, &f));
        NPK_TRY(read_tensor_field(w, &f, at, &t));
    }
    NPK_TRY(locate_data(w, &t));

    /* Both branches of an If may hold a name; it is one tensor, and one of them may be empty. */
    npk_onnx_tensor *known = npk_index_get(&w->graph->by_name, t.name.text);
    t.tensor.number = known ? known->number : w->graph->tensors.count;
    if (known) {
        t.tensor.name = known->name;
        if (!known->count)
            *known = t.tensor;
        return NPK_OK;
    }
    void *tensor;
    NPK_TRY(keep_string(w, t.name.text, &t.tensor.name));
    NPK_TRY(keep(w, &t.tensor, sizeof t.tensor, &tensor));
    NPK_TRY(npk_index_put(&w->graph->by_name, w->arena, t.tensor.name, tensor, w->err));
    return npk_list_push(&w->graph->tensors, w->arena, tensor, w->err);
}

/* Nodes and graphs */

typedef struct {
    npk_onnx_node node;
    span op_type, inputs[NPK_ONNX_MAX_INPUTS];
    float epsilon;
} node_fields;

static npk_status read_graph(walker *w, span in, int depth, bool in_then_branch);

static npk_status read_attribute(walker *w, span in, int depth, node_fields *n)
{
    word name = {""};
    uint64_t integer = 0;
    uint32_t real_bits = 0;
    for (field f; in.at < in.end;) {
        NPK_TRY(next_field(w, &in, &f));
        if (f.key == KEY(1, BYTES))
            NPK_TRY(read_word(w, f.bytes, &name));
        else if (f.key == KEY(2, FIXED32))
            real_bits = (uint32_t)f.value;
        else if (f.key == KEY(3, VARINT))
            integer = f.value;
        else if (f.key == KEY(6, BYTES) || f.key == KEY(11, BYTES))
            NPK_TRY(read_graph(w, f.bytes, depth + 1,
                               n->node.in_then_branch || npk_equal(name.text, "then_branch")));
    }

    const struct {
        const char *name;
        uint64_t *value;
    } wanted[] = {{"K", &n->node.k},           {"N", &n->node.n},
                  {"bits", &n->node.bits},     {"block_size", &n->node.block_size},
                  {"gate_N", &n->node.gate_n}, {"up_N", &n->node.up_n},
                  {"down_K", &n->node.down_k}};
    for (size_t i = 0; i < NPK_COUNT(wanted); i++)
        if (npk_equal(name.text, wanted[i].name))
            *wanted[i].value = integer;
    if (npk_equal(name.text, "epsilon"))
        n->epsilon = npk_load_f32(&real_bits);
    return NPK_OK;
}

static npk_status keep_node(walker *w, node_fields *n)
{
    static const struct {
        const char *op_type;
        npk_onnx_op op;
    } ops[] = {{"MatMulNBits", NPK_ONNX_MATMUL},
               {"MatMulNBitsBf", NPK_ONNX_MATMUL_RYZEN},
               {"SSMLP", NPK_ONNX_FUSED},
               {"GQO", NPK_ONNX_FUSED},
               {"GatherBlockQuantized", NPK_ONNX_GATHER}};
    word text;
    NPK_TRY(read_word(w, n->op_type, &text));
    if (w->graph->epsilon == 0 && n->epsilon > 0 && n->epsilon < 1)
        w->graph->epsilon = n->epsilon;

    size_t row = 0;
    while (row < NPK_COUNT(ops) && !npk_equal(text.text, ops[row].op_type))
        row++;
    if (row == NPK_COUNT(ops))
        return NPK_OK;
    n->node.op = ops[row].op;
    for (size_t i = 0; i < NPK_ONNX_MAX_INPUTS; i++) {
        NPK_TRY(read_word(w, n->inputs[i], &text));
        NPK_TRY(keep_string(w, text.text, &n->node.inputs[i]));
    }
    void *node;
    NPK_TRY(keep(w, &n->node, sizeof n->node, &node));
    return npk_list_push(&w->graph->nodes, w->arena, node, w->err);
}

static npk_status read_node(walker *w, span in, int depth, bool in_then_branch)
{
    node_fields n = {.node.in_then_branch = in_then_branch};
    size_t inputs = 0;
    for (field f; in.at < in.end;) {
        NPK_TRY(next_field(w, &in, &f));
        if (f.key == KEY(1, BYTES) && inputs < NPK_ONNX_MAX_INPUTS)
            n.inputs[inputs++] = f.bytes;
        else if (f.key == KEY(4, BYTES))
            n.op_type = f.bytes;
        else if (f.key == KEY(5, BYTES))
            NPK_TRY(read_attribute(w, f.bytes, depth, &n));
    }
    return keep_node(w, &n);
}

static npk_status read_graph(walker *w, span in, int depth, bool in_then_branch)
{
    if (depth > NPK_ONNX_MAX_DEPTH)
        return npk_refuse(w->err,
                          "%s: subgraphs are nested too deep at byte %" PRIu64
                          "; the limit is %d levels, and real packs have one",
                          w->origin, in.at, NPK_ONNX_MAX_DEPTH);
    for (field f; in.at < in.end;) {
        NPK_TRY(next_field(w, &in, &f));
        if (f.key == KEY(1, BYTES))
            NPK_TRY(read_node(w, f.bytes, depth, in_then_branch));
        else if (f.key == KEY(5, BYTES))
            NPK_TRY(read_tensor(w, f.bytes));
    }
    return NPK_OK;
}

static npk_status read_model(walker *w)
{
    bool has_graph = false;
    span in = {0, w->size};
    *w->graph = (npk_onnx){0};
    for (field f; in.at < in.end;) {
        NPK_TRY(next_field(w, &in, &f));
        if (f.key == KEY(7, BYTES)) {
            NPK_TRY(read_graph(w, f.bytes, 0, false));
            has_graph = true;
        }
    }
    if (!has_graph)
        return npk_refuse(w->err, "%s holds no graph; the file is cut short, or not ONNX",
                          w->origin);
    return NPK_OK;
}

npk_status npk_onnx_read(const npk_file *file, npk_arena *arena, npk_onnx *graph, npk_error *err)
{
    walker w = {.file = file,
                .origin = npk_file_path(file),
                .size = npk_file_size(file),
                .arena = arena,
                .graph = graph,
                .err = err};
    w.window = w.buffer;
    return read_model(&w);
}

npk_status npk_onnx_parse(const void *data, size_t size, const char *origin, npk_arena *arena,
                          npk_onnx *graph, npk_error *err)
{
    walker w = {.origin = origin,
                .size = size,
                .window = data,
                .shown = {0, size},
                .arena = arena,
                .graph = graph,
                .err = err};
    return read_model(&w);
}

const npk_onnx_tensor *npk_onnx_find(const npk_onnx *graph, const char *name)
{
    const npk_onnx_tensor *tensor = *name ? npk_index_get(&graph->by_name, name) : NULL;
    size_t length = strlen(name);
    if (tensor || *name != '/' || length > MAX_NAME)
        return tensor;
    word dotted;
    memcpy(dotted.text, name + 1, length);
    for (char *slash = dotted.text; (slash = strchr(slash, '/'));)
        *slash = '.';
    return npk_index_get(&graph->by_name, dotted.text);
}
