/* The ternary GGUF types, and their one way into t2. */
#ifndef NPK_CODEC_TERNARY_SOURCES_H
#define NPK_CODEC_TERNARY_SOURCES_H

#include "codec/t2.h"

typedef enum {
    NPK_TERNARY_PTQ1_0,
    NPK_TERNARY_PQ2_0,
    NPK_TERNARY_Q2_0,      /* id 42 as llama.cpp has it, in blocks of 64 */
    NPK_TERNARY_Q2_0_G128, /* id 42 in older PrismML files; the blocks of PQ2_0 */
    NPK_TERNARY_Q1_0,
    NPK_TERNARY_TQ1_0,
    NPK_TERNARY_TQ2_0,
    NPK_TERNARY_I2_S,
    NPK_TERNARY_TYPES
} npk_ternary_id;

typedef struct {
    npk_ternary_id id;
    const char *name;   /* as GGUF spells it: "PTQ1_0" */
    const char *option; /* as the command line does: "ptq1_0" */
    uint32_t gguf_id;
    uint32_t block_weights, block_bytes;
    uint32_t codes_at, scale_at; /* offsets in a block; I2_S's blocks have no scale */
    uint32_t trailer_bytes;      /* after a tensor's blocks; I2_S's starts with its float32 scale */
} npk_ternary_type;

extern const npk_ternary_type npk_ternary_types[NPK_TERNARY_TYPES];

#define NPK_TERNARY_OPTIONS "ptq1_0, pq2_0, q2_0, q2_0_g128, q1_0, tq1_0, tq2_0, i2_s"

/* Both return NULL for any other type. `block_weights` tells the two Q2_0s apart. */
const npk_ternary_type *npk_ternary_find(uint32_t gguf_id, uint32_t block_weights);
const npk_ternary_type *npk_ternary_named(const char *option);

static inline size_t npk_ternary_row_bytes(const npk_ternary_type *type, uint32_t cols)
{
    return (size_t)(cols / type->block_weights) * type->block_bytes;
}

/* Refuses rows that are not whole blocks and whole groups of 128. */
npk_status npk_ternary_check_cols(const npk_ternary_type *type, uint32_t cols, npk_error *err);

/* The fp16 bits of I2_S's scale. One that fp16 cannot hold is refused, unless `round`. */
npk_status npk_ternary_tensor_scale(float scale, bool round, uint16_t *bits, npk_error *err);

/* Neighbouring rows of a source tensor. */
typedef struct {
    const npk_ternary_type *type;
    const uint8_t *data;
    uint32_t first;        /* the number of the first, for messages */
    uint32_t count, cols;  /* tile_row + count is at most 32 */
    uint16_t tensor_scale; /* I2_S only */
    uint64_t *clamped;     /* counts +2 codes, which become +1; NULL refuses them */
} npk_ternary_rows;

/* Writes rows from `tile_row` on of a band, and leaves its other rows and its padding alone.
 * Refuses +2 codes, scales that are not finite and blocks of 64 that cannot share a scale. */
npk_status npk_ternary_decode(npk_cpu cpu, const npk_ternary_rows *rows, uint8_t *band,
                              uint32_t tile_row, npk_error *err);

/* One block from its codes. Q1_0 writes 0 as +1, and I2_S ignores `scale`. */
void npk_ternary_encode_block(const npk_ternary_type *type, const int8_t *codes, uint16_t scale,
                              uint8_t *block);

#endif
