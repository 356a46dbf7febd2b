/* The layout arithmetic against sizes and offsets that were measured on AMD's published packs. */
#include "base/checked.h"
#include "base/files.h"
#include "base/random.h"
#include "codec/ryzen.h"
#include "format/fconst.h"
#include "format/fconst_order.h"
#include "support/test.h"

typedef struct {
    const char *name;
    npk_fconst_geometry geometry;
    uint32_t vocab;
    npk_fconst_gains gains;
    bool has_biases;
} model;

/* clang-format off */
static const model
    qwen25_05b = {"Qwen2.5-0.5B", {896, 4864, 24, 14, 2, 64, 128}, 151936, NPK_GAINS_NONE, true},
    qwen25_15b = {"Qwen2.5-1.5B", {1536, 8960, 28, 12, 2, 128, 128}, 151936, NPK_GAINS_NONE, true},
    qwen25_3b = {"Qwen2.5-3B", {2048, 11008, 36, 16, 2, 128, 128}, 151936, NPK_GAINS_NONE, true},
    qwen25_7b = {"Qwen2.5-7B", {3584, 18944, 28, 28, 4, 128, 128}, 152064, NPK_GAINS_NONE, true},
    qwen3_17b = {"Qwen3-1.7B", {2048, 6144, 28, 16, 8, 128, 128}, 151936, NPK_GAINS_SECTIONS, false},
    qwen3_4b = {"Qwen3-4B", {2560, 9728, 36, 32, 8, 128, 128}, 151936, NPK_GAINS_SECTIONS, false},
    qwen3_8b = {"Qwen3-8B", {4096, 12288, 36, 32, 8, 128, 128}, 151936, NPK_GAINS_SECTIONS, false},
    llama_1b = {"Llama-3.2-1B", {2048, 8192, 16, 32, 8, 64, 128}, 128256, NPK_GAINS_NONE, false},
    llama_3b = {"Llama-3.2-3B", {3072, 8192, 28, 24, 8, 128, 128}, 128256, NPK_GAINS_NONE, false},
    phi35 = {"Phi-3.5-mini", {3072, 8192, 32, 32, 32, 96, 128}, 32064, NPK_GAINS_NONE, false},
    mistral = {"Mistral-7B", {4096, 14336, 32, 32, 8, 128, 128}, 32000, NPK_GAINS_NONE, false},
    smollm2 = {"SmolLM2-135M", {576, 1536, 30, 9, 3, 64, 32}, 49152, NPK_GAINS_NONE, false},
    /* A size that none of a model's figures depends on is 0. */
    hunyuan_05b = {"Hunyuan-0.5B", {1024, 0, 0, 16, 8, 128, 128}, 120818, NPK_GAINS_GAP, false},
    hunyuan_7b = {"Hunyuan-7B", {4096, 0, 0, 32, 8, 128, 128}, 0, NPK_GAINS_GAP, false},
    hy_mt2 = {"Hy-MT2-1.8B", {2048, 0, 0, 16, 4, 128, 128}, 0, NPK_GAINS_GAP, false},
    granite = {"granite-4.1-8b", {4096, 0, 40, 32, 8, 128, 128}, 100352, NPK_GAINS_NONE, false};
/* clang-format on */

/* Everything that was ever measured, worked out for one model. */
typedef struct {
    uint64_t envelope, unit, paired_unit, o_unit, attention_units;
    uint64_t q, v_end, q_norm, k_norm, q_to_o_end, post, post_gain, gate_up, stride;
    uint64_t layers, head, head_units, head_rows, tail, file;
    uint64_t unit_32, tail_32_padded, unpaired_stride, tensors, chunks;
    struct {
        uint64_t q, k, v, o, post, gate_up, down, stride, head, file;
    } marked;
} figures;

static uint64_t chunks_of(uint64_t rows, uint64_t cols)
{
    return NPK_DIV_UP(rows, 32) * NPK_DIV_UP(cols, 256);
}

static void work_out_marked(const model *m, const npk_fconst_layout *at, figures *f)
{
    npk_fconst_map map = {NULL,
                          m->geometry.layers,
                          at->stride,
                          at->v_end,
                          NPK_FCONST_MARK * m->geometry.heads,
                          at->envelope_bytes,
                          at->kv_bytes,
                          at->kv_bytes + at->q_bytes};
    const uint64_t plain[] = {at->q,       at->k,    at->v,      at->o,   at->post_anchor,
                              at->gate_up, at->down, at->stride, f->head, f->file};
    uint64_t marked[NPK_COUNT(plain)], run;
    for (size_t i = 0; i < NPK_COUNT(plain); i++)
        marked[i] = npk_fconst_locate(&map, plain[i], &run);
    memcpy(&f->marked, marked, sizeof f->marked);
}

