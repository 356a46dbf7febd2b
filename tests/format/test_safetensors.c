#include "support/test.h"

#include "base/bytes.h"
#include "base/checked.h"
#include "base/files.h"
#include "format/safetensors.h"

/* Writes `json` with its length, and then `data` bytes of which the last `zeros` are zero. */
static npk_path write_file(void **state, const char *name, const char *json, size_t data,
                           size_t zeros)
{
    npk_error err;
    npk_path path = scratch_path(state, name);
    npk_text text = {0};
    npk_text_add(&text, &(uint64_t){strlen(json)}, 8);
    npk_text_printf(&text, "%s%*s", json, (int)data, "");
    memset(text.data + text.length - zeros, 0, zeros);
    assert_ok(npk_os_remove(path.text, &err));
    assert_ok(npk_write_whole(path.text, text.data, text.length, &err));
    npk_text_free(&text);
    return path;
}

#define ENTRY(name, dtype, shape, begin, end)                                                      \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" #begin        \
    "," #end "]}"

static void no_order_or_alignment_is_assumed(void **state)
{
    static const char json[] = "{" ENTRY(
        "b", "F32", "", 13,
        17) ",\"__metadata__\":{\"moe\":{\"n\":[4]}},"
            "\"a\":{\"data_offsets\":[1,4],\"more\":[{}],\"shape\":[9],\"dtype\":\"Q4NX\"}}";
    npk_error err;
    npk_arena arena = {0};
    npk_safetensors *set;
    assert_ok(npk_safetensors_open(&arena, write_file(state, "f", json, 17, 0).text, &set, &err));
    const npk_safetensors_entry *a = npk_safetensors_find(set, "a");
    require(a && set->entries.count == 2);
    assert_true(a->offset == 8 + strlen(json) + 1 && a->size == 3 && a->shape[0] == 9);
    assert_int_equal(npk_json_length(npk_json_get(npk_json_get(set->metadata, "moe"), "n")), 1);
    npk_arena_free(&arena);
}

static void damaged_headers_are_refused(void **state)
{
    static const char *const cases[][2] = {
        {"[]", "expected an object"},
        {"{} x", "expected the end"},
        {"{\"a\":{\"shape\":[],\"data_offsets\":[0,1]}}", "'a' has no dtype"},
        {"{\"a\":{\"dtype\":\"I8\",\"shape\":[],\"data_offsets\":[0]}}", "[begin, end]"},
        {"{" ENTRY("a", "I8", "1", 2, 1) "}", "[begin, end]"},
        {"{" ENTRY("a", "I8", "1", -1, 0) "}", "whole numbers from 0 up in data_offsets"},
        {"{" ENTRY("a", "I8", "1.5", 0, 1) "}", "whole numbers from 0 up in shape"},
        {"{" ENTRY("a", "F32", "3", 0, 8) "}", "has 8 bytes, but its shape in F32 takes 12"},
        {"{" ENTRY("a", "I8", "4294967296,4294967296", 0, 0) "}", "impossibly large"},
        {"{" ENTRY("a\\u0000b", "I8", "1", 0, 1) "}", "NUL"},
        {"{" ENTRY("a", "I8", "1", 0, 1) "," ENTRY("a", "I8", "1", 1, 2) "}", "listed twice"},
        {"{" ENTRY("b", "I8", "2", 3, 5) "," ENTRY("a", "I8", "4", 0, 4) "}", "inside tensor 'a'"},
        {"{" ENTRY("c", "I8", "1", 9, 10) "," ENTRY("b", "I8", "9", 0, 9) "}", "affected is 'b'"},
    };
    for (size_t i = 0; i < NPK_COUNT(cases); i++) {
        npk_error err;
        npk_arena arena = {0};
        npk_safetensors *set;
        npk_path path = write_file(state, "f", cases[i][0], 8, 0);
        assert_fails(npk_safetensors_open(&arena, path.text, &set, &err), NPK_ERR_INPUT,
                     cases[i][1]);
        npk_arena_free(&arena);
    }
}

