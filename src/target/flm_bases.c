#include "target/flm_bases.h"

#include <math.h>

#include "base/checked.h"
#include "model/rope_tensors.h"
#include "target/target.h"

/* For a model without a base: the newest release that we know of. */
#define NEWEST_VERSION "1.0.11"

static const char *const address_names[NPK_FLM_ADDRESSES] = {"addr_qk", "addr_kv", "addr_kk",
                                                             "addr_l_begin_mha", "addr_l_end_mha"};

/* From FastFlowLM's model list and its published configs and containers. Its other tags are
 * fine-tunes of these. */
/* clang-format off */
static const npk_flm_base bases[] = {
    {"llama3.2:1b", "llama", "q4_1", "0.9.21",
     .geometry = {2048, 8192, 16, 32, 8, 64, 128256}},
    {"llama3.2:3b", "llama", "q4_1", "0.9.21",
     .geometry = {3072, 8192, 28, 24, 8, 128, 128256}},
    {"llama3.1:8b", "llama", "q4_1", "0.9.21",
     .geometry = {4096, 14336, 32, 32, 8, 128, 128256}},
    {"nanbeige4.1:3b", "nanbeige", "q4_1", "0.9.38",
     .geometry = {2560, 10752, 32, 20, 4, 128, 166144}},
    {"qwen2.5-it:3b", "qwen2", "q4_0s", "0.9.32",
     .geometry = {2048, 11264, 36, 16, 2, 128, 151936}},
    {"qwen2.5vl-it:3b", "qwen2", "q4_1", "0.9.32",
     .geometry = {2048, 11264, 36, 16, 2, 128, 151936},
     .addresses = {5120, 34816},
     .model_type = "qwen2_5_vl*"},
    {"qwen3:0.6b", "qwen3", "q4_1", "0.9.22",
     .geometry = {1024, 3072, 28, 16, 8, 128, 151936}},
    {"qwen3:1.7b", "qwen3", "q4_1", "0.9.22",
     .geometry = {2048, 6144, 28, 16, 8, 128, 151936}},
    {"qwen3:4b", "qwen3", "q4_1", "0.9.22",
     .geometry = {2560, 9728, 36, 32, 8, 128, 151936},
     .addresses = {9216, 34816, 45056, 54272, 25600}},
    {"qwen3vl-it:4b", "qwen3", "q4_1", "0.9.22",
     .geometry = {2560, 9728, 36, 32, 8, 128, 151936},
     .addresses = {9216, 34816, 45056, 54272, 25600},
     .model_type = "qwen3_vl*"},
    {"qwen3:8b", "qwen3", "q4_1", "0.9.22",
     .geometry = {4096, 12288, 36, 32, 8, 128, 151936}},
    {"qwen3.5:0.8b", "qwen35", "q4_k", "1.0.3",
     .geometry = {1024, 3584, 24, 8, 2, 256, 248320, 0, 16},
     .addresses = {53248, 53536}},
    {"minicpm-v-4.7:1b", "qwen35", "q4_k", "1.0.8",
     .geometry = {1024, 3584, 24, 8, 2, 256, 248094, 0, 16},
     .addresses = {53248, 53536},
     .model_type = NPK_MINICPM_TYPE},
    {"qwen3.5:2b", "qwen35", "q4_k", "1.0.3",
     .geometry = {2048, 6144, 24, 8, 2, 256, 248320, 0, 16}},
    {"qwen3.5:4b", "qwen35", "q4_k", "1.0.3",
     .geometry = {2560, 9216, 32, 16, 4, 256, 248320, 0, 32}},
    {"qwen3.5:9b", "qwen35", "q4_k", "1.0.3",
     .geometry = {4096, 12288, 32, 16, 4, 256, 248320, 0, 32}},
    {"qwen3.8-mtp:27b", "qwen35", "q4_k-mtp", "1.0.7",
     .geometry = {5120, 17408, 64, 24, 4, 256, 248320, 0, 48}},
    {"qwen3.6-moe:35b-a3b", "qwen35moe", "q4_k", "1.0.3",
     .geometry = {2048, 512, 40, 16, 2, 256, 248320, 256, 32},
     .addresses = {9216, 36864, 45056, 53760, 25088}},
    {"minicpm-v-4.7-moe:35b-a3b", "qwen35moe", "q4_k", "1.0.12",
     .geometry = {2048, 512, 40, 16, 2, 256, 248144, 256, 32},
     .model_type = NPK_MINICPM_TYPE},
    {"phi4-mini-it:4b", "phi4", "q4_1", "0.9.25",
     .geometry = {3072, 8192, 32, 24, 8, 128, 200064}},
    {"gemma3:270m", "gemma3", "q4_1r16", "0.9.20",
     .geometry = {640, 2048, 18, 4, 1, 256, 262144}},
    {"gemma3:1b", "gemma3", "q4_1r16", "0.9.20",
     .geometry = {1152, 6912, 26, 4, 1, 256, 262144}},
    {"gemma3:4b", "gemma3", "q4_1", "0.9.23",
     .geometry = {2560, 10240, 34, 8, 4, 256, 262208}},
    {"gemma4-it:e2b", "gemma4", "q4_1-int8", "0.9.43",
     .geometry = {1536, 6144, 35, 8, 1, 256, 262144, 0, 0, 256}},
    {"gemma4-it:e4b", "gemma4", "q4_1-int8", "0.9.43",
     .geometry = {2560, 10240, 42, 8, 2, 256, 262144, 0, 0, 256}},
    {"gemma4-it:12b", "gemma4-12b", "q4_0r16", "1.0.4",
     .geometry = {3840, 15360, 48, 16, 8, 256, 262144}},
    {"hy-mt2-flash:1.8b", "hunyuan", "q4_k", "1.0.5",
     .geometry = {2048, 6144, 32, 16, 4, 128, 120818}},
    {"lfm2:1.2b", "lfm2", "q4_0s", "0.9.24",
     .geometry = {2048, 8192, 16, 32, 8, 64, 65536},
     .attending = 1 << 2 | 1 << 5 | 1 << 8 | 1 << 10 | 1 << 12 | 1 << 14},
    {"lfm2:2.6b", "lfm2", "q4_0s", "0.9.24",
     .geometry = {2048, 10752, 30, 32, 8, 64, 65536},
     .attending = 1 << 2 | 1 << 5 | 1 << 9 | 1 << 13 | 1 << 17 | 1 << 21 | 1 << 24 | 1 << 27},
    {"gpt-oss:20b", "gpt-oss", "mxfp4", "0.9.20",
     .geometry = {2880, 2880, 24, 64, 8, 64, 201088, 32},
     .addresses = {20480, 14336, 35328, 20480, 35328}},
};

