/* The rules for scales, the places of weights, and what images refuse. */
#include <math.h>

#include "base/checked.h"
#include "base/half.h"
#include "codec/image.h"
#include "codec/t2_ops.h"
#include "support/ternary_cases.h"

enum { UNFIT = 99, COLS = 768, BAND_BYTES = COLS / NPK_T2_COLS * NPK_T2_TILE_BYTES };

/* One band and its image. */
typedef struct {
    uint8_t t2[BAND_BYTES], back[BAND_BYTES];
    uint8_t tiles[COLS / NPK_T2_COLS * NPK_PB16I_TILE_BYTES], e_ref[2 * NPK_T2_ROWS];
    npk_image_band image;
    bool mode_1;
} strip;

static void strip_init(strip *s, npk_layout_id id, uint32_t cols)
{
    const npk_layout *layout = &npk_layouts[id];
    npk_t2_fill_padding(s->t2, COLS);
    s->image = (npk_image_band){layout, s->tiles, layout->tile_bytes, s->e_ref, cols, 64};
    s->mode_1 = false;
}

static npk_status encode(strip *s, npk_cpu cpu, npk_error *err)
{
    return npk_image_encode_band(cpu, s->t2, &s->image, &s->mode_1, err);
}

static npk_status decode(strip *s, npk_cpu cpu, npk_error *err)
{
    return npk_image_decode_band(cpu, &s->image, s->back, &s->mode_1, err);
}

static npk_position locate(const strip *s, uint32_t row, uint32_t col)
{
    npk_position at = npk_image_locate(s->image.layout, NPK_IMAGE_ROWS, 256, row, col % 256);
    at.code_offset += col / 256 * s->image.stride;
    at.scale_offset += col / 256 * s->image.stride;
    return at;
}

static const struct {
    uint32_t count;
    uint16_t scales[6];
    int e_ref, multipliers[6];
    bool mode_1;
} scale_rows[] = {
    {2, {0x2000, 0x27FF}, -17, {1024, 4094}, false},
    {2, {0x2155, 0xA6AA}, -17, {1365, -3412}, false},
    {2, {0x2000, 0x33FF}, -17, {1024, 32752}, false},
    {2, {0x0001, 0x17FF}, -24, {1, 32752}, false},
    {2, {0x0000, 0x8000}, -24, {0, 0}, false},
    {2, {0x0000, 0x1400}, -24, {0, 16384}, false},
    {2, {0x0000, 0x2155}, -17, {0, 1365}, false},
    {2, {0x2400, 0x0000}, -6, {1, 0}, false},
    {2, {0x2002, 0x3401}, -16, {513, 16400}, false},
    {2, {0x2001, 0xB400}, UNFIT, {0}, false},
    {2, {0x2001, 0x3401}, UNFIT, {0}, false},
    {2, {0x7BFF, 0x6C00}, 2, {16376, 1024}, false},
    {6,
     {0x17FF, 0x17FF, 0x17FF, 0x97FF, 0x0448, 0x0000},
     -24,
     {32752, 32752, 32752, -32752, 1096, 0},
     false},
    {6,
     {0x17FF, 0x17FF, 0x17FF, 0x97FF, 0x0448, 0x0001},
     -24,
     {32752, 32752, 32752, -32752, 1096, 1},
     true},
};

