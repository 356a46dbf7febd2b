/* t2 bands, and the GGUF types' way into them. */
#include <math.h>

#include "base/checked.h"
#include "base/files.h"
#include "base/half.h"
#include "base/json.h"
#include "support/ternary_cases.h"

enum { ONE = 0x3C00, TWO = 0x4000 }; /* fp16 */

static void padding_is_code_0_under_scale_0_and_decodes_to_0(void **state)
{
    (void)state;
    const ternary_case *c = ternary_case_named("pad_both");
    uint8_t *band = ternary_case_t2(c);
    static float floats[NPK_T2_ROWS][512];
    npk_t2_to_floats(npk_cpu_native(), band, 0, NPK_T2_ROWS, 512, floats[0]);
    for (uint32_t row = 0; row < NPK_T2_ROWS; row++) {
        for (uint32_t col = row < c->rows ? c->cols : 0; col < 512; col++) {
            assert_int_equal(band[npk_t2_code_offset(row, col)], 0x55);
            assert_int_equal(npk_t2_scale(band, row, col / NPK_T2_GROUP), 0);
            assert_int_equal(npk_load_u32(&floats[row][col]), 0);
        }
    }
    assert_true(npk_t2_padding_is_clean(band, c->rows, c->cols));
    assert_false(npk_t2_padding_is_clean(band, c->rows - 1, c->cols));
    npk_t2_set_code(band, 0, 511, 1);
    assert_false(npk_t2_padding_is_clean(band, c->rows, c->cols));
    npk_t2_set_code(band, 0, 511, 0);
    npk_t2_set_scale(band, 31, 0, 0x8000);
    assert_false(npk_t2_padding_is_clean(band, c->rows, c->cols));
    free(band);
}

static void groups_and_moved_columns_keep_the_weights(void **state)
{
    (void)state;
    enum { FIRST = 3, ROWS = 20, COLS = 384 };
    uint8_t *band = ternary_case_t2(ternary_case_named("pad_both"));
    static float floats[ROWS * COLS], memory[ROWS * COLS];
    npk_groups groups = npk_groups_over(memory, NPK_CODES_U4, ROWS, COLS);
    npk_t2_set_code(band, FIRST, 9, 2); /* reserved, so 0 */
    for (npk_cpu cpu = NPK_CPU_SCALAR; cpu <= npk_cpu_native(); cpu++) {
        npk_t2_to_floats(cpu, band, FIRST, ROWS, COLS, floats);
        npk_t2_to_groups(cpu, band, FIRST, &groups);
        assert_true(floats[9] == 0);
        for (size_t i = 0; i < NPK_COUNT(floats); i++)
            require((float)groups.codes[i] * groups.scale[i / 32] + groups.zero[i / 32] ==
                    floats[i]);
    }
    uint8_t moved[NPK_T2_TILE_BYTES];
    npk_t2_fill_padding(moved, NPK_T2_COLS);
    npk_t2_copy_group(moved, 1, band, 2);
    for (uint32_t i = 0; i < NPK_T2_ROWS * NPK_T2_GROUP; i++) {
        uint32_t row = i / NPK_T2_GROUP, j = i % NPK_T2_GROUP;
        require(npk_t2_code(moved, row, j) == 0 && npk_t2_scale(moved, row, 0) == 0);
        require(npk_t2_code(moved, row, 128 + j) == npk_t2_code(band, row, 256 + j));
        require(npk_t2_scale(moved, row, 1) == npk_t2_scale(band, row, 2));
    }
    free(band);
}

/* One source row of 256 weights, which lands in row 7 of a tile. */
typedef struct {
    int8_t codes[NPK_T2_COLS];
    uint8_t blocks[80], tile[NPK_T2_TILE_BYTES];
    npk_ternary_rows rows;
} trial;

static void encode(trial *t, npk_ternary_id id, const uint16_t scales[4])
{
    const npk_ternary_type *type = &npk_ternary_types[id];
    for (size_t block = 0; block < NPK_T2_COLS / type->block_weights; block++)
        npk_ternary_encode_block(type, t->codes + block * type->block_weights, scales[block],
                                 t->blocks + block * type->block_bytes);
    t->rows = (npk_ternary_rows){type, t->blocks, 40, 1, NPK_T2_COLS, ONE, NULL};
    npk_t2_fill_padding(t->tile, NPK_T2_COLS);
}