/* RoPE is built into each engine. The first row that matches a base's tag counts. */
#define LLAMA3(times) NPK_ROPE_LLAMA3, .theta = 5e5, .factor = (times), .original_context = 8192, \
                      .low_turns = 1, .high_turns = 4
static const struct {
    const char *tags;
    npk_rope rope;
    uint32_t pairs;
    double local_theta;
} built_in_ropes[] = {
    {"llama3.2:1b",        {LLAMA3(32)},                                  32,  0},
    {"llama3*",            {LLAMA3(8)},                                   64,  0},
    {"nanbeige*",          {.theta = 7e7},                                64,  0},
    {"qwen2.5-* qwen3:*",  {.theta = 1e6},                                64,  0},
    {"qwen3.5* qwen3.6*",  {.theta = 1e7},                                32,  0},
    {"minicpm*",           {.theta = 1e7},                                32,  0},
    {"phi4*",              {.theta = 1e4, .gain = 1.19},                  48,  0},
    {"gemma3:4b",          {NPK_ROPE_LINEAR, .theta = 1e6, .factor = 8},  128, 1e4},
    {"gemma3:*",           {.theta = 1e6},                                128, 1e4},
    {"lfm2*",              {.theta = 1e6},                                32,  0},
};
/* clang-format on */

/* A sum of logarithms of ratios. A base that only its model type tells from another is out of the
 * question for other models, unless they have its very vocabulary. */
