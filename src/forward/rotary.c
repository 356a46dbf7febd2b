#include "forward/rotary.h"

#include <math.h>

npk_status npk_rotary_open(npk_rotary *rotary, const npk_model *model, const npk_rope *rope,
                           uint32_t head_dim, const float *divisors, npk_arena *arena,
                           npk_error *err)
{
    bool blends = rope->type == NPK_ROPE_LLAMA3 || rope->type == NPK_ROPE_YARN;
    bool in_tensor = divisors && rope->type != NPK_ROPE_LINEAR && rope->type != NPK_ROPE_YARN;
    if (rope->type == NPK_ROPE_UNKNOWN)
        return npk_refuse(err,
                          "%s: the RoPE scaling is '%s'; expected none, linear, llama3, yarn, "
                          "longrope or proportional",
                          model->path, rope->type_name);

    uint32_t pairs = npk_rope_pairs(rope, head_dim);
    double *frequencies = npk_arena_alloc(arena, 2 * (size_t)pairs, sizeof *frequencies);
    if (!frequencies)
        return npk_no_memory(err);
    bool switches = rope->type == NPK_ROPE_LONG && !in_tensor;
    *rotary = (npk_rotary){pairs,
                           {frequencies, frequencies + pairs},
                           switches ? rope->original_context : INFINITY,
                           rope->gain,
                           NULL};
    bool valid =
        pairs && rope->theta > 1 && rope->share <= 1 && (!blends || rope->original_context > 0);
    for (uint32_t i = 0; i < 2 * pairs; i++) {
        uint32_t pair = i % pairs;
        double divisor = (in_tensor ? 1 : npk_rope_divisor(rope, pair, pairs, i >= pairs)) *
                         (divisors ? divisors[pair] : 1);
        valid &= divisor > 0;
        frequencies[i] = npk_rope_frequency(rope, pair, pairs) / divisor;
    }
    return valid ? NPK_OK
                 : npk_refuse(err,
                              "%s: the config's rope_theta, partial_rotary_factor or RoPE scaling "
                              "is out of range",
                              model->path);
}

void npk_rotary_set(npk_rotary *rotary, size_t token, uint32_t position, bool long_text)
{
    for (size_t i = 0, at = token * 2 * rotary->pairs; i < rotary->pairs; i++, at++) {
        double angle = position * rotary->frequencies[long_text][i];
        rotary->turns[at] = (float)(rotary->gain * cos(angle));
        rotary->turns[at + rotary->pairs] = (float)(rotary->gain * sin(angle));
    }
}

void npk_rotary_apply(const npk_rotary *rotary, size_t token, float *head)
{
    const float *turns = rotary->turns + token * 2 * rotary->pairs;
    for (size_t i = 0, j = rotary->pairs; i < rotary->pairs; i++, j++) {
        float x = head[i], y = head[j];
        head[i] = x * turns[i] - y * turns[j];
        head[j] = y * turns[i] + x * turns[j];
    }
}