static npk_status decode(trial *t, npk_error *err)
{
    return npk_ternary_decode(npk_cpu_native(), &t->rows, t->tile, 7, err);
}

static void a_code_of_2_is_refused_or_clamped_and_counted(void **state)
{
    (void)state;
    static const npk_ternary_id ids[] = {NPK_TERNARY_PQ2_0, NPK_TERNARY_Q2_0, NPK_TERNARY_Q2_0_G128,
                                         NPK_TERNARY_TQ2_0, NPK_TERNARY_I2_S};
    npk_error err;
    for (size_t i = 0; i < NPK_COUNT(ids); i++) {
        trial t = {.codes = {[130] = 2, [131] = -1, [255] = 2}};
        uint64_t clamped = 10;
        encode(&t, ids[i], (uint16_t[]){ONE, ONE, ONE, ONE});
        assert_fails(decode(&t, &err), NPK_ERR_INPUT, "row 40, group 1 holds");
        t.rows.clamped = &clamped;
        assert_ok(decode(&t, &err));
        assert_int_equal(clamped, 12);
        for (uint32_t k = 0; k < NPK_T2_COLS; k++)
            assert_int_equal(npk_t2_code(t.tile, 7, k), NPK_MIN(t.codes[k], 1));
        assert_int_equal(npk_t2_scale(t.tile, 7, 1), ONE);
    }
}

static void a_scale_that_is_not_finite_is_refused(void **state)
{
    (void)state;
    npk_error err;
    trial t = {0};
    encode(&t, NPK_TERNARY_PTQ1_0, (uint16_t[4]){ONE, 0xFC00});
    assert_fails(decode(&t, &err), NPK_ERR_INPUT, "row 40, group 1 has a scale that is infinite");
    encode(&t, NPK_TERNARY_TQ1_0, (uint16_t[4]){0x7E00});
    assert_fails(decode(&t, &err), NPK_ERR_INPUT, "row 40, group 0 has a scale that is NaN");
}

static void blocks_of_64_pair_up(void **state)
{
    (void)state;
    npk_error err;
    trial t = {.codes = {[0] = 1, [255] = -1}};
    encode(&t, NPK_TERNARY_Q2_0, (uint16_t[]){ONE, 0, 0, TWO});
    assert_ok(decode(&t, &err));
    assert_int_equal(npk_t2_scale(t.tile, 7, 0), ONE);
    assert_int_equal(npk_t2_scale(t.tile, 7, 1), TWO);
    t.codes[128] = 1;
    encode(&t, NPK_TERNARY_Q2_0, (uint16_t[]){ONE, 0, ONE, TWO});
    assert_fails(decode(&t, &err), NPK_ERR_INPUT, "row 40, group 1: its two Q2_0 blocks");
    t.rows.cols = 192;
    assert_fails(decode(&t, &err), NPK_ERR_INPUT, "a multiple of 128");
}

static void a_tensor_scale_is_rounded_only_if_asked(void **state)
{
    (void)state;
    npk_error err;
    uint16_t bits;
    assert_ok(npk_ternary_tensor_scale(2, false, &bits, &err));
    assert_int_equal(bits, TWO);
    assert_fails(npk_ternary_tensor_scale(1.0001f, false, &bits, &err), NPK_ERR_INPUT, "--round");
    assert_ok(npk_ternary_tensor_scale(1.0001f, true, &bits, &err));
    assert_int_equal(bits, ONE);
    assert_fails(npk_ternary_tensor_scale(1e6f, true, &bits, &err), NPK_ERR_INPUT, "range");
    assert_fails(npk_ternary_tensor_scale(1e-9f, true, &bits, &err), NPK_ERR_INPUT, "range");
    assert_fails(npk_ternary_tensor_scale(NAN, true, &bits, &err), NPK_ERR_INPUT, "range");
}

