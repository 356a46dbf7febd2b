/* `npu-pack bench --json`, with the ternary types of any ggml builds among the cases:
 *
 *     matmul_peers SECONDS [LIBGGML.so ...]
 *
 * A library is loaded at run time and called through ggml_mul_mat, as llama.cpp calls it. It gets
 * our codes and activations, and a pool of copies as large as ours. */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "codec/t2.h"
#include "command/lab/bench.h"

enum { MAX_PEERS = 16, GGML_F32 = 0, GRAPH_BYTES = 1 << 20 };

/* The little of ggml's binary interface that is needed. Where its forks differ in trailing
 * arguments or fields, these have room for the longest. */
typedef struct {
    size_t size;
    void *memory;
    bool no_data;
} arena_request;

typedef struct {
    size_t work_size;
    void *work;
    char rest[240];
} compute_plan;

typedef struct {
    void *(*init)(arena_request);
    void (*free)(void *arena);
    void *(*new_tensor_2d)(void *arena, int type, int64_t cols, int64_t rows);
    void *(*get_data)(const void *tensor);
    size_t (*row_size)(int type, int64_t cols);
    size_t (*quantize_chunk)(int type, const float *from, void *to, int64_t start, int64_t rows,
                             int64_t cols, const float *importance, const void *extra);
    void *(*mul_mat)(void *arena, void *weights, void *x);
    void *(*new_graph_custom)(void *arena, size_t nodes, bool gradients);
    void (*build_forward_expand)(void *graph, void *tensor);
    compute_plan (*graph_plan)(const void *graph, int threads, void *thread_pool);
    int (*graph_compute)(void *graph, compute_plan *plan);
} ggml;

/* A build has a type if it exports the type's quantiser. */
static const struct {
    const char *name, *quantiser;
    int id;
} types[] = {
    {"TQ2_0", "quantize_tq2_0", 35},
    {"IQ2_BN", "quantize_iq2_bn", 135},
    {"IQ2_BN_R4", "quantize_iq2_bn_r4", 335},
};

typedef struct {
    ggml api;
    int type;
    char name[48];
    size_t bytes, copies, next_copy;
    void **pool; /* tensors */
} peer;

typedef struct {
    peer items[MAX_PEERS];
    size_t count;
} peer_list;

/* One peer at one M and thread count. Each copy of the weights has a graph. */
typedef struct {
    peer *of;
    npk_bench_case work;
    void **graphs, **products;
    compute_plan plan;
    float *y;        /* of the latest run */
    float *expected; /* [m][SAMPLES] */
} rival;

enum { SAMPLES = 64 };

static bool load_api(void *library, ggml *api)
{
#define LOAD(name) (*(void **)&api->name = dlsym(library, "ggml_" #name))
    return LOAD(init) && LOAD(free) && LOAD(new_tensor_2d) && LOAD(get_data) && LOAD(row_size) &&
           LOAD(quantize_chunk) && LOAD(mul_mat) && LOAD(new_graph_custom) &&
           LOAD(build_forward_expand) && LOAD(graph_plan) && LOAD(graph_compute);
#undef LOAD
}

static npk_status load_peers(peer_list *peers, const char *path, npk_error *err)
{
    ggml api;
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    if (!library || !load_api(library, &api))
        return npk_refuse(err, "%s; expected a libggml with its CPU back end linked in", dlerror());
    size_t before = peers->count;
    for (size_t i = 0; i < NPK_COUNT(types) && peers->count < MAX_PEERS; i++) {
        if (!dlsym(library, types[i].quantiser))
            continue;
        peer *p = &peers->items[peers->count++];
        *p = (peer){.api = api, .type = types[i].id};
        size_t namesakes = 0;
        for (size_t j = 0; j < before; j++)
            namesakes += peers->items[j].type == p->type;
        snprintf(p->name, sizeof p->name, namesakes ? "%s #%zu" : "%s", types[i].name,
                 namesakes + 1);
    }
    return peers->count > before ? NPK_OK : npk_refuse(err, "%s has no ternary type", path);
}

