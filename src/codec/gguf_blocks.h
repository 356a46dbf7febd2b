/* GGUF tensor types: the size of each, and decoders for all but the ternary and lattice ones. */
#ifndef NPK_CODEC_GGUF_BLOCKS_H
#define NPK_CODEC_GGUF_BLOCKS_H

#include "base/cpu.h"
#include "codec/groups.h"

/* The ids that are decoded here. The table has the others too. */
enum {
    NPK_BLOCK_F32 = 0,
    NPK_BLOCK_F16 = 1,
    NPK_BLOCK_Q4_0 = 2,
    NPK_BLOCK_Q4_1 = 3,
    NPK_BLOCK_Q5_0 = 6,
    NPK_BLOCK_Q5_1 = 7,
    NPK_BLOCK_Q8_0 = 8,
    NPK_BLOCK_Q2_K = 10,
    NPK_BLOCK_Q3_K = 11,
    NPK_BLOCK_Q4_K = 12,
    NPK_BLOCK_Q5_K = 13,
    NPK_BLOCK_Q6_K = 14,
    NPK_BLOCK_IQ4_NL = 20,
    NPK_BLOCK_IQ4_XS = 23,
    NPK_BLOCK_BF16 = 30,
    NPK_BLOCK_MXFP4 = 39,
};

typedef struct {
    uint32_t id;
    const char *name;        /* "Q4_K" */
    uint32_t weights, bytes; /* of one block; a row is whole blocks */
    bool decodable;          /* npk_blocks_to_floats works */
    npk_codes codes;         /* what npk_blocks_to_groups gives; NONE if it does not work */
} npk_block_type;

/* NULL for an unknown id. Id 42 is given as 64 weights in 18 bytes, although some files mean 128
 * in 34 by it; an I2_S tensor (36) has 32 more bytes after its blocks. */
const npk_block_type *npk_block_type_find(uint32_t id);

/* `count` weights, which are whole blocks, with the same bits as ggml gives. Blocks may have any
 * alignment. Neither function looks for NaN or infinity. */
void npk_blocks_to_floats(npk_cpu cpu, const npk_block_type *type, const void *blocks, size_t count,
                          float *to);

/* to->rows * to->cols weights. */
void npk_blocks_to_groups(npk_cpu cpu, const npk_block_type *type, const void *blocks,
                          const npk_groups *to);

#endif
