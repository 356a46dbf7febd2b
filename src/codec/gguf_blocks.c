/* Every quantised type is unpacked to a byte per code and a float scale per span of 16 or 32
 * weights. Codes are moved eight at a time in a 64-bit word, which leaves vector code
 * little to gain except where every 32 weights have an fp16 or two. */
#include "codec/gguf_blocks.h"

#include "base/checked.h"
#include "codec/float_ops.h"

enum { SUPER = 256 }; /* weights in a block of the K types */

#define EACH_BYTE(value) (0x0101010101010101u * (value))

typedef struct {
    uint8_t *restrict codes;
    float *restrict scale, *restrict zero;
} unpacked;

static float half_at(const uint8_t *at)
{
    return npk_f16_to_f32(npk_load_u16(at));
}

/* `width` bits, from bit `shift`, of each of eight bytes. */
static uint64_t fields(const uint8_t *bytes, unsigned shift, unsigned width)
{
    return (npk_load_u64(bytes) >> shift) & EACH_BYTE((1u << width) - 1);
}

/* Bit i of `bits` as the low bit of byte i. */
static uint64_t spread(uint8_t bits)
{
    uint64_t own = EACH_BYTE(bits) & 0x8040201008040201u;
    return ((own + EACH_BYTE(0x7F)) >> 7) & EACH_BYTE(1);
}

/* Takes `bias` from each of eight bytes below 128, leaving int8. */
static uint64_t less(uint64_t bytes, unsigned bias)
{
    return (bytes + EACH_BYTE(128 - bias)) ^ EACH_BYTE(128);
}

/* Codes j to j + 7 of 32 nibbles: byte i holds code i in its low half and i + 16 in its high. */
static uint64_t nibbles(const uint8_t *bytes, unsigned j)
{
    return fields(bytes + j % 16, j / 16 * 4, 4);
}

static void copy_nibbles(const uint8_t *bytes, uint8_t *restrict codes)
{
    for (unsigned j = 0; j < 32; j += 8)
        npk_store_u64(codes + j, nibbles(bytes, j));
}

/* | d f16 | nibbles |   w = d * (q - 8) */
static void unpack_q4_0(const uint8_t *block, unpacked to)
{
    *to.scale = half_at(block);
    *to.zero = -8 * *to.scale;
    copy_nibbles(block + 2, to.codes);
}

/* | d f16 | m f16 | nibbles |   w = d * q + m */
static void unpack_q4_1(const uint8_t *block, unpacked to)
{
    *to.scale = half_at(block);
    *to.zero = half_at(block + 2);
    copy_nibbles(block + 4, to.codes);
}

/* | d f16 | 32 fifth bits | nibbles |   w = d * (q - 16) */
static void unpack_q5_0(const uint8_t *block, unpacked to)
{
    *to.scale = half_at(block);
    *to.zero = 0;
    for (unsigned j = 0; j < 32; j += 8)
        npk_store_u64(to.codes + j,
                      less(nibbles(block + 6, j) | spread(block[2 + j / 8]) << 4, 16));
}

/* | d f16 | m f16 | 32 fifth bits | nibbles |   w = d * q + m */
static void unpack_q5_1(const uint8_t *block, unpacked to)
{
    *to.scale = half_at(block);
    *to.zero = half_at(block + 2);
    for (unsigned j = 0; j < 32; j += 8)
        npk_store_u64(to.codes + j, nibbles(block + 8, j) | spread(block[4 + j / 8]) << 4);
}

/* | d f16 | 32 int8 |   w = d * q */
static void unpack_q8_0(const uint8_t *block, unpacked to)
{
    *to.scale = half_at(block);
    *to.zero = 0;
    memcpy(to.codes, block + 2, 32);
}

/* | exponent u8 | nibbles | */
static void unpack_mxfp4(const uint8_t *block, unpacked to)
{
    *to.scale = block[0];
    *to.zero = 0;
    copy_nibbles(block + 1, to.codes);
}

/* Codes j to j + 7 of 256 bit pairs: each 32 bytes hold 128 codes, 32 to a bit position. */
static uint64_t pairs(const uint8_t *bytes, unsigned j)
{
    return fields(bytes + j / 128 * 32 + j % 32, j % 128 / 32 * 2, 2);
}

/* | 16 x (sc, mn nibbles) | pairs | d f16 | dmin f16 |   spans of 16; w = d * sc * q - dmin * mn */
static void unpack_q2_k(const uint8_t *block, unpacked to)
{
    float d = half_at(block + 80), dmin = half_at(block + 82);
    for (unsigned i = 0; i < 16; i++) {
        to.scale[i] = d * (float)(block[i] & 15);
        to.zero[i] = -dmin * (float)(block[i] >> 4);
    }
#pragma GCC unroll 32
    for (unsigned j = 0; j < SUPER; j += 8)
        npk_store_u64(to.codes + j, pairs(block + 16, j));
}

