#include "target/oflm_spec.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "hub/http.h"
#include "model/rope_tensors.h"
#include "target/oflm_signs.h"
#include "target/target.h"

/* Head size / heads / key heads, and how much of a head turns if not all of it does. */
#define PLAIN  "64/32/8 64/40/8 128/16/8 128/20/4 128/24/8 128/24/8:96 128/32/8"
#define BIASED "128/12/2 128/16/2"
#define NORMED "64/16/8 64/24/8 64/32/8 128/16/8 128/32/4 128/32/8 128/40/8 256/8/4 256/16/8"
#define GATED  "256/8/2:64 256/16/2:64 256/16/4:64 256/24/4:64"

/* clang-format off */
static const npk_oflm_recipe recipes[] = {
    {"llama",     "llama3",    "llama",       NULL,           "llama3",   NPK_ROPE_LLAMA3,  PLAIN},
    {"nanbeige",  "llama3",    "llama",       NULL,           "nanbeige", NPK_ROPE_LLAMA3,  PLAIN},
    {"granite",   "granite",   "granite",     NULL,           "granite",  NPK_ROPE_PLAIN,   PLAIN},
    {"phi4",      "phi3",      "phi3",        NULL,           "phi4",     NPK_ROPE_LONG,    PLAIN},
    {"qwen2",     "qwen2",     "qwen2",       "qwen2_5_vl",   "qwen2",    NPK_ROPE_UNKNOWN, BIASED},
    {"qwen3",     "qwen3",     "qwen3",       "qwen3_vl",     "qwen3",    NPK_ROPE_UNKNOWN, NORMED},
    {"gemma3",    "gemma3",    "gemma3",      "gemma3_text",  "gemma3",   NPK_ROPE_LINEAR,  NORMED},
    {"lfm2",      "lfm2",      "lfm2",        NULL,           "lfm2",     NPK_ROPE_UNKNOWN, NORMED},
    {"qwen35",    "qwen35",    "qwen3_5",     "qwen3_5_text", "qwen3.5",  NPK_ROPE_UNKNOWN, GATED},
    {"qwen35moe", "qwen36moe", "qwen3_5_moe", "qwen3_5_moe_text", "qwen3.6-moe",
     NPK_ROPE_UNKNOWN, GATED},
    {"hunyuan", "hunyuan", "hunyuan_v1_dense", NULL, "hunyuan", NPK_ROPE_PLAIN, "128/32/8"},
};

/* The widths that have been checked on an NPU. Each list ends with 0. */
static const uint32_t hidden_sizes[] = {1024, 1536, 2048, 2560, 3072, 3840, 4096, 5120, 5376, 0};
static const uint32_t delta_net_sizes[] = {1024, 2048, 2560, 4096, 5120, 0}; /* its head's */
static const uint32_t convolution_sizes[] = {1024, 1536, 2048, 0};
static const uint32_t row_lengths[] = {
    768, 1024, 1536, 2048, 2560, 3072, 3584, 3840, 4096, 4608, 5120, 5376, 6144, 6912, 8192, 8960,
    9216, 9728, 10240, 10496, 10752, 11008, 11264, 11520, 12288, 13312, 13824, 14336, 15360, 0};
/* clang-format on */

enum { SPLIT_FFN = 17408, DELTA_NET_VOCAB_MULTIPLE = 128 }; /* Qwen3.8-27B's runs in two parts */

const npk_oflm_recipe *npk_oflm_recipe_for(const npk_family *family)
{
    for (size_t i = 0; i < NPK_COUNT(recipes); i++)
        if (npk_equal(family->name, recipes[i].family))
            return &recipes[i];
    return NULL;
}

static bool has_qk_norms(const npk_family *family)
{
    return !npk_family_rule(family, "self_attn.q_norm.weight")->optional;
}

