/* Every reference digest, from the codecs in memory, at every CPU level. */
#include "base/checked.h"
#include "base/os.h"
#include "support/ternary_digests.h"

enum { LARGE_ROWS = 16384 };

typedef struct {
    const ternary_case *c;
    const ternary_digests *want;
    digest_memory memory;
    uint32_t rows, cols;
    size_t band_bytes, t2_bytes;
    uint8_t *t2, *spare; /* both t2_bytes */
} subject;

static void *allocate(size_t size)
{
    void *memory = npk_os_alloc_aligned(64, NPK_ROUND_UP(size, 64));
    require(memory);
    return memory;
}

static void check_inputs(subject *s)
{
    size_t groups = s->c->cols / NPK_T2_GROUP, count = s->c->rows * groups;
    int8_t *codes = allocate(count * NPK_T2_GROUP);
    uint16_t *scales = allocate(count * sizeof *scales);
    for (size_t i = 0; i < count; i++)
        scales[i] = ternary_case_group(s->c, (uint32_t)(i / groups), (uint32_t)(i % groups),
                                       codes + i * NPK_T2_GROUP);
    assert_sha256(codes, count * NPK_T2_GROUP, s->want->codes);
    assert_sha256(scales, count * sizeof *scales, s->want->scales);
    npk_os_free_aligned(codes);
    npk_os_free_aligned(scales);
}

static void check_source(subject *s, const npk_ternary_type *type)
{
    npk_error err;
    size_t size;
    uint8_t *source = ternary_case_source(s->c, type, &size);
    assert_sha256(source, size, s->want->sources[type->id]);
    for (npk_cpu cpu = NPK_CPU_SCALAR; cpu <= npk_cpu_native(); cpu++) {
        for (uint32_t first = 0; first < s->c->rows; first += NPK_T2_ROWS) {
            uint8_t *band = s->spare + first / NPK_T2_ROWS * s->band_bytes;
            npk_ternary_rows rows = {
                .type = type,
                .data = source + first * npk_ternary_row_bytes(type, s->c->cols),
                .count = NPK_MIN(NPK_T2_ROWS, s->c->rows - first),
                .cols = s->c->cols,
            };
            npk_t2_fill_padding(band, s->c->cols);
            assert_ok(npk_ternary_decode(cpu, &rows, band, 0, &err));
        }
        assert_digest(&s->memory, s->spare, s->t2_bytes, s->want->t2);
    }
    free(source);
}

static void check_floats(subject *s)
{
    size_t size = sizeof(float) * s->rows * s->cols;
    float *floats = allocate(size);
    for (npk_cpu cpu = NPK_CPU_SCALAR; cpu <= npk_cpu_native(); cpu++) {
        memset(floats, 0xA5, size);
        for (size_t band = 0; band < s->rows / NPK_T2_ROWS; band++)
            npk_t2_to_floats(cpu, s->t2 + band * s->band_bytes, 0, NPK_T2_ROWS, s->cols,
                             floats + band * NPK_T2_ROWS * s->cols);
        assert_digest(&s->memory, floats, size, s->want->floats);
    }
    npk_os_free_aligned(floats);
}

static void check_back_to_t2(subject *s, npk_cpu cpu, const npk_layout *layout, uint8_t *image,
                             uint8_t *ref)
{
    npk_error err;
    bool mode_1 = false;
    memset(s->spare, 0xA5, s->t2_bytes);
    for (uint32_t band = 0; band < s->rows / NPK_T2_ROWS; band++) {
        npk_image_band from = npk_image_band_of(layout, image, ref, s->rows, s->cols, band);
        assert_ok(
            npk_image_decode_band(cpu, &from, s->spare + band * s->band_bytes, &mode_1, &err));
    }
    assert_int_equal(mode_1, s->want->mode_1);
    assert_digest(&s->memory, s->spare, s->t2_bytes,
                  s->want->t2_from_image ? s->want->t2_from_image : s->want->t2);
}

static void check_recoded(subject *s, npk_cpu cpu, const npk_layout *layout, uint8_t *image,
                          uint8_t *ref, uint8_t *out)
{
    npk_error err;
    for (const npk_layout *other = npk_layouts; other < npk_layouts + NPK_LAYOUTS; other++) {
        size_t size = npk_image_bytes(other, s->rows, s->cols);
        bool mode_1 = false;
        memset(out, 0xA5, size);
        for (uint32_t band = 0; band < s->rows / NPK_T2_ROWS; band++) {
            npk_image_band from = npk_image_band_of(layout, image, ref, s->rows, s->cols, band);
            npk_image_band to = npk_image_band_of(other, out, ref, s->rows, s->cols, band);
            assert_ok(npk_image_recode_band(cpu, &from, &to, &mode_1, &err));
        }
        assert_digest(&s->memory, out, size, s->want->images[other->id]);
    }
}

static void check_images(subject *s)
{
    npk_error err;
    size_t largest = npk_image_bytes(&npk_layouts[NPK_PB16I], s->rows, s->cols);
    uint8_t *image = allocate(largest), *out = allocate(largest);
    uint8_t *ref = allocate(npk_image_ref_bytes(s->rows));
    for (npk_cpu cpu = NPK_CPU_SCALAR; cpu <= npk_cpu_native(); cpu++) {
        for (const npk_layout *layout = npk_layouts; layout < npk_layouts + NPK_LAYOUTS; layout++) {
            npk_status status =
                npk_image_encode(cpu, layout, s->t2, s->rows, s->cols, image, ref, &err);
            if (s->want->refusal) {
                assert_fails(status, NPK_ERR_INPUT, s->want->refusal);
                continue;
            }
            assert_ok(status);
            assert_digest(&s->memory, image, npk_image_bytes(layout, s->rows, s->cols),
                          s->want->images[layout->id]);
            assert_digest(&s->memory, ref, npk_image_ref_bytes(s->rows), s->want->ref);
            check_back_to_t2(s, cpu, layout, image, ref);
            if (s->rows < LARGE_ROWS) /* where nine routes would only take long */
                check_recoded(s, cpu, layout, image, ref, out);
        }
    }
    npk_os_free_aligned(image);
    npk_os_free_aligned(out);
    npk_os_free_aligned(ref);
}

static void matches_its_digests(void **state)
{
    const ternary_case *c = *state;
    subject s = {
        .c = c,
        .want = &ternary_case_digests[c - ternary_cases],
        .rows = ternary_case_padded_rows(c),
        .cols = ternary_case_padded_cols(c),
        .band_bytes = npk_t2_band_bytes(c->cols),
        .t2_bytes = ternary_case_t2_bytes(c),
        .t2 = ternary_case_t2(c),
        .spare = allocate(ternary_case_t2_bytes(c)),
    };
    check_inputs(&s);
    assert_digest(&s.memory, s.t2, s.t2_bytes, s.want->t2);
    for (size_t id = 0; id < NPK_TERNARY_TYPES; id++)
        if (s.want->sources[id])
            check_source(&s, &npk_ternary_types[id]);
    check_floats(&s);
    check_images(&s);
    free(s.t2);
    npk_os_free_aligned(s.spare);
}

int main(void)
{
    struct CMUnitTest tests[TERNARY_CASES];
    for (size_t i = 0; i < TERNARY_CASES; i++)
        tests[i] = (struct CMUnitTest){.name = ternary_cases[i].name,
                                       .test_func = matches_its_digests,
                                       .initial_state = (void *)&ternary_cases[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
