/* A pool of copies of one t2 matrix feeds every ternary trial: its bytes are just as good a matrix
 * in any other layout. q4_1 has a pool of its own. Each run takes what was read longest ago. */
#include "command/lab/bench.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/checksum.h"
#include "base/os.h"
#include "base/parallel.h"
#include "base/random.h"
#include "command/lab/probe_matrix.h"
#include "kernel/ceiling.h"
#include "kernel/chunk_matmul.h"
#include "kernel/matmul.h"

enum {
    SEED = 1,
    DISTINCT_ROWS = 3, /* activation rows repeat, so that plain C is quick to check them all */
    WIDEST_COPIES = 3, /* that one pb16i matrix spans */
    LINE = 64,
    SPOILED = 0xFF
};

typedef struct {
    uint8_t *data;
    size_t bytes; /* of one copy */
    size_t copies, next_copy;
} pool;

typedef struct {
    npk_job *job;
    npk_bench_request request;
    npk_trials trials;
    npk_workspace space;
    npk_activations activations;

    pool t2, q4_1;
    uint8_t *written, *written_ref; /* by copy and convert */
    uint8_t *ref;                   /* of the pool read as an image */
    float *x, *y;
    uint64_t sum; /* of one copy's uint64 */
    _Atomic uint64_t sum_read;
} bench;

/* One run's share of the above. */
typedef struct {
    bench *b;
    npk_cpu cpu;              /* matmul */
    npk_weights weights;      /* ternary matmul */
    npk_chunk_matrix chunks;  /* q4_1 matmul */
    float *expected;          /* matmul: [DISTINCT_ROWS][rows] */
    size_t streams;           /* read */
    const npk_layout *layout; /* convert */
    uint64_t checksum;        /* convert */
    const uint8_t *source;    /* of the run under way */
    size_t parts;
} task;

static void release_buffer(void *buffer)
{
    npk_buffer_free(buffer);
}

static void release_weights(void *weights)
{
    npk_weights_release(weights);
}

/* Aligned, and not zeroed. */
static void *allocate(bench *b, size_t size)
{
    npk_buffer *buffer = npk_arena_alloc(&b->trials.arena, 1, sizeof *buffer);
    if (!buffer || npk_arena_own(&b->trials.arena, release_buffer, buffer, NULL) != NPK_OK)
        return NULL;
    return npk_buffer_reserve(buffer, size);
}

static const uint8_t *take_copies(pool *p, uint64_t bytes)
{
    size_t count = NPK_DIV_UP(bytes, p->bytes);
    if (p->next_copy + count > p->copies)
        p->next_copy = 0;
    p->next_copy += count;
    return p->data + (p->next_copy - count) * p->bytes;
}

typedef void band_maker(uint64_t seed, uint32_t band, uint32_t cols, uint8_t *to);

static npk_status fill_pool(bench *b, pool *p, size_t band_bytes, size_t spare_copies,
                            band_maker *make, npk_error *err)
{
    uint32_t bands = b->request.rows / NPK_BAND_ROWS;
    p->bytes = bands * band_bytes;
    p->copies = NPK_BENCH_POOL_BYTES / p->bytes + spare_copies;
    p->data = allocate(b, p->copies * p->bytes);
    if (!p->data)
        return npk_no_memory(err);
    for (uint32_t band = 0; band < bands; band++)
        make(SEED, band, b->request.cols, p->data + band * band_bytes);
    for (size_t copy = 1; copy < p->copies; copy++)
        memcpy(p->data + copy * p->bytes, p->data, p->bytes);
    return NPK_OK;
}

static npk_status project(const task *t, int threads, uint32_t m, float *y, npk_error *err)
{
    bench *b = t->b;
    uint32_t rows = b->request.rows, cols = b->request.cols;
    b->space.cpu = t->cpu;
    b->space.threads = threads;
    b->space.pool = &b->job->pool;
    if (t->chunks.kind)
        return npk_chunk_matmul(&b->space, &t->chunks, b->x, m, y, err);
    NPK_TRY(npk_activations_set(&b->activations, &b->space, b->x, m, cols, NULL, 0, err));
    return npk_kernel_project(&b->space, &t->weights, &b->activations, rows, y, rows, err);
}