/* A recipe's tensors are fixed. It would pass over others, and answer with noise. */
static npk_status admit_tensors(const npk_model *model, bool biased, npk_error *err)
{
    for (size_t i = 0; i < model->tensors.count; i++) {
        const npk_tensor *tensor = model->tensors.items[i];
        if (tensor->rule->optional && tensor->layer >= 0 && !npk_name_is_draft(tensor->name) &&
            !(biased && npk_matches_any(tensor->name, "*q_proj.bias *k_proj.bias *v_proj.bias")))
            return npk_refuse(err, "OpenFlowLM's recipe for %s has no %s", model->family->name,
                              tensor->rule->name);
    }
    if (biased && !npk_model_find_in_layer(model, 0, "self_attn.q_proj.bias"))
        return npk_refuse(err, "OpenFlowLM's recipe for qwen2 needs biases on q, k and v");
    return NPK_OK;
}

npk_status npk_oflm_admit(const npk_model *model, npk_error *err)
{
    const npk_oflm_recipe *recipe = npk_oflm_recipe_for(model->family);
    const npk_arch *arch = &model->arch;
    if (!recipe)
        return npk_refuse(err, "OpenFlowLM has no recipe for %s", model->family->name);
    bool scales = arch->rope.type == NPK_ROPE_PLAIN || arch->rope.type == recipe->scaling ||
                  recipe->scaling == NPK_ROPE_UNKNOWN;
    bool turns_partly = npk_matches_any(recipe->name, "phi3 qwen35 qwen36moe");
    const char *lacking =
        !scales                                      ? "this rope_scaling"
        : arch->rope.share != 1 && !turns_partly     ? "partial_rotary_factor"
        : arch->score_cap > 0 || arch->logit_cap > 0 ? "soft caps"
        : arch->query_scalar != model->dims.head_dim ? "a query_pre_attn_scalar other than head_dim"
        : arch->window > 0 && model->family->window_needs_switch ? "use_sliding_window"
                                                                 : NULL;
    if (lacking)
        return npk_refuse(err, "OpenFlowLM's recipe for %s cannot compute %s", model->family->name,
                          lacking);
    return admit_tensors(model, npk_equal(recipe->attention, BIASED), err);
}

static bool is_listed(const uint32_t *list, uint64_t width)
{
    while (*list && *list != width)
        list++;
    return *list != 0;
}

static bool ffn_is_listed(const npk_dims *dims, uint32_t ffn)
{
    return is_listed(row_lengths, ffn) || (dims->value_heads && ffn == SPLIT_FFN);
}

void npk_oflm_fit(const npk_model *model, const npk_model *like, npk_sizes *sizes)
{
    (void)like;
    const npk_dims *dims = &model->dims;
    if (dims->value_heads)
        sizes->vocab = NPK_ROUND_UP(sizes->vocab, DELTA_NET_VOCAB_MULTIPLE);
    /* The next width is of use only if the rest can be built. */
    npk_sizes wider = *sizes;
    while (!ffn_is_listed(dims, wider.ffn) && wider.ffn < SPLIT_FFN)
        wider.ffn = NPK_ROUND_UP(wider.ffn + 1, NPK_FFN_MULTIPLE);
    if (!dims->experts && !npk_oflm_keeps_rotation(model) &&
        npk_oflm_check_shape(model, wider, NULL) == NPK_OK)
        *sizes = wider;
}

static uint32_t rotary_dim(const npk_model *model)
{
    return 2 * npk_rope_pairs(&model->arch.rope, model->dims.head_dim);
}

