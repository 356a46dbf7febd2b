#include "command/lab/sample_model.h"

#include <math.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/random.h"

enum {
    FOLD_BLOCK = 1024,
    DELTA_HEAD_DIM = 128,
    CONV_KERNEL = 4,
    ATTENTION_INTERVAL = 4,
    MAX_LAYER_TENSORS = 14
};

/* The small ones are the least that has image geometry and still shares keys among heads. */
static const npk_sample_shape shapes[] = {
    {"small", "qwen35", 4, 1024, 2048, 8, 4, 256, 1000, 4, 8, false, true},
    {"small", "qwen3", 2, 1024, 2048, 16, 8, 128, 1000, 0, 0, true, false},
    {"small", "llama", 2, 1024, 2048, 8, 4, 128, 1000, 0, 0, false, false},
    {"1.7b", "qwen3", 28, 2048, 6144, 16, 8, 128, 151669, 0, 0, true, false},
    {"4b", "qwen3", 36, 2560, 9728, 32, 8, 128, 151669, 0, 0, true, false},
    {"8b", "qwen3", 36, 4096, 12288, 32, 8, 128, 151669, 0, 0, false, false},
    {"27b", "qwen35", 64, 5120, 17408, 24, 4, 256, 248320, 16, 48, false, true},
};

static npk_status choose_shape(const npk_sample_request *request, npk_sample_shape *shape,
                               npk_error *err)
{
    char name[8];
    snprintf(name, sizeof name, "%s", request->shape ? request->shape : "small");
    if (npk_ends_with(name, "B"))
        name[strlen(name) - 1] = 'b';
    const npk_sample_shape *named = NULL;
    for (const npk_sample_shape *row = shapes; row < shapes + NPK_COUNT(shapes); row++) {
        if (!npk_equal(row->name, name))
            continue;
        named = row;
        if (request->architecture && !npk_equal(row->architecture, request->architecture))
            continue;
        *shape = *row;
        shape->layers = request->layers ? request->layers : row->layers;
        shape->folded = request->fold ? request->fold == NPK_FOLD : row->folded;
        if (shape->folded && (shape->hidden % FOLD_BLOCK || shape->ffn % FOLD_BLOCK))
            return npk_fail(err, NPK_ERR_USAGE, "the shape %s cannot be folded in blocks of %d",
                            name, FOLD_BLOCK);
        return NPK_OK;
    }
    if (!named)
        return npk_fail(err, NPK_ERR_USAGE, "no shape '%s'; expected small, 1.7b, 4b, 8b or 27b",
                        request->shape);
    return npk_fail(err, NPK_ERR_USAGE, "the shape %s has no architecture '%s'; expected %s", name,
                    request->architecture,
                    npk_equal(name, "small") ? "llama, qwen3 or qwen35" : named->architecture);
}

/* `rows` is 0 for a vector, and `layer` -1 outside the layers. */
static void add(npk_sample_model *model, int layer, const char *name, npk_sample_kind kind,
                uint32_t rows, uint32_t cols, float centre, float spread)
{
    npk_sample_tensor *tensor = &model->tensors[model->tensor_count++];
    *tensor = (npk_sample_tensor){
        .kind = kind, .rows = rows, .cols = cols, .centre = centre, .spread = spread};
    if (layer < 0)
        snprintf(tensor->name, sizeof tensor->name, "%s", name);
    else
        snprintf(tensor->name, sizeof tensor->name, "blk.%d.%s", layer, name);
}

static void add_norm(npk_sample_model *model, int layer, const char *name, uint32_t width)
{
    add(model, layer, name, NPK_SAMPLE_F32, 0, width, 1, 0.125f);
}

/* Two codes in three are not 0, so this scale keeps the size of the activations. */
static void add_matrix(npk_sample_model *model, int layer, const char *name, uint32_t rows,
                       uint32_t cols)
{
    add(model, layer, name, NPK_SAMPLE_TERNARY, rows, cols, sqrtf(1.5f / (float)cols), 0);
}

static void add_attention(npk_sample_model *model, int layer)
{
    const npk_sample_shape *s = &model->shape;
    uint32_t queries = s->heads * s->head_dim, keys = s->kv_heads * s->head_dim;
    add_matrix(model, layer, "attn_q.weight", s->key_heads ? 2 * queries : queries, s->hidden);
    add_matrix(model, layer, "attn_k.weight", keys, s->hidden);
    add_matrix(model, layer, "attn_v.weight", keys, s->hidden);
    add_matrix(model, layer, "attn_output.weight", s->hidden, queries);
    if (npk_equal(s->architecture, "llama"))
        return;
    add_norm(model, layer, "attn_q_norm.weight", s->head_dim);
    add_norm(model, layer, "attn_k_norm.weight", s->head_dim);
}

