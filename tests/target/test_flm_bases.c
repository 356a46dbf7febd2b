#include "support/test.h"

#include "base/files.h"
#include "target/flm_bases.h"
#include "target/target.h"

static const npk_dims qwen3_4b = {.hidden = 2560,
                                  .ffn = 9728,
                                  .layers = 36,
                                  .heads = 32,
                                  .kv_heads = 8,
                                  .head_dim = 128,
                                  .vocab = 151936};

static void a_match_brings_the_kernel_keys(void **state)
{
    (void)state;
    npk_flm_match match = npk_flm_find_base("qwen3", &qwen3_4b);
    require(match.matches);
    assert_string_equal(match.base->tag, "qwen3:4b");
    npk_json *config = npk_json_object();
    npk_json_put_int(config, "addr_qk", 1);
    npk_flm_put_keys(config, &match, "q4_1");
    assert_int_equal(npk_json_get_int(config, "addr_qk", 0), 1);
    assert_int_equal(npk_json_get_int(config, "addr_l_end_mha", 0), 25600);
    assert_string_equal(npk_json_get_string(config, "flm_version", ""), "0.9.22");
    npk_json_free(config);
}

static void the_nearest_base_names_the_differences(void **state)
{
    (void)state;
    npk_dims dims = qwen3_4b;
    dims.vocab = 151669;
    dims.layers = 30;
    npk_flm_match match = npk_flm_find_base("qwen3", &dims);
    npk_json *verdict = npk_flm_match_json(&match);
    assert_string_equal(npk_json_get_string(verdict, "summary", ""),
                        "No base model has this shape. The nearest is qwen3:4b: num_hidden_layers "
                        "is 30, not 36; vocab_size is 151669, not 151936.");
    npk_flm_put_keys(verdict, &match, "q4_1");
    assert_null(npk_json_get(verdict, "addr_qk"));
    npk_json_free(verdict);

    assert_false(npk_flm_find_base("llama", &qwen3_4b).matches);
    assert_null(npk_flm_find_base("qwen3moe", &qwen3_4b).base);
}

static void a_width_matches_before_its_padding(void **state)
{
    (void)state;
    npk_dims dims = {.hidden = 2048,
                     .ffn = 11008,
                     .layers = 36,
                     .heads = 16,
                     .kv_heads = 2,
                     .head_dim = 128,
                     .vocab = 151936};
    assert_true(npk_flm_find_base("qwen2", &dims).matches);
    dims.ffn = 10752;
    assert_false(npk_flm_find_base("qwen2", &dims).matches);
}

static void every_published_geometry_is_known(void **state)
{
    (void)state;
    npk_error err;
    npk_path path = shared_path("vectors/real/flm-sizes.json");
    char *text;
    size_t size;
    npk_json *rows;
    assert_ok(npk_read_text(path.text, 1 << 20, &text, &size, &err));
    assert_ok(npk_json_parse(text, size, path.text, &rows, &err));
    assert_int_equal(npk_json_length(rows), 25);
    for (size_t i = 0; i < npk_json_length(rows); i++) {
        const npk_json *row = npk_json_at(rows, i);
#define FIELD(name) .name = (uint32_t)npk_json_get_int(row, #name, 0)
        npk_dims dims = {FIELD(hidden),   FIELD(ffn),      FIELD(layers), FIELD(heads),
                         FIELD(kv_heads), FIELD(head_dim), FIELD(vocab)};
        const char *family = npk_json_get_string(row, "family", "");
        if (npk_starts_with(npk_json_get_string(row, "tag", ""), "hy-mt2"))
            continue; /* listed as qwen3, but its arithmetic is another */
        npk_flm_match match = npk_flm_find_base(family, &dims);
        require(match.base);
        assert_string_equal(match.base->tag, npk_json_get_string(row, "tag", ""));
        for (size_t d = 0; d < match.difference_count; d++) /* only what the rows do not state */
            assert_int_equal(match.differences[d].found, 0);
        assert_non_null(
            npk_encoding_find(npk_family_by_name(family), &npk_flm, match.base->encoding));
    }
    npk_json_free(rows);
    free(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_match_brings_the_kernel_keys),
        cmocka_unit_test(the_nearest_base_names_the_differences),
        cmocka_unit_test(a_width_matches_before_its_padding),
        cmocka_unit_test(every_published_geometry_is_known),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