static figures work_out(const model *m)
{
    const npk_fconst_geometry *g = &m->geometry;
    uint32_t q_rows = g->heads * g->head_dim, kv_rows = g->kv_heads * g->head_dim;
    npk_fconst_layout at = npk_fconst_lay_out(g, m->gains);
    npk_fconst_unit unit = npk_fconst_unit_of(g->hidden, g->block, false);
    npk_fconst_unit unit_32 = npk_fconst_unit_of(g->hidden, 32, false);
    uint64_t head_bytes = npk_fconst_matrix_bytes(&unit, m->vocab);
    figures f = {
        .envelope = at.envelope_bytes,
        .unit = unit.bytes,
        .paired_unit = npk_fconst_unit_of(g->hidden, g->block, true).bytes,
        .o_unit = npk_fconst_unit_of(q_rows, g->block, false).bytes,
        .attention_units = g->layers * ((at.post_anchor - at.envelope_bytes) / unit.bytes),
        .q = at.q,
        .v_end = at.v_end,
        .q_norm = at.q_norm,
        .k_norm = at.k_norm,
        .q_to_o_end = at.post_anchor - at.q,
        .post = at.post_anchor,
        .post_gain = at.post_anchor + NPK_FCONST_ANCHOR,
        .gate_up = at.gate_up,
        .stride = at.stride,
        .layers = g->layers * at.stride,
        .head = g->layers * at.stride + at.envelope_bytes,
        .head_units = head_bytes / unit.bytes,
        .head_rows = head_bytes / unit.bytes * NPK_FCONST_UNIT_ROWS,
        .tail = at.envelope_bytes + head_bytes,
        .unit_32 = unit_32.bytes,
        .tail_32_padded =
            at.envelope_bytes + npk_fconst_matrix_bytes(&unit_32, m->vocab) + 110208000,
        .unpaired_stride =
            at.gate_up + 2 * npk_fconst_matrix_bytes(&unit, g->ffn) + at.stride - at.down,
        .tensors = 3 + g->layers * (7 + 2 + 3 * (uint64_t)m->has_biases),
        .chunks = chunks_of(m->vocab, g->hidden) +
                  g->layers * (chunks_of(q_rows + 2 * kv_rows + 2 * g->ffn, g->hidden) +
                               chunks_of(g->hidden, q_rows) + chunks_of(g->hidden, g->ffn)),
    };
    f.file = f.layers + f.tail;
    work_out_marked(m, &at, &f);
    return f;
}

#define FIGURE(model, field, value)                                                                \
    {                                                                                              \
        &(model), #field, offsetof(figures, field), value                                          \
    }

