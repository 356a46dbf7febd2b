#include "format/had1.h"

#include "base/bytes.h"
#include "base/checked.h"
#include "base/files.h"
#include "base/random.h"
#include "support/sha256.h"

/* clang-format off */
static const uint8_t small[48] = {
    'H', 'A', 'D', '1', 2, 0, 0, 0,
    4, 0, 0, 0, 0, 0, 0, 0,
    2, 0, 0, 0, 4, 0, 0, 0,
    0, 0, 0x80, 0x3F, 0, 0, 0x80, 0xBF, 0, 0, 0x80, 0xBF, 0, 0, 0x80, 0x3F,
    0, 0, 0x80, 0xBF, 0, 0, 0x80, 0x3F,
};
/* clang-format on */

static void a_small_table_has_the_known_bytes(void **state)
{
    (void)state;
    static const float values[] = {1, -1, -1, 1, -1, 1};
    npk_error err;
    npk_arena arena = {0};
    const npk_had1 *table;
    uint8_t bytes[sizeof small];
    assert_ok(npk_had1_build(&arena, (uint32_t[]){4, 2}, 2, values, 6, &table, &err));
    assert_int_equal(npk_had1_size(table), sizeof small);
    npk_had1_serialise(table, bytes);
    assert_memory_equal(bytes, small, sizeof small);

    assert_ok(npk_had1_parse(&arena, small, sizeof small, &table, &err));
    assert_memory_equal(npk_had1_find(table, 2), values + 4, 2 * sizeof(float));
    assert_null(npk_had1_find(table, 3));
    assert_ok(npk_had1_build(&arena, (uint32_t[]){2}, 1, NULL, 0, &table, &err));
    assert_memory_equal(npk_had1_find(table, 2), ((float[]){1, 1}), 2 * sizeof(float));
    npk_arena_free(&arena);
}

static void a_table_of_the_27b_widths_has_the_known_digest(void **state)
{
    static const uint32_t widths[] = {5120, 6144, 17408};
    static float values[28672];
    for (size_t i = 0, at = 0; i < NPK_COUNT(widths); i++)
        for (size_t k = 0; k < widths[i]; k++)
            values[at++] = npk_draw(21 + i, 4, k) >> 63 ? -1 : 1;
    npk_error err;
    npk_arena arena = {0};
    npk_path path = scratch_path(state, NPK_HAD1_FILE);
    const npk_had1 *table;
    char *bytes;
    size_t size;
    assert_ok(npk_had1_build(&arena, widths, 3, values, NPK_COUNT(values), &table, &err));
    assert_ok(npk_had1_save(table, path.text, &err));
    assert_ok(npk_read_whole(path.text, 1 << 20, &bytes, &size, &err));
    assert_sha256(bytes, size, "beb7278ab0b2c980dea1cf2867e46806a30b60b88be3c72cc13a17b4b2ca02e9");
    assert_ok(npk_had1_load(&arena, path.text, &table, &err));
    assert_memory_equal(npk_had1_find(table, 6144), values + 5120, 6144 * sizeof(float));
    free(bytes);
    npk_arena_free(&arena);
}

static void damage_is_refused(void **state)
{
    (void)state;
    static const struct {
        size_t offset;
        uint32_t word;
        const char *words;
    } changes[] = {
        {0, 0, "not a sign table"},   {4, 0, "has 0 vectors"},
        {4, 17, "has 17 vectors"},    {4, 16, "has 48 bytes"},
        {8, 0, "is 0 wide"},          {8, 2, "two sign vectors"},
        {20, 5, "starts at value 5"}, {20, UINT32_MAX, "starts at value"},
        {44, 0x3F000000, "is 0.5"},   {24, 0x7FC00000, "sign 0 of the vector of width 4"},
    };
    npk_error err;
    npk_arena arena = {0};
    const npk_had1 *table;
    for (size_t i = 0; i < NPK_COUNT(changes); i++) {
        uint8_t bytes[sizeof small];
        memcpy(bytes, small, sizeof small);
        npk_store_u32(bytes + changes[i].offset, changes[i].word);
        assert_fails(npk_had1_parse(&arena, bytes, sizeof bytes, &table, &err), NPK_ERR_INPUT,
                     changes[i].words);
    }
    for (size_t size = 0; size < sizeof small; size++)
        assert_int_equal(npk_had1_parse(&arena, small, size, &table, &err), NPK_ERR_INPUT);
    assert_fails(npk_had1_build(&arena, (uint32_t[]){4}, 1, (float[]){1, 1}, 2, &table, &err),
                 NPK_ERR_INPUT, "add up to 4");
    npk_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_small_table_has_the_known_bytes),
        scratch_test(a_table_of_the_27b_widths_has_the_known_digest),
        cmocka_unit_test(damage_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
