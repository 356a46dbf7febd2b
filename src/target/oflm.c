/* OpenFlowLM: a fork of FastFlowLM whose kernels are compiled from source. */
#include "base/checked.h"
#include "target/flm_bases.h"
#include "target/oflm_kernels.h"
#include "target/oflm_signs.h"
#include "target/target.h"

/* clang-format off */
static const npk_support families[] = {
    {"llama", {"q4_1"}, false},
    {"nanbeige", {"q4_1"}, true},
    {"qwen2", {"q4_1"}, true},
    {"qwen3", {"q4_1"}, false},
    {"qwen35", {"q4_1"}, false},
    {"qwen35moe", {"q4_1"}, false},
    {"phi4", {"q4_1"}, false},
    {"gemma3", {"q4_1"}, false},
    {"lfm2", {"q4_1"}, false},
    {"granite", {"q4_1"}, false},
    {"hunyuan", {"q4_1"}, false},
    {0},
};

/* Its loader reads every 8-bit chunk as q8/split. */
#define DELTA_NET_KINDS NPK_KINDS(Q4_1, Q4_1, Q4_1, Q8_SPLIT, Q8_SPLIT)

static const npk_encoding encodings[] = {
    {"q4_1", &npk_oflm, "qwen35", 3, DELTA_NET_KINDS, .gates_form = NPK_GATES_CHUNKS_AND_PLAIN},
    {"q4_1", &npk_oflm, "qwen35moe", 3, DELTA_NET_KINDS, .gates_form = NPK_GATES_TRANSPOSED},
    {"q4_1", &npk_oflm, NULL, 2, NPK_ALL(Q4_1, Q8_SPLIT), .head_multiple = 64},
    {0},
};
/* clang-format on */

static bool recognise(const npk_model *model, const npk_safetensors *header)
{
    (void)header;
    return npk_json_get(model->config, NPK_FOLDED_SIGNS) != NULL;
}

static npk_json *judge(npk_job *job, const npk_model *model)
{
    npk_flm_home home;
    npk_oflm_kernels kernels;
    bool installed = npk_flm_home_find(&home, &npk_oflm, NULL, NULL) == NPK_OK;
    if (npk_oflm_find_kernels(job, model, installed ? &home : NULL, &kernels, NULL) != NPK_OK)
        return NULL;
    bool is_stored = model->container && model->encoding->target == &npk_oflm;
    return npk_oflm_kernels_json(&kernels, model, is_stored ? model->dir : "DIR");
}

static bool has_own_type(const npk_oflm_recipe *recipe, const npk_json *config)
{
    const char *type = npk_json_get_string(config, "model_type", "");
    return npk_equal(type, recipe->model_type) || npk_equal(type, recipe->other_type);
}

static void configure(npk_job *job, const npk_model *model, const npk_encoding *encoding,
                      npk_json *config)
{
    const npk_oflm_recipe *recipe = npk_oflm_recipe_for(model->family);
    const npk_rope *rope = &model->arch.rope;
    npk_flm_match match = npk_flm_find_base(model);
    npk_flm_put_keys(config, &match, encoding->name);
    if (!has_own_type(recipe, config))
        npk_json_put_string(config, "model_type", recipe->model_type);
    if (npk_equal(recipe->name, "lfm2"))
        npk_json_put_bool(config, "block_auto_adjust_ff_dim", false);
    if (rope->type == NPK_ROPE_LLAMA3) {
        npk_json *scaling = npk_json_copy(npk_json_get(config, "rope_scaling"));
        npk_json_put_string(scaling, "rope_type", "llama3");
        npk_oflm_spell_scaling(scaling, rope);
        npk_json_put(config, "rope_scaling", scaling);
    }
    if (rope->type != NPK_ROPE_PLAIN && recipe->scaling == NPK_ROPE_UNKNOWN)
        npk_notice(job, "OpenFlowLM ignores this model's rope_scaling, so answers may suffer, most "
                        "on long prompts");
    if (model->arch.window > 0 && model->arch.local_theta == 0)
        npk_notice(job,
                   "OpenFlowLM has no sliding_window for this family, so past %.0f tokens it "
                   "computes another model",
                   model->arch.window);
}

static void check(npk_job *job, const npk_model *model, npk_notes *faults)
{
    (void)job;
    const npk_oflm_recipe *recipe = npk_oflm_recipe_for(model->family);
    const char *const needed[] = {
        "intermediate_size", "num_key_value_heads",
        "head_dim",          "rope_theta",
        "rms_norm_eps",      npk_equal(recipe->name, "gemma3") ? "sliding_window" : NULL};
    for (size_t i = 0; i < NPK_COUNT(needed); i++)
        if (needed[i] && !npk_json_get(model->config, needed[i]))
            npk_notes_add(faults, "config.json", "%s is missing, which OpenFlowLM needs",
                          needed[i]);
    if (!has_own_type(recipe, model->config))
        npk_notes_add(faults, "config.json", "OpenFlowLM knows this model_type as %s only",
                      recipe->model_type);
    if (npk_equal(recipe->name, "lfm2") &&
        npk_json_get_bool(model->config, "block_auto_adjust_ff_dim", true))
        npk_notes_add(faults, "config.json",
                      "block_auto_adjust_ff_dim is not false, so OpenFlowLM would take two thirds "
                      "of intermediate_size");
    npk_check_rope_is_stated(model, faults);
}

static const npk_places places = {
    .models_variable = "OFLM_MODEL_PATH",
    .list_variable = "OFLM_CONFIG_PATH",
    .kernels_variable = "OFLM_XCLBIN_PATH",
    .linux_share = "/opt/openflowlm/share/oflm",
    .windows_folder = ".config/oflm",
    .finds_own_list = true,
};

const npk_target npk_oflm = {
    .name = "oflm",
    .verdict_key = "oflm",
    .label = "OpenFlowLM",
    .families = families,
    .encodings = encodings,
    .places = &places,
    .header_multiple = 8,
    .builds_kernels = true,
    .reads_towers = true,
    .guesses_signs = true,
    .counts_tokens = true,
    .recognise = recognise,
    .admit = npk_oflm_admit,
    .adapt = npk_oflm_fold_signs,
    .restore = npk_oflm_read_signs,
    .fit = npk_oflm_fit,
    .judge = judge,
    .configure = configure,
    .check = check,
};