/* | third bits 32 | pairs | low nibbles of sc 8 | high pairs of sc 4 | d f16 |
 * Spans of 16; w = d * (sc - 32) * (q - 4). */
static void unpack_q3_k(const uint8_t *block, unpacked to)
{
    float d = half_at(block + 108);
    for (unsigned i = 0; i < 16; i++) {
        int low = block[96 + i % 8] >> (i / 8 * 4) & 15,
            high = block[104 + i % 4] >> (i / 4 * 2) & 3;
        to.scale[i] = d * (float)((low | high << 4) - 32);
    }
#pragma GCC unroll 32
    for (unsigned j = 0; j < SUPER; j += 8) {
        uint64_t third = fields(block + j % 32, j / 32, 1);
        npk_store_u64(to.codes + j, less(pairs(block + 32, j) | third << 2, 4));
    }
}

/* | d f16 | dmin f16 | sc 0-3 | mn 0-3 | low nibbles of sc and mn 4-7 |
 * w = d * sc * q - dmin * mn
 * The numbers have six bits. Those of groups 4 to 7 keep their top two above those of 0 to 3. */
static void unpack_k_scales(const uint8_t *block, unpacked to)
{
    float d = half_at(block), dmin = half_at(block + 2);
    uint8_t sc[8], mn[8];
    uint32_t first_sc = npk_load_u32(block + 4), first_mn = npk_load_u32(block + 8);
    uint32_t rest = npk_load_u32(block + 12);
    npk_store_u32(sc, first_sc & 0x3F3F3F3F);
    npk_store_u32(mn, first_mn & 0x3F3F3F3F);
    npk_store_u32(sc + 4, (rest & 0x0F0F0F0F) | (first_sc >> 2 & 0x30303030));
    npk_store_u32(mn + 4, (rest >> 4 & 0x0F0F0F0F) | (first_mn >> 2 & 0x30303030));
    for (unsigned g = 0; g < 8; g++) {
        to.scale[g] = d * (float)sc[g];
        to.zero[g] = -dmin * (float)mn[g];
    }
}

/* Codes j to j + 7 of 256 nibbles: each 32 bytes hold one group low and the next one high. */
static uint64_t k_nibbles(const uint8_t *bytes, unsigned j)
{
    return fields(bytes + j / 64 * 32 + j % 32, j / 32 % 2 * 4, 4);
}

/* | scales 16 | nibbles 128 | */
static void unpack_q4_k(const uint8_t *block, unpacked to)
{
    unpack_k_scales(block, to);
#pragma GCC unroll 32
    for (unsigned j = 0; j < SUPER; j += 8)
        npk_store_u64(to.codes + j, k_nibbles(block + 16, j));
}

/* | scales 16 | fifth bits 32 | nibbles 128 | */
static void unpack_q5_k(const uint8_t *block, unpacked to)
{
    unpack_k_scales(block, to);
#pragma GCC unroll 32
    for (unsigned j = 0; j < SUPER; j += 8) {
        uint64_t fifth = fields(block + 16 + j % 32, j / 32, 1);
        npk_store_u64(to.codes + j, k_nibbles(block + 48, j) | fifth << 4);
    }
}

/* | nibbles 128 | high pairs 64 | 16 sc int8 | d f16 |   spans of 16; w = d * sc * (q - 32)
 * Each 64 bytes of nibbles hold 64 codes low and the next 64 high. */
static void unpack_q6_k(const uint8_t *block, unpacked to)
{
    float d = half_at(block + 208);
    for (unsigned i = 0; i < 16; i++)
        to.scale[i] = d * (float)(int8_t)block[192 + i];
#pragma GCC unroll 32
    for (unsigned j = 0; j < SUPER; j += 8) {
        uint64_t low = fields(block + j / 128 * 64 + j % 64, j / 64 % 2 * 4, 4);
        npk_store_u64(to.codes + j, less(low | pairs(block + 128, j) << 4, 32));
    }
}

/* The levels of the IQ4 types are whole numbers, so they pass as 8-bit codes. */
static void copy_iq4_levels(const uint8_t *bytes, uint8_t *restrict codes)
{
    static const int8_t levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                      1,    13,   25,  38,  53,  69,  89,  113};
    for (unsigned j = 0; j < 16; j++) {
        codes[j] = (uint8_t)levels[bytes[j] & 15];
        codes[j + 16] = (uint8_t)levels[bytes[j] >> 4];
    }
}