static int code_at(const npk_bench_case *work, size_t n, size_t k)
{
    const uint8_t *band = work->t2 + n / NPK_T2_ROWS * npk_t2_band_bytes(work->cols);
    return npk_t2_code(band, n % NPK_T2_ROWS, (uint32_t)k);
}

static npk_status new_arena(const peer *p, size_t size, npk_arena *owner, void **arena,
                            npk_error *err)
{
    *arena = p->api.init((arena_request){size, NULL, false});
    return *arena ? npk_arena_own(owner, p->api.free, *arena, err) : npk_no_memory(err);
}

/* The scales are all 1, since not every type has one for a group. */
static npk_status fill_pool(peer *p, const npk_bench_case *work, npk_arena *owner, npk_error *err)
{
    size_t row_bytes = p->api.row_size(p->type, work->cols);
    p->bytes = row_bytes * work->rows;
    p->copies = NPK_BENCH_POOL_BYTES / p->bytes + 1;
    p->pool = npk_arena_alloc(owner, p->copies, sizeof *p->pool);
    float *band = npk_arena_alloc(owner, (size_t)NPK_T2_ROWS * work->cols, sizeof *band);
    if (!p->pool || !band)
        return npk_no_memory(err);
    void *arena;
    NPK_TRY(new_arena(p, p->copies * (p->bytes + 4096), owner, &arena, err));
    for (size_t i = 0; i < p->copies; i++)
        p->pool[i] = p->api.new_tensor_2d(arena, p->type, work->cols, work->rows);

    uint8_t *first = p->api.get_data(p->pool[0]);
    for (size_t n = 0; n < work->rows; n += NPK_T2_ROWS) {
        for (size_t row = 0; row < NPK_T2_ROWS; row++)
            for (size_t k = 0; k < work->cols; k++)
                band[row * work->cols + k] = (float)code_at(work, n + row, k);
        p->api.quantize_chunk(p->type, band, first + n * row_bytes, 0, NPK_T2_ROWS, work->cols,
                              NULL, NULL);
    }
    for (size_t i = 1; i < p->copies; i++)
        memcpy(p->api.get_data(p->pool[i]), first, p->bytes);
    return NPK_OK;
}

static size_t sampled_row(const rival *r, size_t sample)
{
    return (r->work.rows - 1) * sample / (SAMPLES - 1);
}

static npk_status run_rival(const npk_trial *trial, npk_error *err)
{
    rival *r = trial->context;
    size_t copy = r->of->next_copy++ % r->of->copies;
    r->y = r->of->api.get_data(r->products[copy]);
    if (r->of->api.graph_compute(r->graphs[copy], &r->plan))
        return npk_fail(err, NPK_ERR_CHECK, "ggml failed to multiply by %s", r->of->name);
    return NPK_OK;
}

/* Peers round their activations in ways of their own, so this allows an error of 2%. */
static bool check_rival(const npk_trial *trial)
{
    const rival *r = trial->context;
    double error = 0, norm = 0;
    for (size_t i = 0; i < (size_t)r->work.m * SAMPLES; i++) {
        float *got = r->y + i / SAMPLES * r->work.rows + sampled_row(r, i % SAMPLES);
        error += pow(*got - r->expected[i], 2);
        norm += pow(r->expected[i], 2);
        *got = NAN;
    }
    return sqrt(error / norm) < 0.02;
}

