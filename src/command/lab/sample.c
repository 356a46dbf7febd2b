/* A sample's weights. Encoding a block costs far more than copying one, so rows are pieced together
 * from a pool of encoded runs, and each copy gets scales of its own. */
#include "command/lab/sample.h"

#include "base/checked.h"
#include "base/half.h"
#include "base/output.h"
#include "base/parallel.h"
#include "base/random.h"
#include "command/lab/sample_model.h"

enum { POOL_RUNS = 8192, RUN = NPK_T2_COLS, PIECE_BYTES = 512 << 10 };

typedef struct {
    npk_job *job;
    npk_sample_model model;
    npk_file *file;
    uint8_t *pool, *pieces; /* PIECE_BYTES for each thread */
    size_t run_bytes;

    const npk_sample_tensor *tensor; /* the one being written */
    uint64_t tensor_seed;
    uint32_t piece_rows;
} sampler;

static void fill_pool(const sampler *s)
{
    const npk_ternary_type *type = s->model.type;
    int8_t codes[RUN];
    for (size_t run = 0; run < POOL_RUNS; run++) {
        uint64_t digits = 0;
        for (size_t j = 0; j < RUN; j++, digits /= 3) {
            if (j % 32 == 0)
                digits = npk_draw(s->model.seed, NPK_DRAW_CODES, run * RUN + j);
            int code = (int)(digits % 3) - 1;
            if (type->id == NPK_TERNARY_Q1_0 && !code) /* or its weights would lean to +1 */
                code = digits & 1 ? 1 : -1;
            codes[j] = (int8_t)code;
        }
        for (size_t j = 0; j < RUN; j += type->block_weights)
            npk_ternary_encode_block(type, codes + j, 0,
                                     s->pool + run * s->run_bytes +
                                         npk_ternary_row_bytes(type, (uint32_t)j));
    }
}

/* Scales lie within 256 steps of fp16, about a quarter, of the centre. */
static void fill_ternary(const sampler *s, uint64_t first, size_t count, uint8_t *out)
{
    const npk_ternary_type *type = s->model.type;
    unsigned least = npk_f32_to_f16(s->tensor->centre) - 256u;
    for (uint64_t run = first / RUN; run < (first + count) / RUN; run++) {
        uint64_t draw = npk_draw(s->tensor_seed, 0, run);
        memcpy(out, s->pool + draw % POOL_RUNS * s->run_bytes, s->run_bytes);
        for (unsigned j = 0; j < RUN; j += type->block_weights, out += type->block_bytes) {
            unsigned step = (draw >> (32 + j / NPK_T2_GROUP * 16)) & 511;
            if (!type->trailer_bytes)
                npk_store_u16(out + type->scale_at, (uint16_t)(least + step));
        }
    }
}

/* Every value is exactly a bf16, as in a model that was trained in it. */
static void fill_floats(const sampler *s, uint64_t first, size_t count, uint8_t *out)
{
    for (size_t i = 0; i < count; i++) {
        float unit = (float)(npk_draw(s->tensor_seed, 0, first + i) >> 40) * 0x1p-23f - 1;
        uint16_t value = npk_f32_to_bf16(s->tensor->centre + unit * s->tensor->spread);
        if (s->tensor->kind == NPK_SAMPLE_BF16)
            npk_store_u16(out + 2 * i, value);
        else
            npk_store_f32(out + 4 * i, npk_bf16_to_f32(value));
    }
}

static npk_status write_piece(void *context, size_t piece, int worker, npk_error *err)
{
    const sampler *s = context;
    const npk_sample_tensor *tensor = s->tensor;
    uint8_t *out = s->pieces + (size_t)worker * PIECE_BYTES;
    size_t first = piece * s->piece_rows, row_bytes = npk_sample_row_bytes(&s->model, tensor);
    size_t rows = NPK_MIN(s->piece_rows, NPK_MAX(tensor->rows, 1) - first);
    if (tensor->kind == NPK_SAMPLE_TERNARY)
        fill_ternary(s, first * tensor->cols, rows * tensor->cols, out);
    else
        fill_floats(s, first * tensor->cols, rows * tensor->cols, out);
    uint64_t offset = s->model.header.length + tensor->offset + first * row_bytes;
    NPK_TRY(npk_file_write(s->file, offset, out, rows * row_bytes, err));
    return npk_job_advance(s->job, rows * row_bytes, worker, err);
}