static const struct {
    const model *model;
    const char *name;
    size_t field;
    uint64_t measured;
} measured[] = {
    FIGURE(qwen25_05b, post, 1115968),
    FIGURE(qwen25_05b, stride, 8708288),
    FIGURE(qwen25_05b, file, 291653952),
    FIGURE(qwen25_05b, envelope, 1856),
    FIGURE(qwen25_05b, unit, 34816),
    FIGURE(qwen25_05b, paired_unit, 68608),
    FIGURE(qwen25_05b, q, 71488),
    FIGURE(qwen25_05b, post_gain, 1116032),
    FIGURE(qwen25_05b, gate_up, 1117824),
    FIGURE(qwen25_05b, head, 209000768),
    FIGURE(qwen25_05b, attention_units, 768),
    FIGURE(qwen25_05b, tensors, 291),
    FIGURE(qwen25_05b, chunks, 67088),
    FIGURE(qwen25_05b, unpaired_stride, 8786048), /* a hybrid pack's file */
    FIGURE(qwen25_15b, layers, 733564160),
    FIGURE(qwen25_15b, tail, 134314560),
    FIGURE(qwen25_15b, head_units, 2374),
    FIGURE(qwen25_15b, unit_32, 64000),
    FIGURE(qwen25_15b, tail_32_padded, 262147136), /* with its 110,208,000 zeros */
    FIGURE(qwen25_3b, file, 1706629440),
    FIGURE(qwen25_7b, v_end, 9094208),
    FIGURE(qwen25_7b, file, 3830638912),
    FIGURE(qwen3_17b, stride, 27931456),
    FIGURE(qwen3_17b, file, 957722944),
    FIGURE(qwen3_4b, stride, 55308096),
    FIGURE(qwen3_4b, file, 2208061248),
    FIGURE(qwen3_8b, head, 3756627264), /* the file's size: its head is in the graph */
    FIGURE(qwen3_8b, envelope, 8256),
    FIGURE(qwen3_8b, marked.stride, 104350656),
    FIGURE(llama_1b, file, 686518336),
    FIGURE(llama_3b, file, 1756930368),
    FIGURE(phi35, file, 2036067648),
    FIGURE(mistral, file, 3843419200),
    FIGURE(mistral, marked.stride, 117862720),
    FIGURE(smollm2, marked.q, 1216),
    FIGURE(smollm2, marked.k, 231616),
    FIGURE(smollm2, marked.v, 308416),
    FIGURE(smollm2, marked.o, 385252),
    FIGURE(smollm2, marked.post, 615652),
    FIGURE(smollm2, marked.gate_up, 616868),
    FIGURE(smollm2, marked.down, 1784292),
    FIGURE(smollm2, marked.stride, 2360292),
    FIGURE(smollm2, unit, 25600),
    FIGURE(smollm2, paired_unit, 48640),
    FIGURE(smollm2, marked.head, 70809976),
    FIGURE(smollm2, marked.file, 90470776),
    FIGURE(hunyuan_05b, unit, 39168),
    FIGURE(hunyuan_05b, o_unit, 73984),
    FIGURE(hunyuan_05b, q_norm, 2508928),
    FIGURE(hunyuan_05b, k_norm, 2509248),
    FIGURE(hunyuan_05b, q_to_o_end, 3691136),
    FIGURE(hunyuan_05b, head_rows, 120832),
    FIGURE(hunyuan_7b, q_norm, 13795456),
    FIGURE(hunyuan_7b, k_norm, 13795776),
    FIGURE(hy_mt2, q_to_o_end, 5919360),
    FIGURE(granite, envelope, 8256),
    FIGURE(granite, head_units, 1568),
    FIGURE(granite, unit, 143616),
};

static void reproduces_every_measured_figure(void **state)
{
    (void)state;
    for (size_t i = 0; i < NPK_COUNT(measured); i++) {
        figures f = work_out(measured[i].model);
        uint64_t computed;
        memcpy(&computed, (const char *)&f + measured[i].field, sizeof computed);
        if (computed != measured[i].measured)
            fail_msg("%s, %s: computed %ju, measured %ju", measured[i].model->name,
                     measured[i].name, (uintmax_t)computed, (uintmax_t)measured[i].measured);
    }
}

/* Guards the table against a slip of the finger, and the second gate against refusing a real pack.
 */
static void every_built_in_row_moves_k_past_q(void **state)
{
    static const model *const models[] = {&smollm2,   &qwen25_05b, &qwen25_15b, &qwen3_17b,
                                          &qwen25_3b, &llama_1b,   &qwen3_4b,   &llama_3b,
                                          &phi35,     &qwen25_7b,  &mistral,    &qwen3_8b};
    npk_arena arena = {0};
    npk_list rows = {0};
    npk_error err;
    const npk_fconst_order *row;
    (void)state;
    assert_ok(npk_fconst_orders_load(NULL, &arena, &rows, &err));
    assert_int_equal(rows.count, NPK_COUNT(models));
    for (size_t i = 0; i < NPK_COUNT(models); i++) {
        const npk_fconst_geometry *g = &models[i]->geometry;
        npk_fconst_layout at = npk_fconst_lay_out(g, models[i]->gains);
        npk_fconst_order key = {.hidden = g->hidden, .heads = g->heads, .layers = g->layers};
        assert_ok(npk_fconst_order_find(&rows, &key, &row, &err));
        require(row);
        assert_int_equal(npk_fconst_shift(row), at.kv_bytes);
        assert_int_equal(npk_fconst_span(row), at.kv_bytes + at.q_bytes);
        uint32_t lead = npk_fconst_unit_of(g->hidden, g->block, false).lead_bytes;
        assert_int_equal(row->prefix, at.envelope_bytes + (models[i]->has_biases ? 0 : lead));
    }
    npk_fconst_order granite_key = {.hidden = 4096, .heads = 32, .layers = 40};
    assert_ok(npk_fconst_order_find(&rows, &granite_key, &row, &err));
    assert_null(row);
    npk_arena_free(&arena);
}