static npk_status do_matmul(const npk_trial *trial, npk_error *err)
{
    task *t = trial->context;
    if (t->chunks.kind)
        t->chunks.data = take_copies(&t->b->q4_1, trial->bytes);
    else
        t->weights.tiles = take_copies(&t->b->t2, trial->bytes);
    return project(t, trial->threads, trial->m, t->b->y, err);
}

static bool check_matmul(const npk_trial *trial)
{
    const task *t = trial->context;
    size_t rows = t->weights.rows;
    bool same = true;
    for (size_t m = 0; m < trial->m; m++) {
        const void *want = t->expected + m % DISTINCT_ROWS * rows, *got = t->b->y + m * rows;
        same &= memcmp(want, got, rows * sizeof(float)) == 0;
    }
    memset(t->b->y, SPOILED, trial->m * rows * sizeof(float));
    return same;
}

static size_t part_start(const task *t, size_t part)
{
    return t->b->t2.bytes / LINE * part / t->parts * LINE;
}

static npk_status read_part(void *context, size_t part, int worker, npk_error *err)
{
    (void)worker, (void)err;
    const task *t = context;
    size_t start = part_start(t, part), size = part_start(t, part + 1) - start;
    t->b->sum_read += npk_ceiling_read(t->b->job->cpu, t->source + start, size, t->streams);
    return NPK_OK;
}

static npk_status copy_part(void *context, size_t part, int worker, npk_error *err)
{
    (void)worker, (void)err;
    const task *t = context;
    size_t start = part_start(t, part), size = part_start(t, part + 1) - start;
    npk_ceiling_copy(t->b->job->cpu, t->b->written + start, t->source + start, size);
    return NPK_OK;
}

static npk_status convert_core(void *context, size_t core, int worker, npk_error *err)
{
    (void)worker;
    const task *t = context;
    const bench *b = t->b;
    bool mode_1 = false;
    return npk_image_encode_core(b->job->cpu, t->layout, t->source, b->request.rows,
                                 b->request.cols, (uint32_t)core, b->written, b->written_ref,
                                 &mode_1, err);
}

static npk_status do_in_memory(const npk_trial *trial, npk_error *err)
{
    task *t = trial->context;
    t->source = take_copies(&t->b->t2, t->b->t2.bytes);
    t->parts = t->layout ? NPK_IMAGE_CORES : (size_t)trial->threads;
    npk_work_fn work = t->layout ? convert_core : t->streams ? read_part : copy_part;
    return npk_parallel_for(&t->b->job->pool, trial->threads, t->parts, work, t, err);
}

static bool check_read(const npk_trial *trial)
{
    const task *t = trial->context;
    return atomic_exchange(&t->b->sum_read, 0) == t->b->sum;
}

/* Trials share an output buffer. Changing one byte in each page makes a trial that fails to write
 * it fail its check. */
static bool check_written(const npk_trial *trial)
{
    const task *t = trial->context;
    uint8_t *written = t->b->written;
    bool same = npk_checksum(t->b->job->cpu, written, trial->bytes, trial->bytes, 0) == t->checksum;
    for (size_t at = 0; at < trial->bytes; at += 4096)
        written[at] ^= SPOILED;
    return same;
}

static npk_status add_trial(bench *b, npk_trial trial, const task *model, npk_error *err)
{
    task *t = npk_arena_alloc(&b->trials.arena, 1, sizeof *t);
    if (!t)
        return npk_no_memory(err);
    *t = *model;
    trial.context = t;
    return npk_trials_add(&b->trials, &trial, err);
}

static bool is_wanted(const bench *b, const npk_layout *layout)
{
    if (b->request.format)
        return npk_equal(b->request.format, npk_weights_format_name(layout));
    return !layout || b->request.rows % NPK_IMAGE_ROWS == 0;
}

static const npk_layout *const formats[] = {&npk_layouts[NPK_T2S2], &npk_layouts[NPK_T2S1], NULL,
                                            &npk_layouts[NPK_PB16I]};

enum { Q4_1_TASK = NPK_COUNT(formats), TASKS };

/* Plain C says what a format's trials must give. */
static npk_status expect(task *t, npk_error *err)
{
    t->expected = allocate(t->b, sizeof(float) * DISTINCT_ROWS * t->b->request.rows);
    t->cpu = NPK_CPU_SCALAR;
    return t->expected ? project(t, t->b->job->options.threads, DISTINCT_ROWS, t->expected, err)
                       : npk_no_memory(err);
}