/* | d f16 | nibbles |   w = d * level */
static void unpack_iq4_nl(const uint8_t *block, unpacked to)
{
    *to.scale = half_at(block);
    *to.zero = 0;
    copy_iq4_levels(block + 2, to.codes);
}

/* | d f16 | high pairs of sc u16 | low nibbles of sc u32 | 8 x nibbles |
 * w = d * (sc - 32) * level */
static void unpack_iq4_xs(const uint8_t *block, unpacked to)
{
    float d = half_at(block);
    uint32_t high = npk_load_u16(block + 2), low = npk_load_u32(block + 4);
    for (size_t g = 0; g < 8; g++) {
        to.scale[g] = d * ((float)((low >> 4 * g & 15) | (high >> 2 * g & 3) << 4) - 32);
        to.zero[g] = 0;
        copy_iq4_levels(block + 8 + 16 * g, to.codes + 32 * g);
    }
}

static const npk_block_type types[] = {
    {NPK_BLOCK_F32, "F32", 1, 4, true, NPK_CODES_NONE},
    {NPK_BLOCK_F16, "F16", 1, 2, true, NPK_CODES_NONE},
    {NPK_BLOCK_Q4_0, "Q4_0", 32, 18, true, NPK_CODES_S4},
    {NPK_BLOCK_Q4_1, "Q4_1", 32, 20, true, NPK_CODES_U4},
    {NPK_BLOCK_Q5_0, "Q5_0", 32, 22, true, NPK_CODES_S8},
    {NPK_BLOCK_Q5_1, "Q5_1", 32, 24, true, NPK_CODES_NONE},
    {NPK_BLOCK_Q8_0, "Q8_0", 32, 34, true, NPK_CODES_S8},
    {9, "Q8_1", 32, 36, false, NPK_CODES_NONE},
    {NPK_BLOCK_Q2_K, "Q2_K", 256, 84, true, NPK_CODES_NONE},
    {NPK_BLOCK_Q3_K, "Q3_K", 256, 110, true, NPK_CODES_NONE},
    {NPK_BLOCK_Q4_K, "Q4_K", 256, 144, true, NPK_CODES_U4_K},
    {NPK_BLOCK_Q5_K, "Q5_K", 256, 176, true, NPK_CODES_NONE},
    {NPK_BLOCK_Q6_K, "Q6_K", 256, 210, true, NPK_CODES_NONE},
    {15, "Q8_K", 256, 292, false, NPK_CODES_NONE},
    {16, "IQ2_XXS", 256, 66, false, NPK_CODES_NONE},
    {17, "IQ2_XS", 256, 74, false, NPK_CODES_NONE},
    {18, "IQ3_XXS", 256, 98, false, NPK_CODES_NONE},
    {19, "IQ1_S", 256, 50, false, NPK_CODES_NONE},
    {NPK_BLOCK_IQ4_NL, "IQ4_NL", 32, 18, true, NPK_CODES_S8},
    {21, "IQ3_S", 256, 110, false, NPK_CODES_NONE},
    {22, "IQ2_S", 256, 82, false, NPK_CODES_NONE},
    {NPK_BLOCK_IQ4_XS, "IQ4_XS", 256, 136, true, NPK_CODES_S8},
    {24, "I8", 1, 1, false, NPK_CODES_NONE},
    {25, "I16", 1, 2, false, NPK_CODES_NONE},
    {26, "I32", 1, 4, false, NPK_CODES_NONE},
    {27, "I64", 1, 8, false, NPK_CODES_NONE},
    {28, "F64", 1, 8, false, NPK_CODES_NONE},
    {29, "IQ1_M", 256, 56, false, NPK_CODES_NONE},
    {NPK_BLOCK_BF16, "BF16", 1, 2, true, NPK_CODES_NONE},
    {34, "TQ1_0", 256, 54, false, NPK_CODES_NONE},
    {35, "TQ2_0", 256, 66, false, NPK_CODES_NONE},
    {36, "I2_S", 128, 32, false, NPK_CODES_NONE},
    {NPK_BLOCK_MXFP4, "MXFP4", 32, 17, true, NPK_CODES_MXFP4},
    {40, "NVFP4", 64, 36, false, NPK_CODES_NONE},
    {41, "Q1_0", 128, 18, false, NPK_CODES_NONE},
    {42, "Q2_0", 64, 18, false, NPK_CODES_NONE},
    {43, "F8_E4M3", 1, 1, false, NPK_CODES_NONE},
    {142, "PQ2_0", 128, 34, false, NPK_CODES_NONE},
    {143, "PTQ1_0", 128, 28, false, NPK_CODES_NONE},
};

