/* FastFlowLM. */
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
    {"gemma3", {"q4_1"}, false},
    {"gemma4", {"q4_1-int8", "q4_1"}, false},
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

    {"q4_1",      &npk_flm, NULL, 2, NPK_ALL(Q4_1, Q8_SPLIT)},
    {"q4_1-int8", &npk_flm, NULL, 2, NPK_ALL(Q4_1, Q8_SPLIT), .embedding = NPK_TABLE_INT8},
    {"q4_0s",     &npk_flm, NULL, 2, NPK_ALL(Q4_0S, Q8_SPLIT)},
    {"q4_0",      &npk_flm, NULL, 2, NPK_ALL(Q4_0, Q8_COL)},
    {"mxfp4",     &npk_flm, NULL, 4, NPK_KINDS(Q4_1H, MXFP4, Q4_1H, Q4_1H, Q8_SPLIT)},
    {0},
};
/* clang-format on */

/* Qwen2.5-VL's kernels are older than those of the other Qwen2 models. */
static const char *prefer(const npk_model *model)
{
    if (npk_starts_with(npk_json_get_string(model->config, "model_type", ""), "qwen2_5_vl"))
        return "q4_1";
    npk_flm_match match = npk_flm_find_base(model->family->name, &model->dims);
    return match.matches ? match.base->encoding : NULL;
}

static void configure(npk_job *job, const npk_model *model, const npk_encoding *encoding,
                      npk_json *config)
{
    (void)job;
    npk_flm_match match = npk_flm_find_base(model->family->name, &model->dims);
    npk_flm_put_keys(config, &match, encoding->name);
}

static void check(npk_job *job, const npk_model *model)
{
    if (!npk_json_get(model->config, "flm_version"))
        npk_notice(job, "config.json has no flm_version, so FastFlowLM would take the model for "
                        "outdated and delete its weights; 'npu-pack install' sets it");
}

const npk_target npk_flm = {
    .name = "flm",
    .label = "FastFlowLM",
    .families = families,
    .encodings = encodings,
    .header_multiple = 8,
    .no_fold_reason = "FastFlowLM does not rotate its activations",
    .prefer = prefer,
    .configure = configure,
    .check = check,
};