static npk_status build_graphs(rival *r, npk_arena *owner, npk_error *err)
{
    const peer *p = r->of;
    const npk_bench_case *work = &r->work;
    size_t x_bytes = sizeof(float) * work->m * work->cols;
    size_t y_bytes = sizeof(float) * work->m * work->rows;
    void *arena;
    NPK_TRY(new_arena(p, x_bytes + p->copies * (y_bytes + GRAPH_BYTES), owner, &arena, err));
    void *x = p->api.new_tensor_2d(arena, GGML_F32, work->cols, work->m);
    memcpy(p->api.get_data(x), work->x, x_bytes);
    for (size_t i = 0; i < p->copies; i++) {
        r->products[i] = p->api.mul_mat(arena, p->pool[i], x);
        memset(p->api.get_data(r->products[i]), 0, y_bytes); /* no page faults while timing */
        r->graphs[i] = p->api.new_graph_custom(arena, 16, false);
        p->api.build_forward_expand(r->graphs[i], r->products[i]);
    }
    r->plan = p->api.graph_plan(r->graphs[0], work->threads, NULL);
    uint8_t *memory = npk_arena_alloc(owner, r->plan.work_size + 64, 1);
    if (!memory)
        return npk_no_memory(err);
    r->plan.work = memory + -(uintptr_t)memory % 64;
    return NPK_OK;
}

static npk_status add_rival(peer *p, const npk_bench_case *work, npk_trials *trials, npk_error *err)
{
    npk_arena *owner = &trials->arena;
    if (!p->pool)
        NPK_TRY(fill_pool(p, work, owner, err));
    rival *r = npk_arena_alloc(owner, 1, sizeof *r);
    void **pointers = npk_arena_alloc(owner, 2 * p->copies, sizeof *pointers);
    float *expected = npk_arena_alloc(owner, (size_t)work->m * SAMPLES, sizeof *expected);
    if (!r || !pointers || !expected)
        return npk_no_memory(err);
    *r = (rival){.of = p,
                 .work = *work,
                 .graphs = pointers,
                 .products = pointers + p->copies,
                 .expected = expected};
    for (size_t i = 0; i < (size_t)work->m * SAMPLES; i++) {
        const float *x = work->x + i / SAMPLES * work->cols;
        size_t n = sampled_row(r, i % SAMPLES);
        for (size_t k = 0; k < work->cols; k++)
            expected[i] += (float)code_at(work, n, k) * x[k];
    }
    NPK_TRY(build_graphs(r, owner, err));
    npk_trial trial = {.name = "peer",
                       .format = p->name,
                       .m = work->m,
                       .threads = work->threads,
                       .bytes = p->bytes,
                       .run = run_rival,
                       .check = check_rival,
                       .context = r};
    return npk_trials_add(trials, &trial, err);
}

static npk_status add_rivals(void *user, const npk_bench_case *work, npk_trials *trials,
                             npk_error *err)
{
    peer_list *peers = user;
    for (size_t i = 0; i < peers->count; i++)
        NPK_TRY(add_rival(&peers->items[i], work, trials, err));
    return NPK_OK;
}

static npk_status run(npk_job *job, int argc, char **argv, npk_text *text, npk_error *err)
{
    static peer_list peers;
    npk_bench_request request = {.beside_avx2 = true, .add_rivals = add_rivals, .user = &peers};
    NPK_TRY(npk_job_init(job, NULL, err));
    request.seconds = argc > 1 ? strtod(argv[1], NULL) : 0;
    if (!(request.seconds > 0))
        return npk_fail(err, NPK_ERR_USAGE, "usage: matmul_peers SECONDS [LIBGGML.so ...]");
    for (int i = 2; i < argc; i++)
        NPK_TRY(load_peers(&peers, argv[i], err));
    npk_json *report;
    NPK_TRY(npk_bench(job, &request, &report, err));
    npk_status status = npk_job_report(job, report, text, err);
    npk_json_free(report);
    return status;
}

int main(int argc, char **argv)
{
    npk_job job;
    npk_error err;
    npk_text text = {0};
    npk_status status = run(&job, argc, argv, &text, &err);
    if (status == NPK_OK)
        fputs(npk_text_get(&text), stdout);
    else
        fprintf(stderr, "matmul_peers: %s\n", err.message);
    npk_text_free(&text);
    npk_job_free(&job);
    return (int)status;
}