npk_status npk_oflm_check_shape(const npk_model *model, npk_sizes sizes, npk_error *err)
{
    const npk_dims *d = &model->dims;
    char attention[48];
    snprintf(attention, sizeof attention,
             rotary_dim(model) < d->head_dim ? "%u/%u/%u:%u" : "%u/%u/%u", d->head_dim, d->heads,
             d->kv_heads, rotary_dim(model));
    if (!is_listed(d->value_heads   ? delta_net_sizes
                   : d->conv_kernel ? convolution_sizes
                                    : hidden_sizes,
                   d->hidden))
        return npk_refuse(err, "a hidden_size of %u", d->hidden);
    if (!npk_matches_any(attention, npk_oflm_recipe_for(model->family)->attention))
        return npk_refuse(err, "%u heads of %u with %u key heads", d->heads, d->head_dim,
                          d->kv_heads);
    if (d->experts && (d->experts != 256 || model->arch.active_experts != 8 || d->ffn != 512 ||
                       d->shared_ffn != 512 || d->hidden != 2048))
        return npk_refuse(err, "experts other than those of Qwen3.6-35B");
    if (!d->experts && !ffn_is_listed(d, sizes.ffn))
        return npk_refuse(err, "an intermediate_size of %u", sizes.ffn);
    if (d->value_heads && (d->key_heads != 16 || d->value_heads > 48 || d->key_dim != 128 ||
                           d->value_dim != 128 || d->conv_kernel != 4))
        return npk_refuse(err, "a delta net of this shape");
    if (!d->value_heads && d->conv_kernel && d->conv_kernel != 3)
        return npk_refuse(err, "a convolution over %u tokens", d->conv_kernel);
    return NPK_OK;
}

static const char *const llama3_keys[] = {"factor", "high_freq_factor", "low_freq_factor",
                                          "original_max_position_embeddings"};

void npk_oflm_spell_scaling(npk_json *scaling, const npk_rope *rope)
{
    const double values[] = {rope->factor, rope->high_turns, rope->low_turns};
    for (size_t i = 0; i < NPK_COUNT(values); i++)
        npk_json_put(scaling, llama3_keys[i], npk_json_exact(values[i]));
    npk_json_put_int(scaling, llama3_keys[3], fmin(rope->original_context, INT32_MAX));
}

static npk_json *reals_of(const npk_json *list)
{
    npk_json *reals = npk_json_array();
    for (size_t i = 0; i < npk_json_length(list); i++)
        npk_json_push(reals, npk_json_exact(npk_json_as_real(npk_json_at(list, i), 0)));
    return reals;
}

static void put_scaling(npk_json *spec, const npk_oflm_recipe *recipe, const npk_rope *rope)
{
    if (rope->type == NPK_ROPE_PLAIN || rope->type != recipe->scaling) {
        npk_json_put_null(spec, "rope_scaling");
        return;
    }
    npk_json *scaling = npk_json_object();
    if (rope->type == NPK_ROPE_LLAMA3)
        npk_oflm_spell_scaling(scaling, rope);
    else
        npk_json_put(scaling, "factor", npk_json_exact(rope->factor));
    if (rope->type == NPK_ROPE_LINEAR)
        npk_json_put_string(scaling, "rope_type", "linear");
    if (rope->type == NPK_ROPE_LONG) {
        npk_json_put(scaling, "long_factor", reals_of(rope->lists[1]));
        npk_json_put_int(scaling, llama3_keys[3], fmin(rope->original_context, INT32_MAX));
        npk_json_put_string(scaling, "rope_type", "longrope");
        npk_json_put(scaling, "short_factor", reals_of(rope->lists[0]));
    }
    npk_json_put(spec, "rope_scaling", scaling);
}

static npk_json *layer_types(const npk_model *model, const npk_arch *arch)
{
    const npk_dims *dims = &model->dims;
    npk_json *types = npk_json_array();
    for (uint32_t i = 0; i < dims->layers; i++) {
        npk_layer_kind kind = dims->layer_kinds[i];
        bool local = arch->local_theta != 0 && npk_layer_slides(arch, dims, i);
        npk_json_push(types, npk_json_string(kind == NPK_LAYER_DELTA_NET     ? "linear_attention"
                                             : kind == NPK_LAYER_CONVOLUTION ? "short_conv"
                                             : dims->conv_kernel             ? "full_attention"
                                             : local                         ? "dense_local"
                                                                             : "dense"));
    }
    return types;
}