static npk_status write_tensor(sampler *s, size_t index, int threads, npk_error *err)
{
    const npk_sample_tensor *tensor = s->tensor = &s->model.tensors[index];
    size_t row_bytes = npk_sample_row_bytes(&s->model, tensor), rows = NPK_MAX(tensor->rows, 1);
    s->tensor_seed = npk_draw(s->model.seed, NPK_DRAW_TENSORS, index);
    s->piece_rows = (uint32_t)(PIECE_BYTES / row_bytes);
    NPK_TRY(npk_parallel_for(&s->job->pool, threads, NPK_DIV_UP(rows, s->piece_rows), write_piece,
                             s, err));
    if (tensor->kind != NPK_SAMPLE_TERNARY || !s->model.type->trailer_bytes)
        return NPK_OK;
    float trailer[8] = {npk_f16_to_f32(npk_f32_to_f16(tensor->centre))};
    return npk_file_write(s->file, s->model.header.length + tensor->offset + rows * row_bytes,
                          trailer, sizeof trailer, err);
}

/* The last tensor's size is a multiple of the alignment, so the file needs no padding after it. */
static npk_status write_model(sampler *s, npk_arena *arena, npk_error *err)
{
    int threads = npk_job_threads(s->job, PIECE_BYTES);
    s->run_bytes = npk_ternary_row_bytes(s->model.type, RUN);
    s->pool = npk_arena_alloc(arena, POOL_RUNS, s->run_bytes);
    s->pieces = npk_arena_alloc(arena, (size_t)threads, PIECE_BYTES);
    if (!s->pool || !s->pieces)
        return npk_no_memory(err);
    fill_pool(s);
    npk_job_begin(s->job, "generating", s->model.data_bytes);
    NPK_TRY(npk_file_write(s->file, 0, s->model.header.data, s->model.header.length, err));
    for (size_t i = 0; i < s->model.tensor_count; i++)
        NPK_TRY(write_tensor(s, i, threads, err));
    return NPK_OK;
}

static npk_json *describe(const npk_sample_model *model, const char *path)
{
    uint64_t weights = 0;
    for (size_t i = 0; i < model->tensor_count; i++)
        weights += (uint64_t)NPK_MAX(model->tensors[i].rows, 1) * model->tensors[i].cols;
    npk_json *report = npk_json_object();
    npk_json_put_string(report, "output", path);
    npk_json_put_string(report, "architecture", model->shape.architecture);
    npk_json_put_string(report, "shape", model->shape.name);
    npk_json_put_string(report, "type", model->type->name);
    npk_json_put_bool(report, "folded", model->shape.folded);
    npk_json_put_int(report, "seed", model->seed);
    npk_json_put_int(report, "layers", model->shape.layers);
    npk_json_put_int(report, "tensors", model->tensor_count);
    npk_json_put_int(report, "weights", weights);
    npk_json_put_int(report, "bytes", model->header.length + model->data_bytes);
    return report;
}

npk_status npk_sample(npk_job *job, const npk_sample_request *request, const char *path,
                      npk_json **report, npk_error *err)
{
    npk_arena arena = {0};
    npk_output out = {0};
    sampler s = {.job = job};
    npk_status status = npk_sample_describe(request, &arena, &s.model, err);
    if (status == NPK_OK)
        status = npk_output_begin_file(&out, path, job->options.force,
                                       s.model.header.length + s.model.data_bytes, err);
    s.file = out.file;
    if (status == NPK_OK)
        status = write_model(&s, &arena, err);
    if (status == NPK_OK)
        status = npk_output_commit_file(&out, err);
    *report = status == NPK_OK ? describe(&s.model, path) : NULL;
    npk_output_release(&out);
    npk_text_free(&s.model.header);
    npk_arena_free(&arena);
    return status;
}