static void only_zeros_that_padding_cannot_explain_are_refused(void **state)
{
    static const char json[] = "{" ENTRY("w", "F16", "64,512", 0,
                                         65536) "," ENTRY("bias", "F32", "2048", 65536, 73728) "}";
    static const struct {
        size_t in_matrix;
        npk_status status;
    } cases[] = {{0, NPK_OK},
                 {8 * 1024, NPK_OK},
                 {8 * 1024 + 2, NPK_OK},
                 {700, NPK_OK},
                 {8 * 1024 + 500, NPK_ERR_INPUT},
                 {60 * 1024, NPK_ERR_INPUT},
                 {64 * 1024, NPK_ERR_INPUT}};
    for (size_t i = 0; i < NPK_COUNT(cases); i++) {
        npk_error err;
        npk_arena arena = {0};
        npk_safetensors *set;
        npk_path path = write_file(state, "f", json, 73728, 8192 + cases[i].in_matrix);
        assert_ok(npk_safetensors_open(&arena, path.text, &set, &err));
        assert_int_equal(npk_safetensors_check_tail(set, &err), cases[i].status);
        npk_arena_free(&arena);
    }
}

static void the_index_decides_between_two_copies(void **state)
{
    static const char index[] = "{\"weight_map\":{\"b\":\"2\",\"a\":\"1\"}}";
    npk_error err;
    npk_arena arena = {0};
    npk_safetensors *set;
    npk_path dir = scratch_path(state, ".");
    assert_ok(npk_write_whole(scratch_path(state, "model.safetensors.index.json").text, index,
                              strlen(index), &err));
    write_file(state, "1", "{" ENTRY("a", "I8", "1", 0, 1) "}", 1, 0);
    assert_fails(npk_safetensors_open_folder(&arena, dir.text, &set, &err), NPK_ERR_INPUT,
                 "2: the index lists this shard, but it is missing");
    write_file(state, "2", "{" ENTRY("a", "I8", "2", 0, 2) "}", 2, 0);
    assert_fails(npk_safetensors_open_folder(&arena, dir.text, &set, &err), NPK_ERR_INPUT,
                 "lacks tensor 'b'");
    npk_arena_free(&arena);
    write_file(state, "2", "{" ENTRY("a", "I8", "2", 0, 2) "," ENTRY("b", "I8", "1", 2, 3) "}", 3,
               0);
    assert_ok(npk_safetensors_open_folder(&arena, dir.text, &set, &err));
    assert_int_equal(set->entries.count, 2);
    assert_int_equal(npk_safetensors_find(set, "a")->size, 1);
    npk_arena_free(&arena);
}

static void metadata_comes_last_and_padding_follows(void **state)
{
    (void)state;
    npk_safetensors_entry entry = {"a\"", "BF16", 2, {3, 1}, NULL, 64, .size = 6};
    npk_json *metadata = npk_json_object();
    npk_json_put_string(metadata, "format", "q4nx");
    npk_text text = {0};
    npk_safetensors_write_header(&text, &entry, 1, metadata, 16);
    assert_string_equal(text.data + 8, "{" ENTRY("a\\\"", "BF16", "3,1", 64,
                                                 70) ",\"__metadata__\":{\"format\":\"q4nx\"}}  ");
    assert_true(npk_load_u64(text.data) == 96 && text.length == 104);
    npk_text_free(&text);
    npk_json_free(metadata);
}

static void the_vendors_header_is_written_again(void **state)
{
    (void)state;
    npk_error err;
    npk_arena arena = {0};
    npk_safetensors *set;
    npk_path path = shared_path("vectors/q4nx/qwen35-q4_k_m/model.q4nx");
    assert_ok(npk_safetensors_open(&arena, path.text, &set, &err));
    size_t size = 8 + set->header_bytes;
    npk_safetensors_entry *entries = npk_arena_alloc(&arena, set->entries.count, sizeof *entries);
    char *theirs = npk_arena_alloc(&arena, size, 1);
    require(entries && theirs);
    for (size_t i = 0; i < set->entries.count; i++) {
        entries[i] = *(npk_safetensors_entry *)set->entries.items[i];
        entries[i].offset -= size;
    }
    npk_text ours = {0};
    npk_safetensors_write_header(&ours, entries, set->entries.count, NULL, 8);
    assert_ok(npk_file_read(set->files.items[0], 0, theirs, size, &err));
    assert_int_equal(ours.length, size);
    assert_memory_equal(ours.data, theirs, size);
    npk_text_free(&ours);
    npk_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(no_order_or_alignment_is_assumed),
        scratch_test(damaged_headers_are_refused),
        scratch_test(only_zeros_that_padding_cannot_explain_are_refused),
        scratch_test(the_index_decides_between_two_copies),
        cmocka_unit_test(metadata_comes_last_and_padding_follows),
        cmocka_unit_test(the_vendors_header_is_written_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