static void add_delta_net(npk_sample_model *model, int layer)
{
    const npk_sample_shape *s = &model->shape;
    uint32_t values = s->value_heads * DELTA_HEAD_DIM;
    uint32_t channels = 2 * s->key_heads * DELTA_HEAD_DIM + values;
    float spread = sqrtf(3 / (float)s->hidden);
    add_matrix(model, layer, "attn_qkv.weight", channels, s->hidden);
    add_matrix(model, layer, "attn_gate.weight", values, s->hidden);
    add(model, layer, "ssm_alpha.weight", NPK_SAMPLE_BF16, s->value_heads, s->hidden, 0, spread);
    add(model, layer, "ssm_beta.weight", NPK_SAMPLE_BF16, s->value_heads, s->hidden, 0, spread);
    add(model, layer, "ssm_conv1d.weight", NPK_SAMPLE_F32, channels, CONV_KERNEL, 0, 0.75f);
    add(model, layer, "ssm_a", NPK_SAMPLE_F32, 0, s->value_heads, -0.5f, 0.375f);
    add(model, layer, "ssm_dt.bias", NPK_SAMPLE_F32, 0, s->value_heads, -1, 1);
    add_norm(model, layer, "ssm_norm.weight", DELTA_HEAD_DIM);
    add_matrix(model, layer, "ssm_out.weight", s->hidden, values);
}

static void add_tensors(npk_sample_model *model)
{
    const npk_sample_shape *s = &model->shape;
    add_matrix(model, -1, "token_embd.weight", s->vocab, s->hidden);
    for (int layer = 0; layer < (int)s->layers; layer++) {
        add_norm(model, layer, "attn_norm.weight", s->hidden);
        if (s->key_heads && (layer + 1) % ATTENTION_INTERVAL)
            add_delta_net(model, layer);
        else
            add_attention(model, layer);
        add_norm(model, layer, s->key_heads ? "post_attention_norm.weight" : "ffn_norm.weight",
                 s->hidden);
        add_matrix(model, layer, "ffn_gate.weight", s->ffn, s->hidden);
        add_matrix(model, layer, "ffn_up.weight", s->ffn, s->hidden);
        add_matrix(model, layer, "ffn_down.weight", s->hidden, s->ffn);
    }
    add_norm(model, -1, "output_norm.weight", s->hidden);
    if (!s->tied)
        add_matrix(model, -1, "output.weight", s->vocab, s->hidden);
}

typedef struct {
    char text[64];
} key;

static key key_of(const npk_sample_shape *shape, const char *suffix)
{
    key result;
    snprintf(result.text, sizeof result.text, "%s.%s", shape->architecture, suffix);
    return result;
}

static void put_shape(npk_gguf_writer *writer, const npk_sample_shape *s)
{
    const struct {
        const char *suffix;
        uint32_t value; /* left out if 0 */
    } sizes[] = {
        {"block_count", s->layers},
        {"context_length", 32768},
        {"embedding_length", s->hidden},
        {"feed_forward_length", s->ffn},
        {"attention.head_count", s->heads},
        {"attention.head_count_kv", s->kv_heads},
        {"attention.key_length", s->head_dim},
        {"attention.value_length", s->head_dim},
        {"rope.dimension_count", s->key_heads ? s->head_dim / 4 : s->head_dim},
        {"full_attention_interval", s->key_heads ? ATTENTION_INTERVAL : 0},
        {"ssm.conv_kernel", s->key_heads ? CONV_KERNEL : 0},
        {"ssm.state_size", s->key_heads ? DELTA_HEAD_DIM : 0},
        {"ssm.group_count", s->key_heads},
        {"ssm.time_step_rank", s->value_heads},
        {"ssm.inner_size", s->value_heads * DELTA_HEAD_DIM},
    };
    npk_gguf_put_string(writer, "general.architecture", s->architecture);
    npk_gguf_put_string(writer, "general.name", "npu-pack sample");
    for (size_t i = 0; i < NPK_COUNT(sizes); i++)
        if (sizes[i].value)
            npk_gguf_put_u32(writer, key_of(s, sizes[i].suffix).text, sizes[i].value);
    npk_gguf_put_f32(writer, key_of(s, "attention.layer_norm_rms_epsilon").text, 1e-6f);
    npk_gguf_put_f32(writer, key_of(s, "rope.freq_base").text, 1e6f);
    if (!s->key_heads)
        return;
    static const int32_t sections[] = {11, 11, 10, 0};
    npk_gguf_put_array(writer, key_of(s, "rope.dimension_sections").text, NPK_GGUF_I32, 4);
    for (size_t i = 0; i < NPK_COUNT(sections); i++)
        npk_gguf_push_i32(writer, sections[i]);
}

