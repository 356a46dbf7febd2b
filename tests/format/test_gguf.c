#include "support/test.h"

#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "format/gguf.h"

#define ADD(text, type, value) npk_text_add(text, &(type){value}, sizeof(type))

static void add_string(npk_text *text, const char *string)
{
    ADD(text, uint64_t, strlen(string));
    npk_text_add(text, string, strlen(string));
}

static void add_key(npk_text *text, const char *key, npk_gguf_kind kind)
{
    add_string(text, key);
    ADD(text, uint32_t, kind);
}

static void add_array(npk_text *text, npk_gguf_kind kind, uint64_t count)
{
    ADD(text, uint32_t, kind);
    ADD(text, uint64_t, count);
}

static void add_keys(npk_text *text)
{
    add_key(text, "i8", NPK_GGUF_I8);
    ADD(text, int8_t, -3);
    add_key(text, "u16", NPK_GGUF_U16);
    ADD(text, uint16_t, 65535);
    add_key(text, "huge", NPK_GGUF_U64);
    ADD(text, uint64_t, UINT64_MAX);
    add_key(text, "f64", NPK_GGUF_F64);
    ADD(text, double, 0.25);
    add_key(text, "nested", NPK_GGUF_ARRAY);
    add_array(text, NPK_GGUF_ARRAY, 1);
    add_array(text, NPK_GGUF_BOOL, 1);
    ADD(text, uint8_t, 1);
    add_key(text, "numbers", NPK_GGUF_ARRAY);
    add_array(text, NPK_GGUF_I32, 2);
    ADD(text, int32_t, 7);
    ADD(text, int32_t, -70000);
    add_key(text, "words", NPK_GGUF_ARRAY);
    add_array(text, NPK_GGUF_STRING, 2);
    add_string(text, "");
    add_string(text, "two");
}

/* Seven keys, and one Q8_0 tensor of two rows. Returns the file's length. */
static size_t write_sample(const char *path)
{
    npk_error err;
    npk_text text = {0};
    npk_text_add(&text, "GGUF", 4);
    ADD(&text, uint32_t, 3);
    ADD(&text, uint64_t, 1);
    ADD(&text, uint64_t, 7);
    add_keys(&text);
    add_string(&text, "w");
    ADD(&text, uint32_t, 2);
    ADD(&text, uint64_t, 32);
    ADD(&text, uint64_t, 2);
    ADD(&text, uint32_t, NPK_BLOCK_Q8_0);
    ADD(&text, uint64_t, 0);
    npk_text_printf(&text, "%*s", (int)(-text.length % 32) + 68, "");
    size_t length = text.length;
    assert_ok(npk_write_whole(path, text.data, length, &err));
    npk_text_free(&text);
    return length;
}

static void values_are_read_at_any_width(void **state)
{
    npk_error err;
    npk_arena arena = {0};
    npk_gguf *gguf;
    npk_path path = scratch_path(state, "sample");
    size_t length = write_sample(path.text);
    assert_ok(npk_gguf_open(&arena, path.text, 0, &gguf, &err));

    assert_true(npk_gguf_get_int(gguf, "i8", 0) == -3);
    assert_true(npk_gguf_get_real(gguf, "u16", 0) == 65535);
    assert_true(npk_gguf_get_real(gguf, "f64", 0) == 0.25);
    const char *const not_integers[] = {"huge", "f64", "numbers", "nested", "i", "i8."};
    for (size_t i = 0; i < sizeof not_integers / sizeof *not_integers; i++)
        assert_int_equal(npk_gguf_get_int(gguf, not_integers[i], 99), 99);
    int64_t number = 0;
    assert_true(npk_gguf_int_at(npk_gguf_find(gguf, "numbers"), 1, &number) && number == -70000);
    assert_false(npk_gguf_int_at(npk_gguf_find(gguf, "numbers"), 2, &number));
    assert_string_equal(npk_gguf_string_at(npk_gguf_find(gguf, "words"), 1)->text, "two");
    assert_null(npk_gguf_get_string(gguf, "words", NULL));

    const npk_gguf_tensor *tensor = npk_gguf_find_tensor(gguf, "w");
    require(tensor);
    assert_string_equal(tensor->type_name, "Q8_0");
    assert_true(tensor->size == 68 && tensor->offset == length - 68 && tensor->dims[2] == 1);
    npk_arena_free(&arena);
}

static void every_shorter_file_is_truncated(void **state)
{
    npk_error err;
    npk_path path = scratch_path(state, "sample");
    for (size_t length = write_sample(path.text); length-- > 4;) {
        npk_arena arena = {0};
        npk_gguf *gguf;
        require(truncate(path.text, (int)length) == 0);
        assert_fails(npk_gguf_open(&arena, path.text, 0, &gguf, &err), NPK_ERR_INPUT, "truncated");
        npk_arena_free(&arena);
    }
}

static void part_numbers_are_found_in_the_name_alone(void **state)
{
    (void)state;
    assert_string_equal(npk_gguf_part_number("a/m-7b-00002-of-00003.GGUF"), "00002-of-00003.GGUF");
    assert_null(npk_gguf_part_number("m-00002-of-00003/model.gguf"));
    assert_null(npk_gguf_part_number("m-0002-of-00003.gguf"));
    assert_null(npk_gguf_part_number("m-00002-of-"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(values_are_read_at_any_width),
        scratch_test(every_shorter_file_is_truncated),
        cmocka_unit_test(part_numbers_are_found_in_the_name_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
