/* Index maps and slot layouts, as properties over seeded shapes. */
#include "support/test.h"

#include "base/random.h"
#include "q4nx/slots.h"

static uint32_t pick(uint64_t seed, uint64_t index, uint32_t low, uint32_t high)
{
    return low + (uint32_t)(npk_draw(seed, 0, index) % (high - low + 1));
}

static void orders_are_the_published_formulas(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 50; seed++) {
        uint32_t d = 2 * pick(seed, 0, 1, 40), heads = pick(seed, 1, 1, 9), p = pick(seed, 2, 1, 4);
        npk_order rope = {0, 1, 2, d / 2}, gate = {0, d, 2, heads}, values = {7, d, heads, p};
        for (uint32_t n = 0, half = heads * d; n < 2 * half; n++) {
            uint32_t j = n % d, k = n % half;
            assert_int_equal(npk_order_source(&rope, n), n - j + 2 * (j % (d / 2)) + j / (d / 2));
            assert_int_equal(npk_order_source(&gate, n), k / d * 2 * d + n / half * d + k % d);
        }
        for (uint32_t n = 0; n < heads * p * d; n++) {
            uint32_t h = n / d;
            assert_int_equal(npk_order_source(&values, 7 + n),
                             7 + (h % p * heads + h / p) * d + n % d);
        }
        assert_int_equal(npk_order_source(&values, 6), 6);
    }
}

/* Every row of a part stands in one place, which leads back to it. */
static void check_rows(const npk_slot *slot)
{
    uint64_t held = 0, wanted = 0;
    for (uint32_t part = 0; part < NPK_SLOT_PARTS && slot->parts[part]; part++)
        wanted += part ? slot->parts[part]->rows : slot->rows;
    for (uint32_t row = 0; row < slot->stored_rows; row++) {
        npk_span span = npk_slot_span(slot, row, 1);
        held += span.count;
        if (span.count)
            assert_int_equal(npk_slot_stored_row(slot, span.part, span.first), row);
    }
    assert_int_equal(held, wanted);
    assert_true(slot->stored_cols >= slot->cols);
    assert_int_equal((slot->band_count - 1) * slot->band_bytes +
                         npk_slot_band_size(slot, slot->band_count - 1),
                     slot->entry.size);
}

/* No two weights of a band share a place, and none lies outside it. */
static void check_places(const npk_slot *slot)
{
    size_t count = slot->band_bytes / sizeof(uint16_t);
    uint8_t *taken = calloc(count, 1);
    require(taken);
    for (uint32_t r = 0; r < slot->band_rows; r++) {
        for (uint32_t k = 0; k < slot->stored_cols; k++) {
            size_t at = npk_slot_index(slot, r, k);
            require(at < count && !taken[at]++);
        }
    }
    free(taken);
}

static size_t check_family(const npk_family *family, const npk_encoding *encoding, uint64_t seed)
{
    static const npk_layer_kind kinds[] = {NPK_LAYER_ATTENTION, NPK_LAYER_DELTA_NET,
                                           NPK_LAYER_CONVOLUTION, NPK_LAYER_ATTENTION};
    uint32_t hidden = 64 * pick(seed, 0, 1, 5);
    npk_model model = {.family = family};
    model.dims = (npk_dims){
        .hidden = hidden,
        .ffn = hidden,
        .shared_ffn = 32 * pick(seed, 1, 1, 9),
        .layers = 3,
        .heads = 4,
        .kv_heads = 2,
        .head_dim = 16 * pick(seed, 2, 1, 5),
        .vocab = pick(seed, 3, 1, 200),
        .experts = 32,
        .key_heads = 8,
        .value_heads = 8 * pick(seed, 4, 1, 6),
        .key_dim = 8,
        .value_dim = 8,
        .conv_kernel = 4,
        .per_layer_input = 32,
        .layer_kinds = kinds,
    };
    npk_error err;
    npk_list tensors = {0}, slots = {0};
    npk_rules rules = npk_family_rules(family);
    for (int layer = -1; layer < 3; layer++) {
        for (const npk_rule **rule = rules.at; *rule; rule++) {
            if (!npk_rule_applies(*rule, &model.dims, layer) || (*rule)->cols == NPK_ANY)
                continue;
            npk_tensor *tensor = npk_arena_alloc(&model.arena, 1, sizeof *tensor);
            assert_ok(npk_list_push(&tensors, &model.arena, tensor, &err));
            *tensor = (npk_tensor){
                npk_arena_printf(&model.arena, "%s", npk_rule_name(*rule, &model.dims, layer).text),
                (uint32_t)npk_extent_length((*rule)->rows, &model.dims, layer),
                (uint32_t)npk_extent_length((*rule)->cols, &model.dims, layer), .rule = *rule,
                .layer = layer};
            assert_ok(npk_index_put(&model.by_name, &model.arena, tensor->name, tensor, &err));
        }
    }
    npk_slot_context context = {&model, *encoding, npk_padded_sizes(&model, encoding->target),
                                &model.by_name, &model.arena};
    for (size_t i = 0; i < tensors.count; i++)
        assert_ok(npk_slots_add(&context, tensors.items[i], &slots, &model.refusals, &err));
    assert_ok(npk_notes_refuse(&model.refusals, family->name, &err));
    for (size_t i = 0; i < slots.count; i++) {
        const npk_slot *slot = slots.items[i];
        check_rows(slot);
        if (slot->form >= NPK_FORM_ROWS)
            check_places(slot);
    }
    npk_arena_free(&model.arena);
    return slots.count;
}

static void every_encoding_gives_each_weight_one_place(void **state)
{
    (void)state;
    uint64_t seed = 0;
    for (const npk_family *const *family = npk_families; *family; family++) {
        for (const npk_target *const *target = npk_targets; *target; target++) {
            const npk_support *support = npk_target_support(*target, (*family)->name);
            for (const char *const *name = support->encodings; *name; name++) {
                const npk_encoding *encoding = npk_encoding_find(*family, *target, *name);
                require(encoding);
                for (int round = 0; round < 3; round++)
                    assert_true(check_family(*family, encoding, seed++) > 20);
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(orders_are_the_published_formulas),
        cmocka_unit_test(every_encoding_gives_each_weight_one_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
