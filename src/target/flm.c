/* FastFlowLM. */
#include <string.h>

#include "base/checked.h"
#include "target/flm_bases.h"
#include "target/target.h"

#define Q4_K_KINDS NPK_Q4_K_KINDS, .other_q4_1 = NPK_CHUNK_Q4_1_COL

/* clang-format off */
static const npk_support families[] = {
    {"llama", {"q4_1"}, false},
    {"nanbeige", {"q4_1"}, true},
    {"qwen2", {"q4_0s", "q4_1"}, true},
    {"qwen3", {"q4_1", "q4_0"}, false},
    {"qwen35", {"q4_k", "q4_k-mtp", "q4_1", "q8h"}, false},
    {"qwen35moe", {"q4_k", "q4_1"}, false},
    {"phi4", {"q4_1"}, false},
    {"gemma3", {"q4_1", "q4_1r16"}, false},
    {"gemma4", {"q4_1-int8", "q4_1"}, false},
    {"gemma4-12b", {"q4_0r16"}, false},
    {"hunyuan", {"q4_k", "q4_0"}, false},
    {"lfm2", {"q4_0s"}, false},
    {"gpt-oss", {"mxfp4"}, false},
    {0},
};

static const npk_encoding encodings[] = {
    /* Qwen3.5 and 3.6: FastFlowLM 1.0.3 on, then 0.9.45 to 1.0.2, then April 2026. */
    {"q4_k", &npk_flm, "qwen35", 3, Q4_K_KINDS,
     .embedding = NPK_TABLE_UNLESS_TIED, .gates_form = NPK_GATES_CHUNKS_AND_PLAIN},
    {"q4_k-mtp", &npk_flm, "qwen35", 3, Q4_K_KINDS,
     .embedding = NPK_TABLE_CHUNKS, .gates_form = NPK_GATES_CHUNKS_AND_PLAIN, .keeps_draft = true},
    {"q4_k", &npk_flm, "qwen35moe", 3, Q4_K_KINDS, .gates_form = NPK_GATES_TRANSPOSED},
    {"q4_1", &npk_flm, "qwen35", 3, NPK_KINDS(Q4_1, Q4_1, Q8_SPLIT, Q8_SPLIT, Q8_SPLIT),
     .gates_form = NPK_GATES_CHUNKS_AND_PLAIN},
    {"q4_1", &npk_flm, "qwen35moe", 3, NPK_KINDS(Q8_SPLIT, Q4_1, Q8_SPLIT, Q8_SPLIT, Q8_SPLIT),
     .gates_form = NPK_GATES_TRANSPOSED},
    {"q8h", &npk_flm, "qwen35", 3, NPK_KINDS(Q4_1, Q4_1, Q8H, Q8H, Q8H),
     .gates_form = NPK_GATES_CHUNKS_AND_PLAIN, .read_only = true},

    {"q4_1", &npk_flm, "gemma4", 2, NPK_ALL(Q4_1, Q8_SPLIT),
     .caveat = "FastFlowLM's newer Gemma 4 engine seems to read int8 tables only: q4_1-int8"},
    {"q4_k", &npk_flm, "hunyuan", 2, Q4_K_KINDS},
    {"q4_0", &npk_flm, "hunyuan", 2, NPK_ALL(Q4_0, Q8_COL),
     .caveat = "FastFlowLM's Hunyuan engine has taken q4_k since November 2026"},
    {"q4_0r16",   &npk_flm, NULL, 3, NPK_KINDS(Q4_0R16, Q4_0R16, Q4_0R16, Q8R16, Q8R16)},
    {"q4_1r16",   &npk_flm, NULL, 2, NPK_ALL(Q4_1R16, Q8R16)},
    {"q4_1",      &npk_flm, NULL, 2, NPK_ALL(Q4_1, Q8_SPLIT)},
    {"q4_1-int8", &npk_flm, NULL, 2, NPK_ALL(Q4_1, Q8_SPLIT), .embedding = NPK_TABLE_INT8},
    {"q4_0s",     &npk_flm, NULL, 2, NPK_ALL(Q4_0S, Q8_SPLIT)},
    {"q4_0",      &npk_flm, NULL, 2, NPK_ALL(Q4_0, Q8_COL),
     .caveat = "no current FastFlowLM engine reads q4_0; Qwen3's takes q4_1"},
    {"mxfp4",     &npk_flm, NULL, 4, NPK_KINDS(Q4_1H, MXFP4, Q4_1H, Q4_1H, Q8_SPLIT)},
    {0},
};
/* clang-format on */

/* Qwen2.5-VL's kernels are older than those of the other Qwen2 models, and a Gemma 3's engine goes
 * by its width alone. */