static void scales_follow_rules_a_and_b(void **state)
{
    (void)state;
    npk_error err;
    strip s;
    for (size_t i = 0; i < NPK_COUNT(scale_rows) * (npk_cpu_native() + 1); i++) {
        size_t which = i % NPK_COUNT(scale_rows);
        npk_cpu cpu = (npk_cpu)(i / NPK_COUNT(scale_rows));
        uint32_t row = (uint32_t)(5 * i % NPK_T2_ROWS), count = scale_rows[which].count;
        strip_init(&s, NPK_T2S2, count * NPK_T2_GROUP);
        for (uint32_t group = 0; group < count; group++)
            npk_t2_set_scale(s.t2, row, group, scale_rows[which].scales[group]);
        if (scale_rows[which].e_ref == UNFIT) {
            int16_t e_ref[NPK_T2_ROWS];
            assert_int_equal(npk_image_exponents(s.t2, s.image.cols, e_ref), 1u << row);
            assert_fails(encode(&s, cpu, &err), NPK_ERR_INPUT, "too wide a range");
            continue;
        }
        assert_ok(encode(&s, cpu, &err));
        assert_int_equal(npk_load_i16(s.e_ref + 2 * (size_t)row), scale_rows[which].e_ref);
        assert_int_equal(s.mode_1, scale_rows[which].mode_1);
        for (uint32_t group = 0; group < count; group++)
            assert_int_equal(npk_load_i16(s.tiles + locate(&s, row, group * 128).scale_offset),
                             scale_rows[which].multipliers[group]);
    }
}

static void every_finite_scale_comes_back(void **state)
{
    (void)state;
    npk_error err;
    strip s;
    for (npk_cpu cpu = NPK_CPU_SCALAR; cpu <= npk_cpu_native(); cpu++) {
        for (uint32_t first = 0; first < 0x10000; first += NPK_T2_ROWS) {
            strip_init(&s, NPK_T2S2, NPK_T2_COLS);
            for (uint32_t row = 0; row < NPK_T2_ROWS; row++)
                npk_t2_set_scale(s.t2, row, 1, (uint16_t)(first + row));
            if ((first & 0x7C00) == 0x7C00) {
                assert_fails(encode(&s, cpu, &err), NPK_ERR_INPUT, "row 64, group 1 has a scale");
                continue;
            }
            assert_ok(encode(&s, cpu, &err));
            assert_ok(decode(&s, cpu, &err));
            if (first == 0x8000)
                npk_t2_set_scale(s.t2, 0, 1, 0); /* -0 returns as +0 */
            assert_memory_equal(s.back, s.t2, NPK_T2_TILE_BYTES);
        }
    }
}

static int code_at(const uint8_t *bytes, npk_position at)
{
    int field = bytes[at.code_offset] >> at.shift & ((1 << at.bits) - 1);
    return at.bits == 2 ? field - 1 : (field ^ 8) - 8;
}

static void three_orders_differ_and_hold_the_same_weights(void **state)
{
    (void)state;
    npk_error err;
    const ternary_case *c = ternary_case_named("negative");
    size_t size = ternary_case_t2_bytes(c);
    uint8_t *t2 = ternary_case_t2(c), *images[NPK_LAYOUTS];
    uint8_t *ref = malloc(npk_image_ref_bytes(c->rows));
    for (size_t id = 0; id < NPK_LAYOUTS; id++) {
        images[id] = malloc(npk_image_bytes(&npk_layouts[id], c->rows, c->cols));
        require(images[id] && ref);
        assert_ok(npk_image_encode(npk_cpu_native(), &npk_layouts[id], t2, c->rows, c->cols,
                                   images[id], ref, &err));
    }
    assert_true(memcmp(t2, images[NPK_T2S1], size) != 0 && memcmp(t2, images[NPK_T2S2], size) != 0);
    assert_true(memcmp(images[NPK_T2S1], images[NPK_T2S2], size) != 0);

    for (uint32_t weight = 0; weight < c->rows * c->cols; weight += 7) {
        uint32_t n = weight / c->cols, k = weight % c->cols;
        npk_position at = npk_image_locate(NULL, c->rows, c->cols, n, k);
        float scale = npk_f16_to_f32(npk_load_u16(t2 + at.scale_offset));
        int code = code_at(t2, at), e_ref = npk_load_i16(ref + 2 * (size_t)n);
        for (size_t id = 0; id < NPK_LAYOUTS; id++) {
            at = npk_image_locate(&npk_layouts[id], c->rows, c->cols, n, k);
            require(code_at(images[id], at) == code);
            require(ldexpf(npk_load_i16(images[id] + at.scale_offset), e_ref) == scale);
        }
    }

    uint8_t int4[NPK_PB16I_CODE_BYTES];
    for (npk_cpu cpu = NPK_CPU_SCALAR; cpu <= npk_cpu_native(); cpu++) {
        for (size_t id = NPK_T2S1; id <= NPK_T2S2; id++) {
            npk_image_ops_for(cpu)->t2s_to_int4[id](images[id] + 5 * NPK_T2_TILE_BYTES, int4);
            assert_memory_equal(int4, images[NPK_PB16I] + 5 * NPK_PB16I_TILE_BYTES, sizeof int4);
        }
    }
    for (size_t id = 0; id < NPK_LAYOUTS; id++)
        free(images[id]);
    free(ref);
    free(t2);
}

