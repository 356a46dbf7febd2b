#include <math.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "base/random.h"
#include "codec/floats.h"
#include "codec/gguf_blocks.h"
#include "support/test.h"

enum { WEIGHTS = 33 * 256 };

/* Of what dequantize() in the gguf package, version 0.19.0, makes of draw_blocks(). */
static const struct {
    uint32_t id;
    uint64_t digest;
} decoded_by_gguf[] = {
    {NPK_BLOCK_F32, 0xA5193B9C6486E0F4},    {NPK_BLOCK_F16, 0xB18B409F3C190000},
    {NPK_BLOCK_BF16, 0x58BE0C24E0A10000},   {NPK_BLOCK_Q4_0, 0xDF64A49CACBCB000},
    {NPK_BLOCK_Q4_1, 0x1CD80F2C9CC21549},   {NPK_BLOCK_Q5_0, 0x05355A4CE60BC400},
    {NPK_BLOCK_Q5_1, 0xCF1E0A41FF1625A5},   {NPK_BLOCK_Q8_0, 0x44FC46A4FB546500},
    {NPK_BLOCK_Q2_K, 0x6997C600367716E3},   {NPK_BLOCK_Q3_K, 0x4FFDD7B1185CB140},
    {NPK_BLOCK_Q4_K, 0xD27F3F81D8392791},   {NPK_BLOCK_Q5_K, 0x280C67E202B20056},
    {NPK_BLOCK_Q6_K, 0x1DD1B28908D56D7E},   {NPK_BLOCK_IQ4_NL, 0x850E77D5BF6C5C00},
    {NPK_BLOCK_IQ4_XS, 0xA6174D28B44E8B9C}, {NPK_BLOCK_MXFP4, 0xD410C8056B200000},
};

/* Any bytes at all, at an odd address, but for MXFP4's reserved exponent. */
static const uint8_t *draw_blocks(const npk_block_type *type)
{
    static uint8_t memory[1 + 4 * WEIGHTS];
    uint8_t *bytes = memory + 1;
    for (size_t i = 0; i < (size_t)WEIGHTS / type->weights * type->bytes; i++) {
        bytes[i] = (uint8_t)npk_draw(type->id, 0, i);
        if (type->id == NPK_BLOCK_MXFP4 && i % type->bytes == 0 && bytes[i] == 255)
            bytes[i] = 254;
    }
    return bytes;
}

static uint64_t digest_of(const float *values)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < WEIGHTS; i++)
        digest = digest * 1000003 + npk_load_u32(isfinite(values[i]) ? &values[i] : &(float){1});
    return digest;
}

static void floats_have_the_bits_of_the_gguf_package(void **state)
{
    (void)state;
    static float values[WEIGHTS];
    for (size_t i = 0; i < NPK_COUNT(decoded_by_gguf); i++) {
        const npk_block_type *type = npk_block_type_find(decoded_by_gguf[i].id);
        require(type && type->decodable);
        npk_blocks_to_floats(npk_cpu_native(), type, draw_blocks(type), WEIGHTS, values);
        if (digest_of(values) != decoded_by_gguf[i].digest)
            fail_msg("%s decodes differently", type->name);
    }
}

static void groups_hold_the_same_weights(void **state)
{
    (void)state;
    static float values[WEIGHTS], memory[WEIGHTS];
    int tried = 0;
    for (size_t i = 0; i < NPK_COUNT(decoded_by_gguf); i++) {
        const npk_block_type *type = npk_block_type_find(decoded_by_gguf[i].id);
        if (type->codes == NPK_CODES_NONE)
            continue;
        npk_groups groups = npk_groups_over(memory, type->codes, 11, WEIGHTS / 11);
        npk_blocks_to_groups(npk_cpu_native(), type, draw_blocks(type), &groups);
        npk_groups_to_floats(npk_cpu_native(), &groups, values);
        if (digest_of(values) != decoded_by_gguf[i].digest)
            fail_msg("%s decodes differently through groups", type->name);
        tried++;
    }
    assert_int_equal(tried, 8);
}

static void the_table_sizes_what_it_cannot_decode(void **state)
{
    (void)state;
    size_t decodable = 0;
    for (uint32_t id = 0; id < 256; id++) {
        const npk_block_type *type = npk_block_type_find(id);
        assert_true(!type || type->id == id);
        decodable += type && type->decodable;
    }
    assert_int_equal(decodable, NPK_COUNT(decoded_by_gguf));

    const npk_block_type *lattice = npk_block_type_find(16);
    assert_string_equal(lattice->name, "IQ2_XXS");
    assert_true(lattice->weights == 256 && lattice->bytes == 66 && !lattice->decodable);
    assert_null(npk_block_type_find(4)); /* retired */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(floats_have_the_bits_of_the_gguf_package),
        cmocka_unit_test(groups_hold_the_same_weights),
        cmocka_unit_test(the_table_sizes_what_it_cannot_decode),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
