/* Protobuf that the onnx package would never write. The Python tests have what it does write. */
#include "base/checked.h"
#include "base/text.h"
#include "format/onnx.h"
#include "support/test.h"

/* Returns `inner` as field `number` of a message, and frees it. */
static npk_text wrap(unsigned number, npk_text inner)
{
    npk_text outer = {0};
    npk_text_add(&outer, &(uint8_t){(uint8_t)(number << 3 | 2)}, 1);
    for (size_t length = inner.length, more = 1; more; length >>= 7) {
        more = length > 0x7F;
        npk_text_add(&outer, &(uint8_t){(uint8_t)((length & 0x7F) | more << 7)}, 1);
    }
    npk_text_add(&outer, npk_text_get(&inner), inner.length);
    npk_text_free(&inner);
    return outer;
}

/* A model with one tensor, `depth` subgraphs down. */
static npk_text model_of(const char *tensor, int depth)
{
    npk_text text = {0};
    npk_text_add(&text, tensor, strlen(tensor));
    text = wrap(5, text);
    while (depth--)
        text = wrap(1, wrap(5, wrap(depth % 2 ? 6 : 11, text)));
    return wrap(7, text);
}

/* Parses a copy of exactly `size` bytes, so that a sanitizer sees any read past them. */
static npk_status parse(const npk_text *model, size_t size, npk_arena *arena, npk_onnx *graph,
                        npk_error *err)
{
    void *copy = malloc(NPK_MAX(size, 1));
    require(copy);
    memcpy(copy, model->data, size);
    npk_status status = npk_onnx_parse(copy, size, "m.onnx", arena, graph, err);
    free(copy);
    return status;
}

/* dims [2, 3] packed, uint8, the name "a.b", and six bytes */
#define TENSOR "\012\002\002\003\020\002\102\003a.b\112\006uvwxyz"

static void finds_a_tensor_as_deep_as_the_limit(void **state)
{
    npk_arena arena = {0};
    npk_onnx graph;
    npk_error err;
    (void)state;
    npk_text model = model_of(TENSOR, NPK_ONNX_MAX_DEPTH);
    assert_ok(parse(&model, model.length, &arena, &graph, &err));
    const npk_onnx_tensor *tensor = npk_onnx_find(&graph, "/a/b");
    require(tensor);
    assert_int_equal(tensor->count, 6);
    assert_memory_equal(model.data + tensor->offset, "uvwxyz", tensor->length);
    for (size_t size = 0; size < model.length; size++)
        assert_fails(parse(&model, size, &arena, &graph, &err), NPK_ERR_INPUT, "cut short");
    npk_text_free(&model);

    model = model_of(TENSOR, NPK_ONNX_MAX_DEPTH + 1);
    assert_fails(parse(&model, model.length, &arena, &graph, &err), NPK_ERR_INPUT, "too deep");
    npk_text_free(&model);
    npk_arena_free(&arena);
}

static void refuses_impossible_tensors(void **state)
{
    static const char *const cases[][2] = {
        {"\010\007\020\002\112\006uvwxyz", "its shape needs 7"},
        {"\010\377\377\377\377\177\010\377\377\377\377\177", "impossible shape"},
        {"\010\377\377\377\377\377\377\377\377\377\377\001", "more than 64 bits"},
        {"\012\011\001\001\001\001\001\001\001\001\001", "more than 8 dimensions"},
        {"\013", "unknown wire type"},
        {"\010\001\152\017\012\010location\022\003../", "outside the pack"},
        {"\010\001\152\015\012\010location\022\001x\152\014\012\006offset\022\002-1",
         "whole numbers"},
    };
    npk_arena arena = {0};
    npk_onnx graph;
    npk_error err;
    (void)state;
    for (size_t i = 0; i < NPK_COUNT(cases); i++) {
        npk_text model = model_of(cases[i][0], 0);
        assert_fails(parse(&model, model.length, &arena, &graph, &err), NPK_ERR_INPUT, cases[i][1]);
        npk_text_free(&model);
    }
    npk_arena_free(&arena);
}

static void bounds_what_it_keeps(void **state)
{
    npk_text nodes = {0};
    npk_arena arena = {0};
    npk_onnx graph;
    npk_error err;
    (void)state;
    for (int i = 0; i < 100000; i++)
        npk_text_printf(&nodes, "\012\005\042\003GQO");
    npk_text model = wrap(7, nodes);
    assert_fails(parse(&model, model.length, &arena, &graph, &err), NPK_ERR_INPUT, "far more");
    npk_text_free(&model);
    npk_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(finds_a_tensor_as_deep_as_the_limit),
        cmocka_unit_test(refuses_impossible_tensors),
        cmocka_unit_test(bounds_what_it_keeps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
