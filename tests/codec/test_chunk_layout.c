/* Chunks made byte by byte from the published layouts, with nothing from the table of kinds. */
#include <math.h>

#include "base/checked.h"
#include "base/half.h"
#include "base/random.h"
#include "codec/chunks.h"
#include "support/chunk_cases.h"
#include "support/test.h"

enum { WIDEST = 8704, MOST_WEIGHTS = 32 * 256 };

typedef enum { UNSIGNED, SIGNED, BYTE, E2M1 } code_form;

typedef struct {
    const char *name;
    size_t width, rows, cols;
    code_form form;
    size_t codes_at, half_stride, col_stride; /* in bytes; a half is 16 rows */
    size_t zeros_at;                          /* of a bf16 plane, or 0 */
} layout;

static const layout layouts[] = {
    {"q4_1", 5120, 32, 256, UNSIGNED, 1024, 2048, 8, 512},
    {"q4_1/col", 5120, 32, 256, UNSIGNED, 1024, 8, 16, 512},
    {"q4_0s", 5120, 32, 256, SIGNED, 1024, 2048, 8, 0},
    {"q4_0s/col", 5120, 32, 256, SIGNED, 1024, 8, 16, 0},
    {"q8h", 5120, 32, 128, BYTE, 512, 2048, 16, 0},
    {"q4_1f", 6144, 32, 256, UNSIGNED, 2048, 2048, 8, 0},
    {"q4_k", 4736, 32, 256, UNSIGNED, 512, 8, 16, 0},
    {"q4_0", 4608, 32, 256, SIGNED, 512, 8, 16, 0},
    {"q8/split", 8704, 32, 256, BYTE, 512, 4096, 16, 0},
    {"q8/col", 8704, 32, 256, BYTE, 512, 16, 32, 0},
    {"q4_1h", 2560, 32, 128, UNSIGNED, 512, 1024, 8, 256},
    {"q4_0sh", 2560, 32, 128, SIGNED, 512, 1024, 8, 0},
    {"mxfp4", 2560, 32, 128, E2M1, 512, 1024, 8, 0},
    {"q4_0r16", 2304, 16, 256, SIGNED, 256, 0, 8, 0},
    {"q8r16", 4352, 16, 256, BYTE, 256, 0, 16, 0},
    {"q4_1r16", 1280, 16, 128, UNSIGNED, 256, 0, 8, 128},
};

static bool is(const layout *l, const char *name)
{
    return strcmp(l->name, name) == 0;
}

static float put_bf16(uint8_t *at, uint64_t half)
{
    npk_store_u16(at, (uint16_t)half);
    return npk_bf16_to_f32((uint16_t)half);
}

static void put_parameters(const layout *l, size_t r, size_t g, uint8_t *chunk, float *scale,
                           float *zero)
{
    size_t i = g * l->rows + r;
    uint64_t a = npk_draw(1, 1, i) % 256, b = npk_draw(1, 2, i) % 256;
    *zero = 0;
    if (is(l, "q4_1f")) {
        npk_store_f32(chunk + 4 * i, *scale = (float)a / 777);
        npk_store_f32(chunk + 1024 + 4 * i, *zero = (float)b / -99);
    } else if (is(l, "q4_k")) {
        chunk[i] = (uint8_t)(g == 3 ? 255 : a);
        chunk[256 + i] = (uint8_t)(g == 5 ? 255 : b);
        *scale = put_bf16(chunk + 4608 + 2 * r, 0x3800 + 3 * r) * (float)chunk[i];
        *zero = put_bf16(chunk + 4672 + 2 * r, 0xB900 + 5 * r) * (float)chunk[256 + i];
    } else if (is(l, "mxfp4")) {
        chunk[i] = (uint8_t)(a % 140);
        *scale = ldexpf(1, chunk[i] - 127);
    } else {
        *scale = put_bf16(chunk + 2 * i, 0x3B00 + a + (b % 2 << 15));
        if (l->zeros_at)
            *zero = put_bf16(chunk + l->zeros_at + 2 * i, 0xBD00 + b);
        if (is(l, "q8h"))
            memcpy(chunk + 256 + 2 * i, chunk + 2 * i, 2);
    }
}