static npk_file *file_of(void **state, const char *name, const void *bytes, size_t size)
{
    npk_path path = scratch_path(state, name);
    npk_file *file;
    npk_error err;
    assert_ok(npk_write_whole(path.text, bytes, size, &err));
    assert_ok(npk_file_open(path.text, &file, &err));
    return file;
}

static void reads_any_range_through_the_map(void **state)
{
    static const char marked[] = "EEqqqqkkvv####oooeeQQQQKKVV####OOOtail";
    static const char plain[] = "EEkkqqqqvvoooeeKKQQQQVVOOOtail";
    npk_file *file = file_of(state, "marked", marked, strlen(marked));
    npk_fconst_map map = {file, 2, 13, 10, 4, 2, 2, 6};
    npk_error err;
    for (size_t start = 0; start < strlen(plain); start++) {
        for (size_t size = 1; start + size <= strlen(plain); size++) {
            char got[sizeof plain];
            assert_ok(npk_fconst_read(&map, start, got, size, &err));
            assert_memory_equal(got, plain + start, size);
        }
    }
    npk_file_close(file);
}

static void finds_markers_at_every_alignment_and_across_reads(void **state)
{
    enum { EDGE = 256 << 10, SIZE = EDGE + 200, FIRST = 1001 };
    static uint8_t bytes[SIZE];
    npk_job job;
    npk_error err;
    assert_ok(npk_job_init(&job, NULL, &err));
    for (uint32_t heads = 1; heads <= 9; heads += 4) {
        for (size_t second = EDGE - 40; second < EDGE + 44; second++) {
            size_t last = SIZE - 4 * heads;
            memset(bytes, 0, sizeof bytes);
            for (size_t i = 0; i < heads; i++) {
                const size_t starts[] = {FIRST, second, last, i ? 5000 : FIRST}; /* one is short */
                for (size_t j = 0; j < NPK_COUNT(starts); j++) {
                    bytes[starts[j] + 4 * i + 2] = 0x7F;
                    bytes[starts[j] + 4 * i + 3] = 0xFF;
                }
            }
            npk_file *file = file_of(state, "token", bytes, sizeof bytes);
            npk_fconst_markers found;
            assert_ok(npk_fconst_find_markers(&job, file, heads, &found, &err));
            assert_int_equal(found.count, 3);
            assert_int_equal(found.first, FIRST);
            assert_int_equal(found.min_gap, last - second);
            assert_int_equal(found.max_gap, second - FIRST);
            assert_ok(npk_os_remove(npk_file_path(file), &err));
            npk_file_close(file);
        }
    }
    npk_job_free(&job);
}

static void nibbles_are_the_same_at_every_cpu_level(void **state)
{
    enum { COLS = 128, STRIDE = 160 };
    uint8_t packed[4 * COLS], want[8 * STRIDE], got[8 * STRIDE];
    (void)state;
    for (size_t i = 0; i < sizeof packed; i++)
        packed[i] = (uint8_t)npk_draw(1, 0, i);
    for (npk_cpu cpu = NPK_CPU_SCALAR; cpu <= npk_cpu_native(); cpu++) {
        for (size_t cols = NPK_GROUP; cols <= COLS; cols += NPK_GROUP) {
            memset(want, 0xA5, sizeof want);
            memset(got, 0xA5, sizeof got);
            for (size_t i = 0; i < 8 * cols; i++)
                want[i % 8 * STRIDE + i / 8] = i % 2 ? packed[i / 2] / 16 : packed[i / 2] % 16;
            npk_nibbles_transpose(cpu, packed, cols, got, STRIDE);
            assert_memory_equal(got, want, sizeof want);

            for (size_t i = 0; i < cols; i++)
                want[i] = i % 2 ? packed[i / 2] / 16 : packed[i / 2] % 16;
            npk_nibbles_unpack(cpu, packed, cols, got);
            assert_memory_equal(got, want, sizeof want);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reproduces_every_measured_figure),
        cmocka_unit_test(every_built_in_row_moves_k_past_q),
        scratch_test(reads_any_range_through_the_map),
        scratch_test(finds_markers_at_every_alignment_and_across_reads),
        cmocka_unit_test(nibbles_are_the_same_at_every_cpu_level),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
