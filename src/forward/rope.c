#include "forward/rope.h"

#include <math.h>

static const double TURN = 6.283185307179586;

uint32_t npk_rope_pairs(const npk_model *model)
{
    double share = npk_json_get_real(model->config, "partial_rotary_factor", 1);
    return share > 0 && share <= 1 ? (uint32_t)(model->dims.head_dim * share + 1e-4) / 2 : 0;
}

static double clamp01(double value)
{
    return fmin(fmax(value, 0), 1);
}

/* How far pair i, of frequency `plain`, is slowed down: 0 not at all, 1 by the whole factor. */
static double llama3_share(const npk_json *scaling, double context, double plain)
{
    double low = npk_json_get_real(scaling, "low_freq_factor", 1);
    double high = npk_json_get_real(scaling, "high_freq_factor", 4);
    return 1 - clamp01((context * plain / TURN - low) / (high - low));
}

static double yarn_share(const npk_json *scaling, double context, double theta, uint32_t pairs,
                         uint32_t i)
{
    /* The pairs that turn beta_fast and beta_slow times within the original context. */
    double step = log(theta) / pairs;
    double first = log(context / (npk_json_get_real(scaling, "beta_fast", 32) * TURN)) / step;
    double last = log(context / (npk_json_get_real(scaling, "beta_slow", 1) * TURN)) / step;
    bool whole = npk_json_get_bool(scaling, "truncate", true);
    first = fmax(whole ? floor(first) : first, 0);
    last = fmin(whole ? ceil(last) : last, 2.0 * pairs - 1);
    return clamp01((i - first) / fmax(last - first, 1e-3));
}

static double yarn_gain(const npk_json *scaling, double factor)
{
    double rise = factor > 1 ? 0.1 * log(factor) : 0;
    double own = npk_json_get_real(scaling, "mscale", 0);
    double all = npk_json_get_real(scaling, "mscale_all_dim", 0);
    double usual = own != 0 && all != 0 ? (1 + own * rise) / (1 + all * rise) : 1 + rise;
    return npk_json_get_real(scaling, "attention_factor", usual);
}

npk_status npk_rope_read(npk_rope *rope, const npk_model *model, const float *divisors,
                         npk_arena *arena, npk_error *err)
{
    const npk_json *config = model->config, *scaling = npk_json_get(config, "rope_scaling");
    scaling = scaling ? scaling : npk_json_get(config, "rope_parameters");
    const char *type =
        npk_json_get_string(scaling, "rope_type", npk_json_get_string(scaling, "type", "default"));
    bool linear = npk_equal(type, "linear"), yarn = npk_equal(type, "yarn");
    bool llama3 = npk_equal(type, "llama3");
    /* Dynamic scaling starts beyond the context, and on text alone M-RoPE is the plain kind. */
    if (!linear && !yarn && !llama3 && !npk_equal(type, "default") && !npk_equal(type, "dynamic") &&
        !npk_equal(type, "mrope"))
        return npk_refuse(err,
                          "%s: the RoPE scaling is '%s'; expected none, linear, llama3 or yarn",
                          model->path, type);

    double theta = npk_json_get_real(config, "rope_theta", 10000);
    double factor = npk_json_get_real(scaling, "factor", 1);
    double context = npk_json_get_real(scaling, "original_max_position_embeddings",
                                       npk_json_get_real(config, "max_position_embeddings", 0));
    uint32_t pairs = npk_rope_pairs(model);
    if (!pairs || !(theta > 1) || !(factor > 0) || ((yarn || llama3) && !(context > 0)))
        return npk_refuse(err,
                          "%s: the config's rope_theta, partial_rotary_factor or RoPE scaling "
                          "is out of range",
                          model->path);
    *rope = (npk_rope){pairs, npk_arena_alloc(arena, pairs, sizeof(double)),
                       yarn ? yarn_gain(scaling, factor) : 1};
    if (!rope->frequencies)
        return npk_no_memory(err);
    for (uint32_t i = 0; i < pairs; i++) {
        double plain = pow(theta, -(double)i / pairs);
        double share = yarn                  ? yarn_share(scaling, context, theta, pairs, i)
                       : llama3 && !divisors ? llama3_share(scaling, context, plain)
                                             : linear;
        rope->frequencies[i] = plain * (1 - share + share / factor) / (divisors ? divisors[i] : 1);
    }
    return NPK_OK;
}

void npk_rope_turns(const npk_rope *rope, uint32_t position, float *turns)
{
    for (uint32_t i = 0; i < rope->pairs; i++) {
        double angle = position * rope->frequencies[i];
        turns[i] = (float)(rope->gain * cos(angle));
        turns[rope->pairs + i] = (float)(rope->gain * sin(angle));
    }
}

void npk_rope_apply(const npk_rope *rope, const float *turns, float *head)
{
    for (size_t i = 0, j = rope->pairs; i < rope->pairs; i++, j++) {
        float x = head[i], y = head[j];
        head[i] = x * turns[i] - y * turns[j];
        head[j] = y * turns[i] + x * turns[j];
    }
}