static void a_reserved_code_is_refused_both_ways(void **state)
{
    (void)state;
    npk_error err;
    strip s;
    for (unsigned i = 0; i < 2 * (npk_cpu_native() + 1u); i++) {
        npk_cpu cpu = (npk_cpu)(i / 2);
        strip_init(&s, (npk_layout_id)(i % 2), COLS);
        assert_ok(encode(&s, cpu, &err));
        npk_position at = locate(&s, 21, 555);
        s.tiles[at.code_offset] |= (uint8_t)(NPK_T2_RESERVED << at.shift);
        assert_fails(decode(&s, cpu, &err), NPK_ERR_INPUT, "row 85, column 555 holds the reserved");
        npk_t2_set_code(s.t2, 31, 767, 2);
        assert_int_equal(npk_t2_count_reserved(cpu, s.t2, 3), 1);
        assert_fails(encode(&s, cpu, &err), NPK_ERR_INPUT, "row 95, column 767 holds the reserved");
    }
}

static void pb16i_that_is_not_ternary_is_refused(void **state)
{
    (void)state;
    npk_error err;
    strip s;
    for (npk_cpu cpu = NPK_CPU_SCALAR; cpu <= npk_cpu_native(); cpu++) {
        strip_init(&s, NPK_PB16I, COLS);
        npk_position at = locate(&s, 3, 300);
        for (int code = -8; code <= 7; code++) {
            assert_ok(encode(&s, cpu, &err));
            s.tiles[at.code_offset] |= (uint8_t)((code & 15) << at.shift);
            if (abs(code) <= 1)
                assert_ok(decode(&s, cpu, &err));
            else
                assert_fails(decode(&s, cpu, &err), NPK_ERR_INPUT, "row 67, column 300 holds");
        }
        assert_ok(encode(&s, cpu, &err));
        npk_store_i16(s.tiles + locate(&s, 3, 511).scale_offset, 9);
        assert_fails(decode(&s, cpu, &err), NPK_ERR_INPUT, "group 3 has the multipliers 0 and 9");
    }
}

static void a_scale_that_is_no_fp16_is_refused(void **state)
{
    (void)state;
    static const int16_t pairs[][2] = {{2049, -20}, {1, -25}, {1, 16}, {1, 32767}, {3, -32768}};
    npk_error err;
    strip s;
    for (size_t i = 0; i < NPK_COUNT(pairs) * (npk_cpu_native() + 1); i++) {
        npk_cpu cpu = (npk_cpu)(i / NPK_COUNT(pairs));
        strip_init(&s, NPK_T2S1, COLS);
        assert_ok(encode(&s, cpu, &err));
        npk_store_i16(s.e_ref + 34, pairs[i % NPK_COUNT(pairs)][1]);
        assert_ok(decode(&s, cpu, &err)); /* zero is exact under any exponent */
        npk_store_i16(s.tiles + locate(&s, 17, 640).scale_offset, pairs[i % NPK_COUNT(pairs)][0]);
        assert_fails(decode(&s, cpu, &err), NPK_ERR_INPUT, "row 81, group 5 has the scale");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scales_follow_rules_a_and_b),
        cmocka_unit_test(every_finite_scale_comes_back),
        cmocka_unit_test(three_orders_differ_and_hold_the_same_weights),
        cmocka_unit_test(a_reserved_code_is_refused_both_ways),
        cmocka_unit_test(pb16i_that_is_not_ternary_is_refused),
        cmocka_unit_test(a_scale_that_is_no_fp16_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
