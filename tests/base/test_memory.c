/* Arenas and what lives in them, and checked sizes. */
#include "support/test.h"

#include "base/checked.h"
#include "base/collections.h"

static void sizes_that_wrap_are_caught(void **state)
{
    (void)state;
    uint64_t result;
    npk_arena arena = {0};
    npk_buffer buffer = {0};
    assert_false(npk_add(UINT64_MAX, 1, &result));
    assert_false(npk_mul(1ull << 32, 1ull << 32, &result));
    assert_true(npk_fits(8, 2, 10));
    assert_false(npk_fits(8, UINT64_MAX - 7, 10));
    assert_true(NPK_DIV_UP(UINT64_MAX, 2) == 1ull << 63);
    assert_null(npk_arena_alloc(&arena, SIZE_MAX / 2, 4));
    assert_null(npk_buffer_reserve(&buffer, SIZE_MAX - 8));
}

static void record_release(void *turn)
{
    static int turns;
    *(int *)turn = ++turns;
}

static void an_arena_releases_in_reverse(void **state)
{
    (void)state;
    npk_error err;
    npk_arena arena = {0};
    int first = 0, second = 0;
    assert_ok(npk_arena_own(&arena, record_release, &first, &err));
    assert_ok(npk_arena_own(&arena, record_release, &second, &err));
    for (size_t size = 1; size < 1 << 20; size *= 3) {
        uint8_t *bytes = npk_arena_alloc(&arena, size, 1);
        require(bytes && (uintptr_t)bytes % 16 == 0 && !bytes[0] && !bytes[size - 1]);
        memset(bytes, 0xFF, size);
    }
    npk_arena_free(&arena);
    assert_int_equal(second, 1);
    assert_int_equal(first, 2);
}

static void an_index_finds_every_name(void **state)
{
    (void)state;
    npk_error err;
    npk_arena arena = {0};
    npk_list names = {0};
    npk_index index = {0};
    assert_null(npk_index_get(&index, "blk.0"));
    for (size_t i = 0; i < 5000; i++) {
        assert_ok(npk_list_push(&names, &arena, npk_arena_printf(&arena, "blk.%zu", i), &err));
        assert_ok(npk_index_put(&index, &arena, names.items[i], names.items[i], &err));
    }
    for (size_t i = 0; i < names.count; i++)
        assert_ptr_equal(npk_index_get(&index, names.items[i]), names.items[i]);
    assert_null(npk_index_get(&index, "blk.5000"));
    assert_ok(npk_index_put(&index, &arena, "blk.7", &names, &err));
    assert_ptr_equal(npk_index_get(&index, "blk.7"), &names);
    assert_int_equal(index.count, 5000);
    npk_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_that_wrap_are_caught),
        cmocka_unit_test(an_arena_releases_in_reverse),
        cmocka_unit_test(an_index_finds_every_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