/* With its keys in order. */
static void fill_spec(npk_json *spec, const npk_model *model, const npk_arch *arch, npk_sizes sizes,
                      size_t tokens)
{
    const npk_oflm_recipe *recipe = npk_oflm_recipe_for(model->family);
    const npk_dims *dims = &model->dims;
    bool gemma = model->family->local_theta != 0;
    npk_json_put_string(spec, "activation", gemma ? "gelu_tanh" : "silu");
    npk_json_put_bool(spec, "attn_gate", dims->value_heads != 0);
    npk_json_put_int(spec, "conv_kernel", dims->conv_kernel);
    npk_json_put_int(spec, "experts_per_tok", fmin(arch->active_experts, dims->experts));
    npk_json_put_string(spec, "family", recipe->name);
    npk_json_put_int(spec, "head_dim", dims->head_dim);
    npk_json_put_int(spec, "hidden", dims->hidden);
    npk_json_put_int(spec, "intermediate", dims->experts ? 0 : sizes.ffn);
    npk_json_put(spec, "layer_types", layer_types(model, arch));
    npk_json_put_int(spec, "lin_key_dim", dims->key_dim);
    npk_json_put_int(spec, "lin_key_heads", dims->key_heads);
    npk_json_put_int(spec, "lin_value_dim", dims->value_dim);
    npk_json_put_int(spec, "lin_value_heads", dims->value_heads);
    npk_json_put_int(spec, "moe_intermediate", dims->experts ? dims->ffn : 0);
    npk_json_put(spec, "norm_eps", npk_json_exact(arch->epsilon));
    npk_json_put_int(spec, "num_experts", dims->experts);
    npk_json_put_int(spec, "num_heads", dims->heads);
    npk_json_put_int(spec, "num_kv_heads", dims->kv_heads);
    npk_json_put_int(spec, "num_layers", dims->layers);
    npk_json_put_bool(spec, "qk_norm", has_qk_norms(model->family));
    npk_json_put_string(spec, "quant", "q4_1");
    npk_json_put_int(spec, "real_vocab", tokens);
    npk_json_put(spec, "rope_local_theta", npk_json_exact(gemma ? arch->local_theta : 0));
    put_scaling(spec, recipe, &arch->rope);
    npk_json_put(spec, "rope_theta", npk_json_exact(arch->rope.theta));
    npk_json_put_int(spec, "rotary_dim", rotary_dim(model));
    npk_json_put_bool(spec, "sandwich_norms", gemma);
    npk_json_put_int(spec, "shared_expert_intermediate", dims->shared_ffn);
    npk_json_put_int(spec, "sliding_window",
                     gemma ? npk_json_get_int(model->config, "sliding_window", 0) : 0);
    npk_json_put_int(spec, "vocab", sizes.vocab);
}

/* The hashed text is Python's, with a space after each comma and colon. No string holds either. */
static npk_status hash_spec(const npk_json *spec, npk_oflm_hash *hash, npk_error *err)
{
    npk_text compact = {0}, spaced = {0};
    npk_json_print(&compact, spec, NPK_JSON_COMPACT);
    for (const char *c = npk_text_get(&compact); *c; c++) {
        npk_text_add(&spaced, c, 1);
        npk_text_add(&spaced, " ", *c == ',' || *c == ':');
    }
    *hash = (npk_oflm_hash){"sha256:"};
    npk_status status =
        compact.failed || spaced.failed
            ? npk_no_memory(err)
            : npk_sha256(spaced.data, spaced.length, hash->text + strlen(hash->text), err);
    npk_text_free(&compact);
    npk_text_free(&spaced);
    return status;
}

npk_status npk_oflm_spec_hash(const npk_model *model, npk_sizes sizes, size_t tokens,
                              npk_oflm_hash *hash, npk_error *err)
{
    npk_arena arena = {0};
    npk_json *spec = npk_json_object();
    npk_arch arch;
    bool stated;
    npk_status status = npk_rope_stated_arch(model, &arena, &stated, &arch, err);
    if (status == NPK_OK) {
        fill_spec(spec, model, &arch, sizes, tokens);
        status = spec ? hash_spec(spec, hash, err) : npk_no_memory(err);
    }
    npk_json_free(spec);
    npk_arena_free(&arena);
    return status;
}