static double distance_of(const npk_flm_match *match, const char *model_type)
{
    const npk_flm_base *base = match->base;
    double distance = match->matches ? 0 : 1000;
    for (size_t i = 0; i < NPK_FLM_FIELDS; i++)
        distance += fabs(log((match->found[i] + 1.0) / (base->geometry[i] + 1.0)));
    if (base->model_type && npk_matches_any(model_type, base->model_type))
        return distance - 0.1;
    return !base->model_type || match->found[NPK_FLM_VOCAB] == base->geometry[NPK_FLM_VOCAB]
               ? distance
               : INFINITY;
}

static npk_flm_match find_base(const npk_model *model, const npk_family *family)
{
    npk_flm_match best = {.odd_layer = -1};
    double least = INFINITY;
    for (const npk_flm_base *base = bases; base < bases + NPK_COUNT(bases); base++) {
        if (!npk_equal(family->name, base->family))
            continue;
        npk_flm_match match = npk_flm_fit(base, &model->dims);
        double distance = distance_of(&match, npk_json_get_string(model->config, "model_type", ""));
        if (distance < least) {
            least = distance;
            best = match;
        }
    }
    return best;
}

npk_flm_match npk_flm_find_base(const npk_model *model)
{
    return find_base(model, model->family);
}

const npk_family *npk_flm_family_by_shape(const npk_model *model)
{
    for (const npk_family *const *other = npk_families; *other; other++)
        if (npk_families_are_alike(*other, model->family) && find_base(model, *other).matches)
            return *other;
    return model->family;
}

static size_t rope_row(const npk_flm_base *base)
{
    size_t row = 0;
    while (row < NPK_COUNT(built_in_ropes) && !npk_matches_any(base->tag, built_in_ropes[row].tags))
        row++;
    return row;
}

static npk_json *describe_rope(const npk_flm_base *base)
{
    size_t row = rope_row(base);
    if (row == NPK_COUNT(built_in_ropes))
        return npk_json_string(npk_matches_any(base->family, "hunyuan gemma4-12b") ? "the config's"
                                                                                   : "not known");
    const npk_rope *rope = &built_in_ropes[row].rope;
    if (rope->type == NPK_ROPE_PLAIN)
        return npk_json_stringf("%.0f", rope->theta);
    return npk_json_stringf("%.0f, %s x%g", rope->theta,
                            rope->type == NPK_ROPE_LLAMA3 ? "llama3" : "linear", rope->factor);
}

npk_json *npk_flm_bases_json(void)
{
    npk_json *all = npk_json_array();
    for (const npk_flm_base *base = bases; base < bases + NPK_COUNT(bases); base++) {
        npk_json *row = npk_json_object(), *geometry = npk_json_object();
        npk_flm_window window = npk_flm_window_of(base);
        for (size_t i = 0; i < NPK_FLM_FIELDS; i++)
            npk_json_put_int(geometry, npk_flm_field_names[i], base->geometry[i]);
        npk_json_put_string(row, "tag", base->tag);
        npk_json_put_string(row, "family", base->family);
        npk_json_put_string(row, "encoding", base->encoding);
        npk_json_put_string(row, "flm_min_version", base->version);
        npk_json_put(row, "geometry", geometry);
        npk_json_put(row, "vocab_window",
                     npk_json_counts((uint64_t[]){window.least, window.most}, 2));
        npk_json_put_bool(row, "free_depth", npk_flm_depth_is_free(base));
        npk_json_put(row, "rope", describe_rope(base));
        npk_json_push(all, row);
    }
    return all;
}

