#include "target/flm_bases.h"

#include <inttypes.h>
#include <math.h>

#include "base/checked.h"
#include "model/rope_tensors.h"
#include "target/target.h"

/* For a model without a base: the newest release that we know of. */
#define NEWEST_VERSION "1.0.11"

enum { FFN_FIELD = 1 };

static const char *const field_names[NPK_FLM_FIELDS] = {"hidden_size",
                                                        "intermediate_size",
                                                        "num_hidden_layers",
                                                        "num_attention_heads",
                                                        "num_key_value_heads",
                                                        "head_dim",
                                                        "vocab_size",
                                                        "num_experts",
                                                        "linear_num_value_heads",
                                                        "hidden_size_per_layer_input"};

static const char *const address_names[NPK_FLM_ADDRESSES] = {"addr_qk", "addr_kv", "addr_kk",
                                                             "addr_l_begin_mha", "addr_l_end_mha"};

/* From FastFlowLM's model list and its published configs and containers. Its other tags are
 * fine-tunes of these. */
/* clang-format off */
static const npk_flm_base bases[] = {
    {"llama3.2:1b", "llama", "q4_1", "0.9.21",        {2048,  8192, 16, 32, 8,  64, 128256}, {0}},
    {"llama3.2:3b", "llama", "q4_1", "0.9.21",        {3072,  8192, 28, 24, 8, 128, 128256}, {0}},
    {"llama3.1:8b", "llama", "q4_1", "0.9.21",        {4096, 14336, 32, 32, 8, 128, 128256}, {0}},
    {"nanbeige4.1:3b", "nanbeige", "q4_1", "0.9.38",  {2560, 10752, 32, 20, 4, 128, 166144}, {0}},
    {"qwen2.5-it:3b", "qwen2", "q4_0s", "0.9.32",     {2048, 11264, 36, 16, 2, 128, 151936}, {0}},
    {"qwen3:0.6b", "qwen3", "q4_1", "0.9.22",         {1024,  3072, 28, 16, 8, 128, 151936}, {0}},
    {"qwen3:1.7b", "qwen3", "q4_1", "0.9.22",         {2048,  6144, 28, 16, 8, 128, 151936}, {0}},
    {"qwen3:4b", "qwen3", "q4_1", "0.9.22",           {2560,  9728, 36, 32, 8, 128, 151936},
     {9216, 34816, 45056, 54272, 25600}},
    {"qwen3:8b", "qwen3", "q4_1", "0.9.22",           {4096, 12288, 36, 32, 8, 128, 151936}, {0}},
    {"qwen3.5:0.8b", "qwen35", "q4_k", "1.0.3",       {1024,  3584, 24,  8, 2, 256, 248320, 0, 16},
     {53248, 53536}},
    {"qwen3.5:2b", "qwen35", "q4_k", "1.0.3",         {2048,  6144, 24,  8, 2, 256, 248320, 0, 16},
     {0}},
    {"qwen3.5:4b", "qwen35", "q4_k", "1.0.3",         {2560,  9216, 32, 16, 4, 256, 248320, 0, 32},
     {0}},
    {"qwen3.5:9b", "qwen35", "q4_k", "1.0.3",         {4096, 12288, 32, 16, 4, 256, 248320, 0, 32},
     {0}},
    {"qwen3.8-mtp:27b", "qwen35", "q4_k-mtp", "1.0.7",
                                                      {5120, 17408, 64, 24, 4, 256, 248320, 0, 48},
     {0}},
    {"qwen3.6-moe:35b-a3b", "qwen35moe", "q4_k", "1.0.3",
                                                    {2048, 512, 40, 16, 2, 256, 248320, 256, 32},
     {9216, 36864, 45056, 53760, 25088}},
    {"minicpm-v-4.7-moe:35b-a3b", "qwen35moe", "q4_k", "1.0.12",
                                                    {2048, 512, 40, 16, 2, 256, 248144, 256, 32},
     {0}},
    {"phi4-mini-it:4b", "phi4", "q4_1", "0.9.25",     {3072,  8192, 32, 24, 8, 128, 200064}, {0}},
    {"gemma3:1b", "gemma3", NULL, "0.9.20",           {1152,  6912, 26,  4, 1, 256, 262144}, {0}},
    {"gemma3:4b", "gemma3", "q4_1", "0.9.23",         {2560, 10240, 34,  8, 4, 256, 262208}, {0}},
    {"gemma4-it:e2b", "gemma4", "q4_1-int8", "0.9.43",
                                                {1536,  6144, 35, 8, 1, 256, 262144, 0, 0, 256},
     {0}},
    {"gemma4-it:e4b", "gemma4", "q4_1-int8", "0.9.43",
                                                {2560, 10240, 42, 8, 2, 256, 262144, 0, 0, 256},
     {0}},
    {"lfm2:1.2b", "lfm2", "q4_0s", "0.9.24",          {2048,  8192, 16, 32, 8,  64,  65536}, {0}},
    {"lfm2:2.6b", "lfm2", "q4_0s", "0.9.24",          {2048, 10752, 30, 32, 8,  64,  65536}, {0}},
    {"gpt-oss:20b", "gpt-oss", "mxfp4", "0.9.20",     {2880,  2880, 24, 64, 8,  64, 201088, 32},
     {20480, 14336, 35328, 20480, 35328}},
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
    {"qwen2.5* qwen3:*",   {.theta = 1e6},                                64,  0},
    {"qwen3.5* qwen3.6*",  {.theta = 1e7},                                32,  0},
    {"phi4*",              {.theta = 1e4, .gain = 1.19},                  48,  0},
    {"gemma3:4b",          {NPK_ROPE_LINEAR, .theta = 1e6, .factor = 8},  128, 1e4},
    {"lfm2*",              {.theta = 1e6},                                32,  0},
};
/* clang-format on */