static void put_signs(npk_gguf_writer *writer, const npk_sample_model *model)
{
    uint32_t widths[4], count = 0, total = 0; /* hidden, queries, values and ffn at the most */
    for (size_t i = 0; i < model->tensor_count; i++) {
        bool wanted = model->tensors[i].kind == NPK_SAMPLE_TERNARY;
        for (uint32_t known = 0; known < count; known++)
            wanted &= widths[known] != model->tensors[i].cols;
        if (wanted)
            total += widths[count++] = model->tensors[i].cols;
    }
    npk_gguf_put_array(writer, "prism.hadamard.sign_widths", NPK_GGUF_I32, count);
    for (uint32_t i = 0; i < count; i++)
        npk_gguf_push_i32(writer, (int32_t)widths[i]);
    npk_gguf_put_array(writer, "prism.hadamard.sign_values", NPK_GGUF_I32, total);
    for (uint32_t i = 0; i < total; i++)
        npk_gguf_push_i32(writer, npk_draw(model->seed, NPK_DRAW_SIGNS, i) >> 63 ? -1 : 1);
}

/* Every ternary matrix is folded but the first, the embedding, which is stored rotated. */
static void put_fold(npk_gguf_writer *writer, const npk_sample_model *model)
{
    npk_gguf_put_u32(writer, "prism.hadamard.version", model->shape.tied ? 2 : 1);
    npk_gguf_put_u32(writer, "prism.hadamard.block_size", FOLD_BLOCK);
    npk_gguf_put_string(writer, "prism.hadamard.transform", "normalized-sylvester-walsh-hadamard");
    npk_gguf_put_string(writer, "prism.hadamard.axis", "input-last-dimension");
    npk_gguf_put_string(writer, "prism.hadamard.sign_mode", "explicit");
    put_signs(writer, model);

    size_t folded = 0;
    for (size_t i = 1; i < model->tensor_count; i++)
        folded += model->tensors[i].kind == NPK_SAMPLE_TERNARY;
    npk_gguf_put_array(writer, "prism.hadamard.weight_names", NPK_GGUF_STRING, folded);
    for (size_t i = 1; i < model->tensor_count; i++)
        if (model->tensors[i].kind == NPK_SAMPLE_TERNARY)
            npk_gguf_push_string(writer, model->tensors[i].name);
    npk_gguf_put_array(writer, "prism.hadamard.inverse_weight_names", NPK_GGUF_STRING, 1);
    npk_gguf_push_string(writer, model->tensors[0].name);
    if (model->shape.key_heads)
        npk_gguf_put_bool(writer, "prism.hadamard.gdn_v_grouped", true);
    if (model->shape.tied)
        npk_gguf_put_bool(writer, "prism.hadamard.tied_output", true);
}

size_t npk_sample_row_bytes(const npk_sample_model *model, const npk_sample_tensor *tensor)
{
    if (tensor->kind == NPK_SAMPLE_TERNARY)
        return npk_ternary_row_bytes(model->type, tensor->cols);
    return (size_t)tensor->cols * (tensor->kind == NPK_SAMPLE_F32 ? 4 : 2);
}

static void put_tensor(npk_gguf_writer *writer, const npk_sample_model *model,
                       npk_sample_tensor *tensor)
{
    const uint32_t ids[] = {model->type->gguf_id, NPK_BLOCK_F32, NPK_BLOCK_BF16};
    uint64_t size = NPK_MAX(tensor->rows, 1) * npk_sample_row_bytes(model, tensor);
    if (tensor->kind == NPK_SAMPLE_TERNARY)
        size += model->type->trailer_bytes;
    tensor->offset = npk_gguf_put_tensor(writer, tensor->name, ids[tensor->kind], tensor->rows,
                                         tensor->cols, size);
}

npk_status npk_sample_describe(const npk_sample_request *request, npk_arena *arena,
                               npk_sample_model *model, npk_error *err)
{
    NPK_TRY(choose_shape(request, &model->shape, err));
    model->seed = request->seed;
    model->type = npk_ternary_named(request->type ? request->type : "ptq1_0");
    if (!model->type)
        return npk_fail(err, NPK_ERR_USAGE, "no type '%s'; expected one of " NPK_TERNARY_OPTIONS,
                        request->type);
    model->tensors = npk_arena_alloc(arena, 3 + (size_t)model->shape.layers * MAX_LAYER_TENSORS,
                                     sizeof *model->tensors);
    if (!model->tensors)
        return npk_no_memory(err);
    add_tensors(model);

    npk_gguf_writer writer = {0};
    put_shape(&writer, &model->shape);
    if (model->shape.folded)
        put_fold(&writer, model);
    npk_sample_put_tokenizer(&writer, model->shape.vocab);
    for (size_t i = 0; i < model->tensor_count; i++)
        put_tensor(&writer, model, &model->tensors[i]);
    model->data_bytes = writer.data_bytes;
    return npk_gguf_writer_finish(&writer, &model->header, err);
}