static const char *prefer(const npk_model *model)
{
    if (npk_starts_with(npk_json_get_string(model->config, "model_type", ""), "qwen2_5_vl"))
        return "q4_1";
    npk_flm_match match = npk_flm_find_base(model);
    bool same_engine =
        !(match.differing >> NPK_FLM_HIDDEN & 1) && npk_equal(model->family->name, "gemma3");
    return match.base && (match.matches || same_engine) ? match.base->encoding : NULL;
}

static void fit(const npk_model *model, const npk_model *like, npk_sizes *sizes)
{
    npk_flm_base own;
    npk_flm_match match =
        like ? npk_flm_fit_like(like, &model->dims, &own) : npk_flm_find_base(model);
    if (match.matches)
        *sizes = match.sizes;
}

static bool stretches(const npk_model *model, const npk_model *like)
{
    npk_flm_base own;
    return npk_flm_fit_like(like, &model->dims, &own).matches;
}

static npk_json *judge(npk_job *job, const npk_model *model)
{
    (void)job;
    npk_flm_match match = npk_flm_find_base(model);
    npk_json *verdict = npk_flm_match_json(&match);
    if (model->fold)
        npk_json_put(verdict, "summary",
                     npk_json_stringf("Cannot run: the weights are folded, and %s.",
                                      npk_flm.no_fold_reason));
    return verdict;
}

static bool follows_pattern(const npk_model *model)
{
    int64_t period = npk_json_get_int(model->config, "sliding_window_pattern", 0);
    for (uint32_t layer = 0; period > 0 && model->arch.lists_layers && layer < model->dims.layers;
         layer++)
        if ((model->dims.layer_kinds[layer] == NPK_LAYER_SLIDING) != ((layer + 1) % period != 0))
            return false;
    return true;
}

static void configure(npk_job *job, const npk_model *model, const npk_encoding *encoding,
                      npk_json *config)
{
    npk_flm_match match = npk_flm_find_base(model);
    npk_flm_put_keys(config, &match, encoding->name);
    if (match.matches)
        npk_flm_notice_rope(job, model, match.base);
    if (match.matches && !job->options.like && !model->container)
        npk_notice(job,
                   "config.json lacks keys that belong to the kernels of %s, so do not copy the "
                   "directory into FastFlowLM: use 'npu-pack install', or import with --like",
                   match.base->tag);
    if (!follows_pattern(model))
        npk_notice(job,
                   "layer_types has no period, but FastFlowLM goes by sliding_window_pattern, so "
                   "it will give other layers a window than the source does");
}

static bool is_version(const char *text)
{
    return *text >= '0' && *text <= '9' && !text[strspn(text, "0123456789.")] &&
           strchr(text, '.') != strrchr(text, '.');
}

/* FastFlowLM has no defaults: it takes 0 for a key that is missing. */
static void check(npk_job *job, const npk_model *model, npk_notes *faults)
{
    const npk_json *config = model->config;
    bool gemma3 = npk_equal(model->family->name, "gemma3");
    const char *const needed[] = {
        "num_key_value_heads", "head_dim", gemma3 ? "sliding_window" : NULL,
        gemma3 ? "sliding_window_pattern" : NULL,
        model->dims.value_heads && model->dims.experts ? "num_experts_per_tok" : NULL};
    for (size_t i = 0; i < NPK_COUNT(needed); i++)
        if (needed[i] && npk_json_get_int(config, needed[i], 0) < 1)
            npk_notes_add(faults, "config.json",
                          "%s is missing, and FastFlowLM would take 0 for it", needed[i]);
    if (!npk_json_get(config, "flm_version"))
        npk_notice(job, "config.json has no flm_version, so FastFlowLM would take the model for "
                        "outdated and delete its weights; 'npu-pack install' sets it");
    else if (!is_version(npk_json_get_string(config, "flm_version", "")))
        npk_notes_add(faults, "config.json", "flm_version is not a version such as 0.9.22");
}

static const npk_places places = {
    .models_variable = "FLM_MODEL_PATH",
    .list_variable = "FLM_CONFIG_PATH",
    .kernels_variable = "FLM_XCLBIN_PATH",
    .linux_share = "/opt/fastflowlm/share/flm",
    .windows_folder = ".flm",
};

const npk_target npk_flm = {
    .name = "flm",
    .verdict_key = "flm_base",
    .label = "FastFlowLM",
    .families = families,
    .encodings = encodings,
    .places = &places,
    .no_fold_reason = "FastFlowLM does not rotate its activations",
    .header_multiple = 8,
    .reads_towers = true,
    .reads_tied_head = true,
    .needs_token_ids = true,
    .prefer = prefer,
    .stretches = stretches,
    .fit = fit,
    .judge = judge,
    .configure = configure,
    .check = check,
};