const npk_block_type *npk_block_type_find(uint32_t id)
{
    for (size_t i = 0; i < NPK_COUNT(types); i++)
        if (types[i].id == id)
            return &types[i];
    return NULL;
}

/* Codes of Q2_K and Q3_K would fit a group, but not the second scale in each 32 weights. */
static uint32_t span_length(const npk_block_type *type)
{
    bool halves =
        type->id == NPK_BLOCK_Q2_K || type->id == NPK_BLOCK_Q3_K || type->id == NPK_BLOCK_Q6_K;
    return halves ? NPK_GROUP / 2 : NPK_GROUP;
}

static inline void each_block(void (*unpack_one)(const uint8_t *, unpacked),
                              const npk_block_type *type, const uint8_t *blocks, size_t count,
                              unpacked to)
{
    size_t weights = type->weights, bytes = type->bytes, spans = weights / span_length(type);
    for (size_t i = 0; i * weights < count; i++)
        unpack_one(blocks + i * bytes,
                   (unpacked){to.codes + i * weights, to.scale + i * spans, to.zero + i * spans});
}

/* A case for each type, so that the compiler builds its unpacker into the loop. */
static void unpack(npk_cpu cpu, const npk_block_type *type, const uint8_t *blocks, size_t count,
                   unpacked to)
{
    const npk_float_ops *ops = npk_float_ops_for(cpu);
    if (ops->unpack_q4 && (type->id == NPK_BLOCK_Q4_0 || type->id == NPK_BLOCK_Q4_1)) {
        ops->unpack_q4(blocks, count,
                       &(npk_groups){type->codes, 0, 0, to.codes, to.scale, to.zero});
        return;
    }

#define CASE(id, unpack_one)                                                                       \
    case id:                                                                                       \
        each_block(unpack_one, type, blocks, count, to);                                           \
        break

    switch (type->id) {
        CASE(NPK_BLOCK_Q4_0, unpack_q4_0);
        CASE(NPK_BLOCK_Q4_1, unpack_q4_1);
        CASE(NPK_BLOCK_Q5_0, unpack_q5_0);
        CASE(NPK_BLOCK_Q5_1, unpack_q5_1);
        CASE(NPK_BLOCK_Q8_0, unpack_q8_0);
        CASE(NPK_BLOCK_Q2_K, unpack_q2_k);
        CASE(NPK_BLOCK_Q3_K, unpack_q3_k);
        CASE(NPK_BLOCK_Q4_K, unpack_q4_k);
        CASE(NPK_BLOCK_Q5_K, unpack_q5_k);
        CASE(NPK_BLOCK_Q6_K, unpack_q6_k);
        CASE(NPK_BLOCK_IQ4_NL, unpack_iq4_nl);
        CASE(NPK_BLOCK_IQ4_XS, unpack_iq4_xs);
        CASE(NPK_BLOCK_MXFP4, unpack_mxfp4);
    default:
        break;
    }
#undef CASE
}

void npk_blocks_to_groups(npk_cpu cpu, const npk_block_type *type, const void *blocks,
                          const npk_groups *to)
{
    unpack(cpu, type, blocks, (size_t)to->rows * to->cols,
           (unpacked){to->codes, to->scale, to->zero});
}

void npk_blocks_to_floats(npk_cpu cpu, const npk_block_type *type, const void *blocks, size_t count,
                          float *to)
{
    if (type->weights == 1) {
        npk_float_type plain = type->id == NPK_BLOCK_F32   ? NPK_FLOAT_F32
                               : type->id == NPK_BLOCK_F16 ? NPK_FLOAT_F16
                                                           : NPK_FLOAT_BF16;
        npk_floats_widen(cpu, plain, blocks, count, to);
        return;
    }

    enum { STEP = 4 * SUPER };
    uint8_t codes[STEP];
    float scale[STEP / 16], zero[STEP / 16];
    bool has_zeros = type->id != NPK_BLOCK_Q3_K && type->id != NPK_BLOCK_Q6_K;
    npk_spans spans = {codes, NULL, scale, has_zeros ? zero : NULL, span_length(type)};
    for (size_t first = 0; first < count; first += STEP) {
        uint32_t some = (uint32_t)NPK_MIN(count - first, STEP);
        unpack(cpu, type, (const uint8_t *)blocks + first / type->weights * type->bytes, some,
               (unpacked){codes, scale, zero});
        if (type->codes == NPK_CODES_NONE)
            npk_spans_to_floats(cpu, &spans, some, to + first);
        else
            npk_groups_to_floats(cpu, &(npk_groups){type->codes, 1, some, codes, scale, zero},
                                 to + first);
    }
}
