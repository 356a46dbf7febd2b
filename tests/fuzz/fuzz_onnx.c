/* A tensor held in the graph must lie inside it, and each must be found by its name. */
#include "base/checked.h"
#include "format/onnx.h"
#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    npk_arena arena = {0};
    npk_error err;
    npk_onnx graph = {0};
    bool parsed = fuzz_accepted(npk_onnx_parse(data, size, "input", &arena, &graph, &err), &err);
    for (size_t i = 0; parsed && i < graph.tensors.count; i++) {
        const npk_onnx_tensor *tensor = graph.tensors.items[i];
        fuzz_require(!tensor->name[0] || npk_onnx_find(&graph, tensor->name));
        if (tensor->location)
            fuzz_require(npk_path_stays_inside(tensor->location));
        else if (tensor->is_raw)
            fuzz_require(npk_fits(tensor->offset, tensor->length, size));
    }
    for (size_t i = 0; parsed && i < graph.nodes.count; i++) {
        const npk_onnx_node *node = graph.nodes.items[i];
        for (size_t j = 0; j < NPK_ONNX_MAX_INPUTS; j++)
            npk_onnx_find(&graph, node->inputs[j]);
    }
    npk_arena_free(&arena);
    return 0;
}
