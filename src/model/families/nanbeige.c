/* Nanbeige: a Llama for which FastFlowLM has kernels of their own. Its files call it llama, so it
 * is known by the name in its GGUF, or by having the shape that those kernels take. */
#include "model/families/common.h"

const npk_family npk_nanbeige = {
    .name = "nanbeige",
    .types = {{"llama", "LlamaForCausalLM", .gguf = "llama"}},
    .rules = {npk_llama_rules, npk_common_rules, npk_dense_rules},
    .recipe = npk_dense_recipe,
    .gguf = {.basename = "Nanbeige"},
    .hf = {.model_type = "llama", .defaults = npk_llama_defaults},
};
