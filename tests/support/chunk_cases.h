/* Seeded inputs for the chunk codecs and kernels. */
#ifndef NPK_TESTS_CHUNK_CASES_H
#define NPK_TESTS_CHUNK_CASES_H

#include "codec/chunks.h"

/* Normal, with a deviation of 0.02. */
void draw_weights(uint64_t seed, size_t count, float *to);

/* The same, but every other group is zero, constant, far from zero, tiny, or has an outlier. */
void draw_awkward_weights(uint64_t seed, size_t count, float *to);

/* Codes over their whole range, and parameters as a GGUF file might have them. */
void draw_groups(uint64_t seed, const npk_groups *to);

/* Chunks with finite parameters, one after the other. */
void draw_chunks(uint64_t seed, const npk_chunk_kind *kind, size_t count, uint8_t *to);

#endif
