#include "support/test.h"

#include "base/checked.h"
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

static npk_flm_match find_base(const char *family, const npk_dims *dims)
{
    return npk_flm_find_base(&(npk_model){.family = npk_family_by_name(family), .dims = *dims});
}

static void assert_summary(const npk_flm_match *match, const char *expected)
{
    npk_json *verdict = npk_flm_match_json(match);
    assert_string_equal(npk_json_get_string(verdict, "summary", ""), expected);
    npk_json_free(verdict);
}

static void a_match_brings_the_kernel_keys(void **state)
{
    (void)state;
    npk_flm_match match = find_base("qwen3", &qwen3_4b);
    require(match.matches);
    assert_summary(&match, "The shape matches qwen3:4b.");
    npk_json *config = npk_json_object();
    npk_json_put_int(config, "addr_qk", 1);
    npk_flm_put_keys(config, &match, "q4_1");
    assert_int_equal(npk_json_get_int(config, "addr_qk", 0), 1);
    assert_int_equal(npk_json_get_int(config, "addr_l_end_mha", 0), 25600);
    assert_string_equal(npk_json_get_string(config, "flm_version", ""), "0.9.22");
    npk_json_free(config);
}

static void the_nearest_base_names_what_is_in_the_way(void **state)
{
    (void)state;
    npk_dims dims = qwen3_4b;
    dims.vocab = 160000;
    dims.layers = 30;
    dims.kv_heads = 4;
    npk_flm_match match = find_base("qwen3", &dims);
    assert_summary(&match,
                   "No base model has this shape. The nearest is qwen3:4b: num_key_value_heads is "
                   "4, not 8; vocab_size is 160000, and the kernels take at most 153600.");
    npk_json *config = npk_json_object();
    npk_flm_put_keys(config, &match, "q4_1");
    assert_null(npk_json_get(config, "addr_qk"));
    npk_json_free(config);

    assert_false(find_base("llama", &qwen3_4b).matches);
    assert_null(find_base("qwen3moe", &qwen3_4b).base);
}

static void a_smaller_model_is_fitted(void **state)
{
    (void)state;
    npk_dims dims = qwen3_4b;
    dims.vocab = 32000;
    dims.layers = 30;
    dims.ffn = 8192;
    npk_flm_match match = find_base("qwen3", &dims);
    assert_summary(&match, "The shape matches qwen3:4b: intermediate_size is 8192, and is padded "
                           "with zeros to 9728; num_hidden_layers is 30, and the engine takes any "
                           "depth; vocab_size is 32000, and is filled up to 151936.");
    dims.ffn = 9728 + 256;
    assert_false(find_base("qwen3", &dims).matches);
}

static const npk_flm_base *base_of(const char *family, npk_dims dims, const char *tag)
{
    const npk_flm_base *base = find_base(family, &dims).base;
    require(base);
    assert_string_equal(base->tag, tag);
    return base;
}

/* As the published models of a family have them. */
static void set_layer_kinds(npk_dims *dims, const char *family, npk_layer_kind *kinds)
{
    dims->layer_kinds = kinds;
    const uint32_t lfm2_attending = 1 << 2 | 1 << 5 | 1 << 8 | 1 << 10 | 1 << 12 | 1 << 14;
    for (uint32_t i = 0; i < dims->layers; i++) {
        kinds[i] = NPK_LAYER_ATTENTION;
        if (npk_equal(family, "lfm2") && !(lfm2_attending >> i & 1))
            kinds[i] = NPK_LAYER_CONVOLUTION;
        if (npk_equal(family, "qwen35") && i % 4 != 3)
            kinds[i] = NPK_LAYER_DELTA_NET;
    }
}

