/* Rotary position embedding as numbers: how fast each pair of values in a head turns. */
#ifndef NPK_MODEL_ROPE_H
#define NPK_MODEL_ROPE_H

#include "base/json.h"

typedef enum {
    NPK_ROPE_PLAIN,
    NPK_ROPE_LINEAR,
    NPK_ROPE_LLAMA3,
    NPK_ROPE_YARN,
    NPK_ROPE_LONG,         /* Phi's: a list of divisors for short texts, and one for long ones */
    NPK_ROPE_PROPORTIONAL, /* Gemma 4's: the slower pairs stand still */
    NPK_ROPE_UNKNOWN
} npk_rope_type;

/* A number that the type does not use is 0. */
typedef struct {
    npk_rope_type type;
    const char *type_name; /* as the config spells it */
    double theta;
    double share; /* of each head that turns */
    double factor, original_context;
    double gain; /* of sines and cosines; 1 unless the type sets it */
    double low_turns,
        high_turns; /* Llama 3: the ends of the blend, in turns per original context */
    double beta_slow, beta_fast, truncate; /* YaRN: the same, and whether they are rounded */
    const npk_json *lists[2]; /* long RoPE's, short then long; borrowed from the config */
} npk_rope;

/* The first 2 * pairs values of a head turn: value i with value i + pairs. */
uint32_t npk_rope_pairs(const npk_rope *rope, uint32_t head_dim);

/* Pair i turns by npk_rope_frequency / npk_rope_divisor radians a position. A divisor that the
 * config fails to give is not positive. */
double npk_rope_frequency(const npk_rope *rope, uint32_t i, uint32_t pairs);
double npk_rope_divisor(const npk_rope *rope, uint32_t i, uint32_t pairs, bool long_text);

#endif