static npk_status prepare_q4_1(bench *b, task *t, npk_error *err)
{
    const npk_chunk_kind *kind = &npk_chunk_kinds[NPK_CHUNK_Q4_1];
    uint32_t rows = b->request.rows, cols = b->request.cols, tiles = cols / kind->cols;
    NPK_TRY(fill_pool(b, &b->q4_1, (size_t)tiles * kind->width, 1, npk_probe_random_q4_1, err));
    *t = (task){.b = b, .chunks = {kind, b->q4_1.data, rows, cols, tiles}};
    return expect(t, err);
}

static npk_status prepare_format(bench *b, const npk_layout *layout, task *t, npk_error *err)
{
    uint32_t rows = b->request.rows, cols = b->request.cols;
    npk_weights *weights = npk_arena_alloc(&b->trials.arena, 1, sizeof *weights);
    if (!weights)
        return npk_no_memory(err);
    NPK_TRY(npk_arena_own(&b->trials.arena, release_weights, weights, err));
    const npk_workspace space = npk_workspace_of(b->job);
    NPK_TRY(npk_weights_init(weights, &space, layout, rows, cols, b->t2.data, b->ref, err));
    *t = (task){.b = b, .weights = *weights};
    NPK_TRY(expect(t, err));
    if (!layout || layout->id == NPK_T2S1) /* v1 converts just as v2 does */
        return NPK_OK;
    NPK_TRY(npk_image_encode(NPK_CPU_SCALAR, layout, b->t2.data, rows, cols, b->written,
                             b->written_ref, err));
    size_t bytes = npk_image_bytes(layout, rows, cols);
    t->layout = layout;
    t->checksum = npk_checksum(b->job->cpu, b->written, bytes, bytes, 0);
    memset(b->written, SPOILED, bytes);
    return npk_job_advance(b->job, 0, 0, err);
}

static npk_status add_matmuls(bench *b, const task *tasks, uint32_t m, int threads, npk_error *err)
{
    const npk_bench_request *r = &b->request;
    for (size_t i = 0; i < TASKS; i++) {
        task t = tasks[i];
        if (!t.b)
            continue;
        bool ternary = i != Q4_1_TASK;
        npk_trial trial = {
            .name = "matmul",
            .format = ternary ? npk_weights_format_name(formats[i]) : t.chunks.kind->name,
            .m = m,
            .threads = threads,
            .bytes = ternary ? npk_weights_bytes(formats[i], r->rows, r->cols) : b->q4_1.bytes,
            .run = do_matmul,
            .check = check_matmul};
        t.cpu = b->job->cpu;
        NPK_TRY(add_trial(b, trial, &t, err));
        if (r->beside_avx2 && !ternary && t.cpu > NPK_CPU_AVX2) {
            trial.name = "avx2";
            t.cpu = NPK_CPU_AVX2;
            NPK_TRY(add_trial(b, trial, &t, err));
        }
    }
    npk_bench_case work = {r->rows, r->cols, b->t2.data, b->x, m, threads};
    return r->add_rivals ? r->add_rivals(r->user, &work, &b->trials, err) : NPK_OK;
}

static npk_status add_trials(bench *b, const task *tasks, int threads, npk_error *err)
{
    npk_trial trial = {.name = "read",
                       .threads = threads,
                       .bytes = b->t2.bytes,
                       .run = do_in_memory,
                       .check = check_read};
    static const size_t streams[] = {2, 3, 4, 6, 8};
    for (size_t i = 0; i < NPK_COUNT(streams); i++)
        NPK_TRY(add_trial(b, trial, &(task){.b = b, .streams = streams[i]}, err));

    static const uint32_t usual[] = {1, 16, 128};
    for (size_t i = 0; i < (b->request.m ? 1 : NPK_COUNT(usual)); i++)
        NPK_TRY(add_matmuls(b, tasks, b->request.m ? b->request.m : usual[i], threads, err));

    trial.name = "copy";
    trial.check = check_written;
    uint64_t checksum = npk_checksum(b->job->cpu, b->t2.data, b->t2.bytes, b->t2.bytes, 0);
    NPK_TRY(add_trial(b, trial, &(task){.b = b, .checksum = checksum}, err));
    for (const task *t = tasks; t < tasks + NPK_COUNT(formats); t++) {
        if (!t->layout)
            continue;
        trial.name = "convert";
        trial.format = t->layout->name;
        trial.bytes = npk_image_bytes(t->layout, b->request.rows, b->request.cols);
        NPK_TRY(add_trial(b, trial, t, err));
    }
    return NPK_OK;
}