/* Returns how far apart the two are, as a sum of logarithms of ratios. */
static double compare(npk_flm_match *match, const uint32_t *geometry)
{
    bool padded = npk_target_support(&npk_flm, match->base->family)->pads_ffn;
    double distance = 0;
    for (size_t i = 0; i < NPK_FLM_FIELDS; i++) {
        uint32_t found = geometry[i], expected = match->base->geometry[i];
        if ((padded && i == FFN_FIELD ? npk_padded_ffn(found) : found) == expected)
            continue;
        match->differences[match->difference_count++] =
            (npk_flm_difference){field_names[i], found, expected};
        distance += fabs(log((found + 1.0) / (expected + 1.0)));
    }
    match->matches = !match->difference_count;
    return distance;
}

npk_flm_match npk_flm_find_base(const char *family, const npk_dims *dims)
{
    const uint32_t geometry[NPK_FLM_FIELDS] = {
        dims->hidden,   dims->ffn,   dims->layers,  dims->heads,       dims->kv_heads,
        dims->head_dim, dims->vocab, dims->experts, dims->value_heads, dims->per_layer_input};
    npk_flm_match best = {0};
    double least = INFINITY;
    for (size_t i = 0; i < NPK_COUNT(bases); i++) {
        npk_flm_match match = {.base = &bases[i]};
        double distance = npk_equal(family, bases[i].family) ? compare(&match, geometry) : INFINITY;
        if (distance < least) {
            least = distance;
            best = match;
        }
    }
    return best;
}

npk_json *npk_flm_bases_json(void)
{
    npk_json *all = npk_json_array();
    for (const npk_flm_base *base = bases; base < bases + NPK_COUNT(bases); base++) {
        npk_json *row = npk_json_object(), *geometry = npk_json_object();
        for (size_t i = 0; i < NPK_FLM_FIELDS; i++)
            npk_json_put_int(geometry, field_names[i], base->geometry[i]);
        npk_json_put_string(row, "tag", base->tag);
        npk_json_put_string(row, "family", base->family);
        npk_json_put_optional(row, "encoding", base->encoding);
        npk_json_put_string(row, "flm_min_version", base->version);
        npk_json_put(row, "geometry", geometry);
        npk_json_push(all, row);
    }
    return all;
}

const npk_family *npk_flm_family_by_shape(const npk_family *family, const npk_dims *dims)
{
    for (const npk_family *const *other = npk_families; *other; other++)
        if (npk_families_are_alike(*other, family) &&
            npk_flm_find_base((*other)->name, dims).matches)
            return *other;
    return family;
}

static npk_json *summarise(const npk_flm_match *match)
{
    if (!match->base)
        return npk_json_string("FastFlowLM has no kernels for this family.");
    if (match->matches)
        return npk_json_stringf("The shape matches %s%s.", match->base->tag,
                                match->base->encoding
                                    ? ""
                                    : ", but its kernels take 1280-byte chunks, which we cannot "
                                      "write");
    npk_text text = {0};
    npk_text_printf(&text, "No base model has this shape. The nearest is %s:", match->base->tag);
    for (size_t i = 0; i < match->difference_count; i++) {
        const npk_flm_difference *difference = &match->differences[i];
        npk_text_printf(&text, " %s is %" PRIu32 ", not %" PRIu32 "%s", difference->field,
                        difference->found, difference->expected,
                        i + 1 < match->difference_count ? ";" : ".");
    }
    npk_json *summary = text.failed ? NULL : npk_json_string(text.data);
    npk_text_free(&text);
    return summary;
}

npk_json *npk_flm_match_json(const npk_flm_match *match)
{
    npk_json *object = npk_json_object(), *differences = npk_json_array();
    for (size_t i = 0; i < match->difference_count; i++) {
        npk_json *difference = npk_json_object();
        npk_json_put_string(difference, "field", match->differences[i].field);
        npk_json_put_int(difference, "found", match->differences[i].found);
        npk_json_put_int(difference, "expected", match->differences[i].expected);
        npk_json_push(differences, difference);
    }
    npk_json_put_bool(object, "matches", match->matches);
    npk_json_put_optional(object, "tag", match->base ? match->base->tag : NULL);
    npk_json_put_optional(object, "encoding", match->base ? match->base->encoding : NULL);
    npk_json_put(object, "differences", differences);
    npk_json_put(object, "summary", summarise(match));
    return object;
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

static size_t rope_row(const npk_flm_base *base)
{
    size_t row = 0;
    while (row < NPK_COUNT(built_in_ropes) && !npk_matches_any(base->tag, built_in_ropes[row].tags))
        row++;
    return row;
}

bool npk_flm_built_in_rope(const npk_model *model, npk_rope *rope, double *local_theta)
{
    npk_flm_match match = npk_flm_find_base(model->family->name, &model->dims);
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
