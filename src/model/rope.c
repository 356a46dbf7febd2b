#include "model/rope.h"

#include <math.h>

uint32_t npk_rope_pairs(const npk_rope *rope, uint32_t head_dim)
{
    if (rope->type == NPK_ROPE_PROPORTIONAL || !(rope->share > 0 && rope->share < 1))
        return head_dim / 2;
    return (uint32_t)(head_dim * rope->share + 1e-4) / 2; /* a third of 96 is written 0.333333 */
}

double npk_rope_frequency(const npk_rope *rope, uint32_t i, uint32_t pairs)
{
    return pow(rope->theta, -(double)i / pairs);
}

/* Llama 3 and YaRN keep the pairs that turn often within the original context, slow down those
 * that turn seldom by the whole factor, and blend the ones between. These say how much is kept. */
static double llama3_kept(const npk_rope *rope, uint32_t i, uint32_t pairs)
{
    double turns = rope->original_context * npk_rope_frequency(rope, i, pairs) / (2 * M_PI);
    if (turns >= rope->high_turns)
        return 1;
    return turns <= rope->low_turns
               ? 0
               : (turns - rope->low_turns) / (rope->high_turns - rope->low_turns);
}

static double yarn_kept(const npk_rope *rope, uint32_t i, uint32_t pairs)
{
    double step = log(rope->theta) / pairs;
    double first = log(rope->original_context / (rope->beta_fast * 2 * M_PI)) / step;
    double last = log(rope->original_context / (rope->beta_slow * 2 * M_PI)) / step;
    first = fmax(rope->truncate != 0 ? floor(first) : first, 0);
    last = fmin(rope->truncate != 0 ? ceil(last) : last, 2.0 * pairs - 1);
    return 1 - fmin(fmax((i - first) / fmax(last - first, 1e-3), 0), 1);
}

static double blend(double kept, double factor)
{
    return factor > 0 ? 1 / (kept + (1 - kept) / factor) : 0;
}

double npk_rope_divisor(const npk_rope *rope, uint32_t i, uint32_t pairs, bool long_text)
{
    const npk_json *list = rope->lists[long_text];
    switch (rope->type) {
    case NPK_ROPE_LINEAR:
        return rope->factor;
    case NPK_ROPE_LLAMA3:
        return blend(llama3_kept(rope, i, pairs), rope->factor);
    case NPK_ROPE_YARN:
        return blend(yarn_kept(rope, i, pairs), rope->factor);
    case NPK_ROPE_LONG:
        return npk_json_length(list) == pairs ? npk_json_as_real(npk_json_at(list, i), 0) : 0;
    case NPK_ROPE_PROPORTIONAL:
        return i < floor(rope->share * pairs + 1e-9) ? rope->factor : INFINITY;
    default:
        return 1;
    }
}