static void each_window_holds_to_its_edges(void **state)
{
    (void)state;
    static const struct {
        const char *tag, *family;
        uint32_t hidden, ffn, layers, heads, kv_heads, head_dim, value_heads;
        uint32_t least, published, most;
    } rows[] = {
        {"llama3.2:1b", "llama", 2048, 8192, 16, 32, 8, 64, 0, 126977, 128256, 129024},
        {"qwen3:0.6b", "qwen3", 1024, 3072, 28, 16, 8, 128, 0, 151553, 151936, 152576},
        {"qwen2.5-it:3b", "qwen2", 2048, 11008, 36, 16, 2, 128, 0, 151553, 151936, 153600},
        {"nanbeige4.1:3b", "nanbeige", 2560, 10496, 32, 20, 4, 128, 0, 163841, 166144, 166400},
        {"phi4-mini-it:4b", "phi4", 3072, 8192, 32, 24, 8, 128, 0, 199681, 200064, 202752},
        {"qwen3.5:4b", "qwen35", 2560, 9216, 32, 16, 4, 256, 32, 247809, 248320, 248832},
        {"lfm2:1.2b", "lfm2", 2048, 8192, 16, 32, 8, 64, 0, 65536, 65536, 65536},
        {"hy-mt2-flash:1.8b", "hunyuan", 2048, 6144, 32, 16, 4, 128, 0, 119809, 120818, 120832},
        {"gemma4-it:12b", "gemma4-12b", 3840, 15360, 48, 16, 8, 256, 0, 261121, 262144, 262144},
        {"gemma3:4b", "gemma3", 2560, 10240, 34, 8, 4, 256, 0, 261121, 262208, 263680},
    };
    for (size_t i = 0; i < NPK_COUNT(rows); i++) {
#define FIELD(name) .name = rows[i].name
        npk_dims dims = {
            FIELD(hidden),   FIELD(ffn),      FIELD(layers),      FIELD(heads),
            FIELD(kv_heads), FIELD(head_dim), FIELD(value_heads), .vocab = rows[i].published};
#undef FIELD
        npk_layer_kind kinds[64];
        set_layer_kinds(&dims, rows[i].family, kinds);
        const npk_flm_base *base = base_of(rows[i].family, dims, rows[i].tag);
        const uint32_t given[] = {rows[i].least - 1, rows[i].least, rows[i].most};
        const uint32_t stored[] = {rows[i].published, rows[i].least, rows[i].most};
        for (size_t edge = 0; edge < NPK_COUNT(given); edge++) {
            dims.vocab = given[edge];
            npk_flm_match match = npk_flm_fit(base, &dims);
            require(match.matches);
            assert_int_equal(match.sizes.vocab, stored[edge]);
        }
        dims.vocab = rows[i].most + 1;
        assert_int_equal(npk_flm_fit(base, &dims).differing, 1u << NPK_FLM_VOCAB);
    }
}

static void depth_is_fixed_where_the_engine_has_a_table(void **state)
{
    (void)state;
    npk_dims dims = {.hidden = 2048,
                     .ffn = 8192,
                     .layers = 16,
                     .heads = 32,
                     .kv_heads = 8,
                     .head_dim = 64,
                     .vocab = 65536};
    npk_layer_kind kinds[16];
    set_layer_kinds(&dims, "lfm2", kinds);
    require(find_base("lfm2", &dims).matches);
    kinds[3] = NPK_LAYER_ATTENTION;
    assert_int_equal(find_base("lfm2", &dims).odd_layer, 3);
    kinds[3] = NPK_LAYER_CONVOLUTION;
    dims.layers = 12;
    assert_int_equal(find_base("lfm2", &dims).differing, 1u << NPK_FLM_LAYERS);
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
        const char *family = npk_json_get_string(row, "family", ""),
                   *tag = npk_json_get_string(row, "tag", "");
        if (npk_starts_with(tag, "hy-mt2"))
            continue; /* listed as qwen3, but its arithmetic is another */
        npk_layer_kind kinds[64];
        set_layer_kinds(&dims, family, kinds);
        const npk_flm_base *base = base_of(family, dims, tag);
        npk_flm_match match = npk_flm_fit(base, &dims);
        for (size_t field = 0; field < NPK_FLM_FIELDS; field++) /* what the rows do not state */
            require(!(match.differing >> field & 1) || !match.found[field]);
        assert_non_null(npk_encoding_find(npk_family_by_name(family), &npk_flm, base->encoding));
    }
    npk_json_free(rows);
    free(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_match_brings_the_kernel_keys),
        cmocka_unit_test(the_nearest_base_names_what_is_in_the_way),
        cmocka_unit_test(a_smaller_model_is_fitted),
        cmocka_unit_test(each_window_holds_to_its_edges),
        cmocka_unit_test(depth_is_fixed_where_the_engine_has_a_table),
        cmocka_unit_test(every_published_geometry_is_known),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