/* One that no release which reads `encoding` takes for outdated. FastFlowLM deletes the weights of
 * a model whose version is too low, and declines one whose version is too high. */
static const char *version_for(const npk_flm_base *base, const char *encoding)
{
    if (!base || npk_equal(encoding, "q4_0"))
        return NEWEST_VERSION;
    /* The releases that brought q4_k no longer read Qwen3.5's and 3.6's q4_1. */
    if (npk_starts_with(base->family, "qwen35") && npk_equal(encoding, "q4_1"))
        return "0.9.45";
    return base->version;
}

void npk_flm_put_keys(npk_json *config, const npk_flm_match *match, const char *encoding)
{
    for (size_t i = 0; match->matches && i < NPK_FLM_ADDRESSES; i++)
        if (match->base->addresses[i] && !npk_json_get(config, address_names[i]))
            npk_json_put_int(config, address_names[i], match->base->addresses[i]);
    npk_json_put_string(config, "flm_version", version_for(match->base, encoding));
}

static bool is_near(double a, double b)
{
    return fabs(a - b) <= fabs(b) / 100;
}

/* Short texts are what counts: Phi's engine was measured on those alone. */
static bool scales_alike(const npk_model *model, const npk_rope *built_in, uint32_t pairs)
{
    bool alike = true;
    if (npk_model_find(model, NPK_ROPE_DIVISORS))
        return npk_rope_matches_tensors(built_in, model, &alike, NULL) == NPK_OK && alike;
    for (uint32_t i = 0; i < pairs; i++)
        alike &= is_near(npk_rope_divisor(&model->arch.rope, i, pairs, false),
                         npk_rope_divisor(built_in, i, pairs, false));
    return alike;
}

bool npk_flm_built_in_rope(const npk_model *model, npk_rope *rope, double *local_theta)
{
    npk_flm_match match = npk_flm_find_base(model);
    size_t row = match.matches ? rope_row(match.base) : NPK_COUNT(built_in_ropes);
    if (row == NPK_COUNT(built_in_ropes))
        return false;
    *rope = built_in_ropes[row].rope;
    rope->share = 2.0 * built_in_ropes[row].pairs / model->dims.head_dim;
    rope->gain = rope->gain != 0 ? rope->gain : 1;
    *local_theta = built_in_ropes[row].local_theta;
    return true;
}

void npk_flm_notice_rope(npk_job *job, const npk_model *model, const npk_flm_base *base)
{
    size_t row = rope_row(base);
    if (row == NPK_COUNT(built_in_ropes))
        return;
    const npk_rope *ours = &model->arch.rope, *theirs = &built_in_ropes[row].rope;
    uint32_t pairs = npk_rope_pairs(ours, model->dims.head_dim);
    double local = built_in_ropes[row].local_theta;
    npk_text how = {0};
    if (!is_near(ours->theta, theirs->theta))
        npk_text_printf(&how, "rope_theta is %.0f here, and %.0f there", ours->theta,
                        theirs->theta);
    else if (local != 0 && !is_near(model->arch.local_theta, local))
        npk_text_printf(&how, "rope_local_base_freq is %.0f here, and %.0f there",
                        model->arch.local_theta, local);
    else if (pairs != built_in_ropes[row].pairs)
        npk_text_printf(&how, "%u values of a head turn here, and %u there", 2 * pairs,
                        2 * built_in_ropes[row].pairs);
    else if (!scales_alike(model, theirs, pairs))
        npk_text_printf(&how, "the rope_scaling differs; the engine's factor is %g",
                        fmax(theirs->factor, 1));
    if (how.length)
        npk_notice(job,
                   "FastFlowLM ignores the config's RoPE, and uses the one built into its engine "
                   "for %s: %s. Answers may suffer, most on long prompts",
                   base->tag, how.data);
    npk_text_free(&how);
}
