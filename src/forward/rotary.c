#include "forward/rotary.h"

#include <math.h>

npk_status npk_rotary_open(npk_rotary *rotary, const npk_model *model, const float *divisors,
                           npk_arena *arena, npk_error *err)
{
    const npk_rope *rope = &model->arch.rope;
    bool blends = rope->type == NPK_ROPE_LLAMA3 || rope->type == NPK_ROPE_YARN;
    bool in_tensor = divisors && (rope->type == NPK_ROPE_LLAMA3 || rope->type == NPK_ROPE_LONG);
    if (!in_tensor && !blends && rope->type != NPK_ROPE_PLAIN && rope->type != NPK_ROPE_LINEAR)
        return npk_refuse(err,
                          "%s: the RoPE scaling is '%s'; expected none, linear, llama3 or yarn",
                          model->path, rope->type_name);

    uint32_t pairs = npk_rope_pairs(rope, model->dims.head_dim);
    *rotary = (npk_rotary){pairs, npk_arena_alloc(arena, pairs, sizeof(double)), rope->gain};
    if (!rotary->frequencies)
        return npk_no_memory(err);
    bool valid =
        pairs && rope->theta > 1 && rope->share <= 1 && (!blends || rope->original_context > 0);
    for (uint32_t i = 0; i < pairs; i++) {
        double divisor = (in_tensor ? 1 : npk_rope_divisor(rope, i, pairs, false)) *
                         (divisors ? divisors[i] : 1);
        valid &= divisor > 0;
        rotary->frequencies[i] = npk_rope_frequency(rope, i, pairs) / divisor;
    }
    return valid ? NPK_OK
                 : npk_refuse(err,
                              "%s: the config's rope_theta, partial_rotary_factor or RoPE scaling "
                              "is out of range",
                              model->path);
}

void npk_rotary_turns(const npk_rotary *rotary, uint32_t position, float *turns)
{
    for (uint32_t i = 0; i < rotary->pairs; i++) {
        double angle = position * rotary->frequencies[i];
        turns[i] = (float)(rotary->gain * cos(angle));
        turns[rotary->pairs + i] = (float)(rotary->gain * sin(angle));
    }
}

void npk_rotary_apply(const npk_rotary *rotary, const float *turns, float *head)
{
    for (size_t i = 0, j = rotary->pairs; i < rotary->pairs; i++, j++) {
        float x = head[i], y = head[j];
        head[i] = x * turns[i] - y * turns[j];
        head[j] = y * turns[i] + x * turns[j];
    }
}