static npk_status make_inputs(bench *b, npk_error *err)
{
    uint32_t rows = b->request.rows, cols = b->request.cols;
    size_t m = NPK_MAX(b->request.m ? b->request.m : 128, (size_t)DISTINCT_ROWS);
    NPK_TRY(
        fill_pool(b, &b->t2, npk_t2_band_bytes(cols), WIDEST_COPIES, npk_probe_random_band, err));
    b->written = allocate(b, WIDEST_COPIES * b->t2.bytes);
    b->ref = allocate(b, npk_image_ref_bytes(rows));
    b->written_ref = allocate(b, npk_image_ref_bytes(rows));
    b->x = allocate(b, m * cols * sizeof(float));
    b->y = allocate(b, m * rows * sizeof(float));
    if (!b->written || !b->ref || !b->written_ref || !b->x || !b->y)
        return npk_no_memory(err);

    b->sum = npk_ceiling_read(NPK_CPU_SCALAR, b->t2.data, b->t2.bytes, 1);
    for (size_t n = 0; n < rows; n++)
        npk_store_i16(b->ref + 2 * n, (int16_t)(-16 - (int)(n % 4)));
    for (size_t i = 0; i < m * cols; i++) {
        uint64_t bits = npk_draw(SEED, 3, i % ((size_t)DISTINCT_ROWS * cols));
        b->x[i] = (float)(bits >> 40) * 0x1p-23f - 1;
    }
    memset(b->written, SPOILED, b->t2.bytes);
    memset(b->y, SPOILED, m * rows * sizeof(float));
    return NPK_OK;
}

static npk_status measure(bench *b, npk_json *results, npk_error *err)
{
    double deadline = npk_os_seconds() + b->request.seconds;
    npk_lab_format only = {0};
    if (b->request.format)
        NPK_TRY(npk_lab_format_named(b->request.format, &only, err));
    NPK_TRY(npk_weights_check_shape(only.layout, b->request.rows, b->request.cols, err));
    npk_job_begin(b->job, "preparing", 0);
    NPK_TRY(make_inputs(b, err));

    task tasks[TASKS] = {0};
    for (size_t i = 0; i < NPK_COUNT(formats); i++)
        if (is_wanted(b, formats[i]))
            NPK_TRY(prepare_format(b, formats[i], &tasks[i], err));
    if (only.kind || !only.name)
        NPK_TRY(prepare_q4_1(b, &tasks[Q4_1_TASK], err));
    NPK_TRY(add_trials(b, tasks, 1, err));
    if (b->job->options.threads > 1)
        NPK_TRY(add_trials(b, tasks, b->job->options.threads, err));
    return npk_trials_time(&b->trials, b->job, deadline, results, err);
}

npk_status npk_bench(npk_job *job, const npk_bench_request *request, npk_json **report,
                     npk_error *err)
{
    bench b = {.job = job, .request = *request};
    b.request.rows = request->rows ? request->rows : 17408;
    b.request.cols = request->cols ? request->cols : 5120;
    b.request.seconds = request->seconds > 0 ? request->seconds : 10;

    npk_json *results = npk_json_array();
    npk_status status = measure(&b, results, err);
    npk_trials_free(&b.trials);
    npk_activations_free(&b.activations);
    npk_workspace_free(&b.space);
    *report = NULL;
    if (status != NPK_OK) {
        npk_json_free(results);
        return status;
    }
    *report = npk_json_object();
    npk_json_put_string(*report, "cpu", npk_cpu_name(job->cpu));
    npk_json_put_int(*report, "k", b.request.cols);
    npk_json_put_int(*report, "n", b.request.rows);
    npk_json_put_int(*report, "pool_bytes", b.t2.copies * b.t2.bytes);
    npk_json_put(*report, "results", results);
    return NPK_OK;
}
