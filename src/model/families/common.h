/* What the families' files share: the macros for their tables, and the parts that several have. */
#ifndef NPK_MODEL_FAMILIES_COMMON_H
#define NPK_MODEL_FAMILIES_COMMON_H

#include "model/gguf_keys.h"
#include "model/model.h"

/* A tensor that a model must or may have. After its storage come any other members, by name. */
#define MUST(name, gguf, scope, rows, cols, ...)                                                   \
    {                                                                                              \
        name, gguf, NPK_##scope, NPK_##rows, NPK_##cols, .storage = NPK_AS_##__VA_ARGS__           \
    }
#define MAY(name, gguf, scope, rows, cols, ...)                                                    \
    MUST(name, gguf, scope, rows, cols, __VA_ARGS__, .optional = true)
#define NORM(name, gguf) MUST(name, gguf, IN_EVERY_LAYER, ONE, HIDDEN, VECTOR)

#define JSON(...) #__VA_ARGS__

#define NPK_MINICPM_KEYS "downsample_mode merge* mrope_mode patch_size drop_vision_last_layer"

/* common.c */
extern const npk_rule npk_common_rules[], npk_dense_rules[], npk_qk_norm_rules[],
    npk_post_attention_norm_rules[];
extern const npk_block_recipe npk_dense_recipe[], npk_experts_recipe[];

/* Unless the config lists its layers: all have a window but each `period`th, and perhaps the last.
 */
void npk_list_layers(npk_json *config, int64_t period, bool ends_without_window);
void npk_normalise_routing(const npk_gguf_keys *keys);

/* What one family lends to its descendants. */
extern const npk_rule npk_llama_rules[], npk_qwen35_rules[], npk_gemma_norm_rules[],
    npk_layer_scale_rules[];
extern const npk_block_recipe npk_gemma_recipe[];
extern const char npk_llama_defaults[], npk_gemma_gguf_defaults[], npk_gemma4_defaults[];
npk_status npk_gemma4_adapt(npk_json *config, npk_error *err);
void npk_qwen35_configure(const npk_gguf_keys *keys);
const char *npk_qwen35_layer_type(const npk_gguf_keys *keys, size_t layer);

extern const npk_family npk_llama, npk_nanbeige, npk_qwen2, npk_qwen3, npk_qwen3moe, npk_qwen35,
    npk_qwen35moe, npk_phi4, npk_gemma3, npk_gemma4, npk_gemma4_12b, npk_lfm2, npk_gpt_oss,
    npk_granite, npk_hunyuan;

#endif
