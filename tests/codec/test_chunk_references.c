/* The codecs against containers that FastFlowLM's converters wrote. */
#include <math.h>
#include <stdio.h>

#include "base/checked.h"
#include "codec/chunks.h"
#include "codec/floats.h"
#include "format/gguf.h"
#include "format/safetensors.h"
#include "support/test.h"

typedef struct {
    const char *folder, *name, *source;
    npk_chunk_id kind;
    uint32_t tiles;
    double error; /* relative RMS, as recorded with the container */
} reference;

#define UP   "model.layers.0.mlp.up_proj.weight", "blk.0.ffn_up.weight"
#define DOWN "model.layers.0.mlp.down_proj.weight", "blk.0.ffn_down.weight"

/* A tensor's blocks, and the vendor's chunks of it. */
typedef struct {
    npk_arena arena;
    const npk_block_type *type;
    npk_band band;
    uint32_t rows, cols;
    size_t band_blocks, band_bytes, bytes;
    const uint8_t *blocks, *chunks;
    uint8_t *own; /* room for a band */
    float *weights, *decoded;
} pair;

static void *allocate(pair *p, size_t size)
{
    void *memory = npk_arena_alloc(&p->arena, size, 1);
    require(memory);
    return memory;
}

static const uint8_t *read_bytes(pair *p, const npk_file *file, uint64_t offset, size_t size)
{
    npk_error err;
    uint8_t *bytes = allocate(p, size);
    assert_ok(npk_file_read(file, offset, bytes, size, &err));
    return bytes;
}

static npk_path file_of(const reference *ref, const char *extension)
{
    char name[100];
    snprintf(name, sizeof name, "vectors/q4nx/%s/model.%s", ref->folder, extension);
    return shared_path(name);
}

static pair open_pair(const reference *ref)
{
    npk_error err;
    npk_path gguf_path = file_of(ref, "gguf"), container_path = file_of(ref, "q4nx");
    const npk_chunk_kind *kind = &npk_chunk_kinds[ref->kind];
    pair p = {.band = {kind, ref->tiles, kind->width}};
    npk_gguf *gguf;
    npk_safetensors *container;
    assert_ok(npk_gguf_open(&p.arena, gguf_path.text, 0, &gguf, &err));
    assert_ok(npk_safetensors_open(&p.arena, container_path.text, &container, &err));
    const npk_gguf_tensor *source = npk_gguf_find_tensor(gguf, ref->source);
    const npk_safetensors_entry *entry = npk_safetensors_find(container, ref->name);
    require(source && entry);

    p.type = source->type;
    p.cols = (uint32_t)source->dims[0];
    p.rows = (uint32_t)source->dims[1];
    p.band_blocks = source->size / p.rows * NPK_BAND_ROWS;
    p.band_bytes = (size_t)ref->tiles * kind->width;
    p.bytes = entry->size;
    p.blocks = read_bytes(&p, source->file, source->offset, source->size);
    p.chunks = read_bytes(&p, entry->file, entry->offset, entry->size);
    p.own = allocate(&p, p.band_bytes);
    p.weights = allocate(&p, sizeof(float) * NPK_BAND_ROWS * p.cols);
    p.decoded = allocate(&p, sizeof(float) * NPK_BAND_ROWS * p.cols);
    return p;
}

static void repacked_bytes_are_the_vendors(void **state)
{
    (void)state;
    static const reference references[] = {
        {"qwen3-q4_1", DOWN, NPK_CHUNK_Q4_1, 2, 0.005333},
        {"qwen2-q4_0", DOWN, NPK_CHUNK_Q4_0S, 4, 0.00171},
        {"qwen35-q4_k_m", DOWN, NPK_CHUNK_Q4_K, 1, 0.003211},
        {"qwen35-q4_k_m", UP, NPK_CHUNK_Q4_K, 1, 0.003336},
        {"qwen35-q8_0", "lm_head.weight", "token_embd.weight", NPK_CHUNK_Q8_SPLIT, 1, 0.001688},
    };
    for (const reference *ref = references; ref < references + NPK_COUNT(references); ref++) {
        pair p = open_pair(ref);
        npk_groups groups = npk_groups_over(p.weights, p.type->codes, NPK_BAND_ROWS, p.cols);
        npk_loss loss = {0};
        for (size_t band = 0; band < p.rows / NPK_BAND_ROWS; band++) {
            npk_blocks_to_groups(npk_cpu_native(), p.type, p.blocks + band * p.band_blocks,
                                 &groups);
            assert_true(npk_band_encode(npk_cpu_native(), &p.band, &groups, p.own, &loss));
            assert_memory_equal(p.own, p.chunks + band * p.band_bytes, p.band_bytes);
        }
        assert_true(fabs(sqrt(loss.error / loss.norm) / ref->error - 1) < 1e-3);
        npk_arena_free(&p.arena);
    }
}

static void requantising_loses_less_than_the_vendors(void **state)
{
    (void)state;
    static const reference references[] = {
        {"qwen35-q8_0", UP, NPK_CHUNK_Q4_1, 1, 0.08052},
        {"qwen35-q4_k_m", "model.layers.1.mlp.down_proj.weight", "blk.1.ffn_down.weight",
         NPK_CHUNK_Q4_1_COL, 1, 0.07907},
        {"qwen35-q4_k_m", "lm_head.weight", "output.weight", NPK_CHUNK_Q8_COL, 1, 0.005862},
    };
    for (const reference *ref = references; ref < references + NPK_COUNT(references); ref++) {
        pair p = open_pair(ref);
        npk_cpu cpu = npk_cpu_native();
        size_t count = (size_t)NPK_BAND_ROWS * p.cols;
        npk_loss theirs = {0}, ours = {0};
        for (size_t band = 0; band < p.rows / NPK_BAND_ROWS; band++) {
            npk_blocks_to_floats(cpu, p.type, p.blocks + band * p.band_blocks, count, p.weights);
            npk_band_to_floats(cpu, &p.band, p.chunks + band * p.band_bytes, 0, NPK_BAND_ROWS,
                               p.cols, p.decoded);
            npk_floats_compare(cpu, p.decoded, p.weights, count, &theirs);
            assert_true(npk_band_requantise(cpu, &p.band, NPK_REQUANT_SEARCH, p.weights,
                                            NPK_BAND_ROWS, p.cols, p.own, &ours));
        }
        assert_true(fabs(sqrt(theirs.error / theirs.norm) / ref->error - 1) < 1e-3);
        assert_true(sqrt(ours.error / theirs.error) < 0.9);
        npk_arena_free(&p.arena);
    }
}

static void faulty_containers_give_themselves_away(void **state)
{
    (void)state;
    static const struct {
        const char *folder;
        npk_looks looks;
    } cases[] = {{"qwen3-q4_1", NPK_LOOKS_UNSIGNED},
                 {"bad-qwen3-q4_0", NPK_LOOKS_SIGNED},
                 {"bad-qwen3-q8_0", NPK_LOOKS_CUT_Q8}};
    for (size_t i = 0; i < NPK_COUNT(cases); i++) {
        pair p = open_pair(&(reference){cases[i].folder, UP, NPK_CHUNK_Q4_1, 1, 0});
        npk_survey survey = {0};
        npk_survey_add(&survey, p.band.kind, p.chunks, p.bytes / p.band.kind->width);
        assert_int_equal(npk_survey_verdict(&survey), cases[i].looks);
        npk_arena_free(&p.arena);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(repacked_bytes_are_the_vendors),
        cmocka_unit_test(requantising_loses_less_than_the_vendors),
        cmocka_unit_test(faulty_containers_give_themselves_away),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