static float put_code(const layout *l, size_t r, size_t c, uint8_t *chunk)
{
    static const float e2m1[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
    uint8_t *column = chunk + l->codes_at + r / 16 * l->half_stride + c * l->col_stride;
    uint8_t byte = (uint8_t)npk_draw(1, 0, r * l->cols + c), nibble = byte & 15;
    if (l->form == BYTE) {
        column[r % 16] = byte;
        return (int8_t)byte;
    }
    column[r % 16 / 2] |= (uint8_t)(nibble << (r % 2 * 4));
    if (l->form == E2M1)
        return nibble & 8 ? -e2m1[nibble & 7] : e2m1[nibble];
    return (float)(l->form == SIGNED && nibble >= 8 ? nibble - 16 : nibble);
}

static void make_chunk(const layout *l, uint8_t *chunk, float *weights)
{
    memset(chunk, 0, l->width);
    for (size_t r = 0; r < l->rows; r++) {
        for (size_t g = 0; g < l->cols / 32; g++) {
            float scale, zero;
            put_parameters(l, r, g, chunk, &scale, &zero);
            for (size_t c = 32 * g; c < 32 * g + 32; c++)
                weights[r * l->cols + c] = put_code(l, r, c, chunk) * scale + zero;
        }
    }
}

static void every_kind_is_read_and_written_as_laid_out(void **state)
{
    (void)state;
    static float want[MOST_WEIGHTS], got[MOST_WEIGHTS], memory[MOST_WEIGHTS];
    assert_int_equal(NPK_COUNT(layouts), NPK_CHUNK_KINDS);
    for (const layout *l = layouts; l < layouts + NPK_COUNT(layouts); l++) {
        const npk_chunk_kind *kind = npk_chunk_kinds;
        while (kind < npk_chunk_kinds + NPK_CHUNK_KINDS - 1 && strcmp(kind->name, l->name) != 0)
            kind++;
        assert_string_equal(kind->name, l->name);
        require(kind->width == l->width && kind->rows == l->rows && kind->cols == l->cols);
        assert_string_equal(kind->dtype, is(l, "mxfp4") ? "U8" : "I8");
        uint8_t chunk[WIDEST], again[WIDEST];
        make_chunk(l, chunk, want);

        npk_band band = {kind, 1, kind->width};
        npk_band_to_floats(npk_cpu_native(), &band, chunk, 0, kind->rows, kind->cols, got);
        for (size_t i = 0; i < l->rows * l->cols; i++)
            if (got[i] != want[i])
                fail_msg("%s: weight %zu is %g, not %g", l->name, i, got[i], want[i]);

        npk_groups groups = npk_groups_over(memory, kind->codes, kind->rows, kind->cols);
        npk_loss loss = {0};
        npk_band_to_groups(npk_cpu_native(), &band, chunk, 0, &groups);
        assert_true(npk_band_encode(npk_cpu_native(), &band, &groups, again, &loss));
        if (memcmp(again, chunk, l->width) != 0 || loss.error != 0)
            fail_msg("%s is not written back as it was", l->name);
    }
}

static void an_mxfp4_chunk_carries_its_bias(void **state)
{
    (void)state;
    uint8_t chunk[2560] = {0}, want[2560] = {[128] = 0x80, 0x3F, 0x00, 0xC0};
    float bias[NPK_BAND_ROWS] = {1, -2, 5};
    assert_true(npk_mxfp4_set_bias(chunk, bias, 2, &(npk_loss){0}));
    assert_memory_equal(chunk, want, sizeof want);
    npk_mxfp4_get_bias(chunk, bias);
    assert_true(bias[0] == 1 && bias[1] == -2 && bias[2] == 0);
    assert_false(npk_mxfp4_set_bias(chunk, &(float){3.4e38f}, 1, &(npk_loss){0}));
}

static void an_int8_table_has_a_scale_per_group(void **state)
{
    (void)state;
    float from[64] = {-254, 1, 3, 5.2f}, back[64];
    int8_t codes[64], want[64] = {-127, 0, 2, 3};
    uint8_t scales[1 + 8];
    npk_loss loss = {0};
    npk_int8_table_encode(npk_cpu_native(), from, 64, codes, scales + 1, &loss);
    assert_memory_equal(codes, want, sizeof want);
    assert_true(npk_load_f32(scales + 1) == 2 && npk_load_f32(scales + 5) == 1e-8f);
    assert_true(fabs(loss.error - 2.64) < 1e-5);
    npk_int8_table_decode(npk_cpu_native(), codes, scales + 1, 64, back);
    for (size_t i = 0; i < 64; i++)
        assert_true(back[i] == 2 * (float)want[i]);
}

static npk_survey survey_as_q4_1(const uint8_t *chunks, size_t count)
{
    npk_survey survey = {0};
    npk_survey_add(&survey, &npk_chunk_kinds[NPK_CHUNK_Q4_1], chunks, count);
    return survey;
}

static void kinds_of_one_width_give_themselves_away(void **state)
{
    (void)state;
    static const struct {
        npk_chunk_id id;
        npk_looks looks;
    } cases[] = {{NPK_CHUNK_Q8H, NPK_LOOKS_Q8H},
                 {NPK_CHUNK_Q4_0S, NPK_LOOKS_SIGNED},
                 {NPK_CHUNK_Q4_1, NPK_LOOKS_UNSIGNED}};
    static uint8_t chunks[3 * 5120]; /* the last stays blank, as padding is */
    npk_survey survey = survey_as_q4_1(chunks, 3);
    assert_int_equal(npk_survey_verdict(&survey), NPK_LOOKS_UNCLEAR);
    for (size_t i = 0; i < NPK_COUNT(cases); i++) {
        draw_chunks(i, &npk_chunk_kinds[cases[i].id], 2, chunks);
        survey = survey_as_q4_1(chunks, 3);
        assert_int_equal(npk_survey_verdict(&survey), cases[i].looks);
    }
    assert_true(survey.chunks == 3 && survey.blank == 1 && survey.nonfinite == 0);

    memcpy(chunks + 512, chunks, 512);
    survey = survey_as_q4_1(chunks, 1);
    assert_int_equal(npk_survey_verdict(&survey), NPK_LOOKS_CUT_Q8);
    memset(chunks + 512, 0, 512);
    survey = survey_as_q4_1(chunks, 1);
    assert_int_equal(npk_survey_verdict(&survey), NPK_LOOKS_UNCLEAR);
    npk_store_u16(chunks + 1022, 0x7FC0);
    assert_int_equal(survey_as_q4_1(chunks, 3).nonfinite, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_is_read_and_written_as_laid_out),
        cmocka_unit_test(an_mxfp4_chunk_carries_its_bias),
        cmocka_unit_test(an_int8_table_has_a_scale_per_group),
        cmocka_unit_test(kinds_of_one_width_give_themselves_away),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