/* `codes` has one of "-0+2" for each weight. Checks both directions. */
static void check_block(const char *type_name, const char *hex, const char *codes, uint16_t scale)
{
    npk_error err;
    const npk_ternary_type *type = npk_ternary_types;
    while (!npk_equal(type->name, type_name))
        require(++type < npk_ternary_types + NPK_TERNARY_TYPES);
    trial t = {0};
    for (size_t k = 0; k < NPK_T2_COLS; k++)
        t.codes[k] = (int8_t)(strcspn("-0+2", (char[]){codes[k % type->block_weights], 0}) - 1);
    encode(&t, type->id, (uint16_t[]){scale, scale, scale, scale});
    for (size_t i = 0; i < type->block_bytes; i++)
        assert_int_equal(t.blocks[i], strtoul((char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16));

    uint64_t clamped = 0;
    t.rows.clamped = &clamped;
    t.rows.tensor_scale = type->trailer_bytes ? scale : 0;
    for (npk_cpu cpu = NPK_CPU_SCALAR; cpu <= npk_cpu_native(); cpu++) {
        npk_t2_fill_padding(t.tile, NPK_T2_COLS);
        assert_ok(npk_ternary_decode(cpu, &t.rows, t.tile, 7, &err));
        for (uint32_t k = 0; k < NPK_T2_COLS; k++) {
            assert_int_equal(npk_t2_code(t.tile, 7, k), NPK_MIN(t.codes[k], 1));
            assert_int_equal(npk_t2_scale(t.tile, 7, k / NPK_T2_GROUP), scale);
        }
    }
    assert_int_equal(clamped != 0, strchr(codes, '2') != NULL);
}

/* These two types have no digest among the cases. The bytes are ggml's and BitNet's. */
static void sign_bits_and_bitnet_lanes_match_their_writers(void **state)
{
    (void)state;
    check_block("Q1_0", "5521df4df0bffe2e6deae6fb35e6ddb47ef4",
                "+++++-+++-++--+-----++++++++++-+-+++++++-+++-+--+-++-++--+-+-+++"
                "-++--+++++-++++++-+-++---++--++++-+++-++--+-++-+-++++++---+-++++",
                0x2155);
    check_block("I2_S", "82946652a21469a6482462640519840a14012a214969a14040a48590426626a9",
                "++00+-0+0-00--+-----00+00+++00-+-0+0+0++-+++-0--0-++-++--+-0-+++"
                "-00--0+0+0-00+0+0-+-++---00--00++-+++-0+--+-00-+-0+0000---0-+++0",
                0x2155);
}

static void check_listed(const npk_json *block, const char *type, const char *hex_key)
{
    uint32_t bits = (uint32_t)strtoul(npk_json_get_string(block, "scale", ""), NULL, 16);
    check_block(type, npk_json_get_string(block, hex_key, ""),
                npk_json_get_string(block, "codes", ""),
                bits > 0xFFFF ? npk_f32_to_f16(npk_load_f32(&bits)) : (uint16_t)bits);
}

static npk_json *load_reference(const char *name)
{
    npk_error err;
    npk_json *tree;
    char *text;
    size_t size;
    assert_ok(npk_read_text(shared_path(name).text, 1 << 20, &text, &size, &err));
    assert_ok(npk_json_parse(text, size, name, &tree, &err));
    free(text);
    return tree;
}

static void reference_blocks_decode_as_listed(void **state)
{
    (void)state;
    npk_json *tree = load_reference("vectors/ternary.json"), *blocks = npk_json_get(tree, "blocks");
    assert_int_equal(npk_json_length(blocks), 15);
    for (size_t i = 0; i < npk_json_length(blocks); i++)
        check_listed(npk_json_at(blocks, i),
                     npk_json_get_string(npk_json_at(blocks, i), "type", ""), "hex");
    npk_json_free(tree);
}

static void released_bonsai_blocks_decode_as_listed(void **state)
{
    (void)state;
    npk_json *blocks = load_reference("vectors/real/bonsai-blocks.json");
    assert_int_equal(npk_json_length(blocks), 7);
    for (size_t i = 0; i < npk_json_length(blocks); i++) {
        check_listed(npk_json_at(blocks, i), "PTQ1_0", "PTQ1_0");
        check_listed(npk_json_at(blocks, i), "PQ2_0", "PQ2_0");
    }
    npk_json_free(blocks);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(padding_is_code_0_under_scale_0_and_decodes_to_0),
        cmocka_unit_test(groups_and_moved_columns_keep_the_weights),
        cmocka_unit_test(a_code_of_2_is_refused_or_clamped_and_counted),
        cmocka_unit_test(a_scale_that_is_not_finite_is_refused),
        cmocka_unit_test(blocks_of_64_pair_up),
        cmocka_unit_test(a_tensor_scale_is_rounded_only_if_asked),
        cmocka_unit_test(sign_bits_and_bitnet_lanes_match_their_writers),
        cmocka_unit_test(reference_blocks_decode_as_listed),
        cmocka_unit_test(released_bonsai_blocks_decode_as_listed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
