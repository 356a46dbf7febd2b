#include "codec/ternary_sources.h"

#include <math.h>

#include "base/half.h"
#include "base/text.h"
#include "codec/t2_ops.h"

const npk_ternary_type npk_ternary_types[NPK_TERNARY_TYPES] = {
    {NPK_TERNARY_PTQ1_0, "PTQ1_0", "ptq1_0", 143, 128, 28, 0, 26, 0},
    {NPK_TERNARY_PQ2_0, "PQ2_0", "pq2_0", 142, 128, 34, 2, 0, 0},
    {NPK_TERNARY_Q2_0, "Q2_0", "q2_0", 42, 64, 18, 2, 0, 0},
    {NPK_TERNARY_Q2_0_G128, "Q2_0", "q2_0_g128", 42, 128, 34, 2, 0, 0},
    {NPK_TERNARY_Q1_0, "Q1_0", "q1_0", 41, 128, 18, 2, 0, 0},
    {NPK_TERNARY_TQ1_0, "TQ1_0", "tq1_0", 34, 256, 54, 0, 52, 0},
    {NPK_TERNARY_TQ2_0, "TQ2_0", "tq2_0", 35, 256, 66, 0, 64, 0},
    {NPK_TERNARY_I2_S, "I2_S", "i2_s", 36, 128, 32, 0, 0, 32},
};

const npk_ternary_type *npk_ternary_find(uint32_t gguf_id, uint32_t block_weights)
{
    if (gguf_id == 42 && block_weights == 128)
        return &npk_ternary_types[NPK_TERNARY_Q2_0_G128];
    for (size_t i = 0; i < NPK_TERNARY_TYPES; i++)
        if (npk_ternary_types[i].gguf_id == gguf_id)
            return &npk_ternary_types[i];
    return NULL;
}

const npk_ternary_type *npk_ternary_named(const char *option)
{
    for (size_t i = 0; i < NPK_TERNARY_TYPES; i++)
        if (npk_equal(npk_ternary_types[i].option, option))
            return &npk_ternary_types[i];
    return NULL;
}

npk_status npk_ternary_check_cols(const npk_ternary_type *type, uint32_t cols, npk_error *err)
{
    uint32_t unit = type->block_weights > NPK_T2_GROUP ? type->block_weights : NPK_T2_GROUP;
    if (cols % unit)
        return npk_refuse(err, "rows of %u weights; %s needs a multiple of %u to become t2", cols,
                          type->name, unit);
    return NPK_OK;
}

npk_status npk_ternary_tensor_scale(float scale, bool round, uint16_t *bits, npk_error *err)
{
    *bits = npk_f32_to_f16(scale);
    float nearest = npk_f16_to_f32(*bits);
    if (!isfinite(nearest) || (nearest == 0 && scale != 0))
        return npk_refuse(err, "the I2_S scale is %.9g; expected a number within fp16's range",
                          scale);
    if (nearest != scale && !round)
        return npk_refuse(err,
                          "the I2_S scale %.9g is not exactly an fp16, which t2 needs; give "
                          "--round-scale to use %.9g",
                          scale, nearest);
    return NPK_OK;
}

/* A block is a list of runs. In a run of `width` bytes, weight j is field j / width of byte
 * j % width. PQ2_0, Q2_0 and Q1_0 hold their weights in plain order instead. */
typedef struct {
    unsigned width, fields;
} run;

static const run ptq1_0_runs[3] = {{16, 5}, {8, 5}, {2, 4}};
static const run tq1_0_runs[3] = {{32, 5}, {16, 5}, {4, 4}};

/* A base-3 byte is a fraction of 256: multiplying by 3 moves the next digit out of its top. */
static void read_base3(const uint8_t *bytes, const run runs[3], uint8_t *lanes)
{
    for (const run *r = runs; r < runs + 3; bytes += r->width, r++)
        for (unsigned digit = 0, power = 1; digit < r->fields; digit++, power *= 3)
            for (unsigned i = 0; i < r->width; i++)
                *lanes++ = (uint8_t)((bytes[i] * power & 255) * 3 >> 8);
}

static void write_base3(const int8_t *codes, const run runs[3], uint8_t *bytes)
{
    for (const run *r = runs; r < runs + 3; codes += (size_t)r->width * r->fields, r++) {
        for (unsigned i = 0; i < r->width; i++) {
            int value = 0;
            for (unsigned digit = 0; digit < 5; digit++)
                value = 3 * value + (digit < r->fields ? codes[digit * r->width + i] + 1 : 0);
            *bytes++ = (uint8_t)((256 * value + 242) / 243);
        }
    }
}

static void put_group(const uint8_t *lanes, uint16_t scale, uint8_t *band, uint32_t row,
                      uint32_t group)
{
    uint8_t *codes = band + npk_t2_code_offset(row, group * NPK_T2_GROUP);
    for (size_t i = 0; i < NPK_T2_GROUP_BYTES; i++, lanes += 4)
        codes[i] = (uint8_t)(lanes[0] | lanes[1] << 2 | lanes[2] << 4 | lanes[3] << 6);
    npk_t2_set_scale(band, row, group, scale);
}

static void decode_ptq1_0(const uint8_t *source, uint32_t groups, uint8_t *band, uint32_t row)
{
    uint8_t lanes[NPK_T2_GROUP];
    for (uint32_t group = 0; group < groups; group++, source += 28) {
        read_base3(source, ptq1_0_runs, lanes);
        put_group(lanes, npk_load_u16(source + 26), band, row, group);
    }
}

static void decode_tq1_0(const uint8_t *source, uint32_t groups, uint8_t *band, uint32_t row)
{
    uint8_t lanes[2 * NPK_T2_GROUP];
    for (uint32_t group = 0; group < groups; group += 2, source += 54) {
        read_base3(source, tq1_0_runs, lanes);
        put_group(lanes, npk_load_u16(source + 52), band, row, group);
        put_group(lanes + NPK_T2_GROUP, npk_load_u16(source + 52), band, row, group + 1);
    }
}

static void decode_tq2_0(const uint8_t *source, uint32_t groups, uint8_t *band, uint32_t row)
{
    uint8_t lanes[NPK_T2_GROUP];
    for (uint32_t group = 0; group < groups; group++) {
        const uint8_t *block = source + (size_t)(group / 2) * 66;
        for (unsigned j = 0; j < NPK_T2_GROUP; j++)
            lanes[j] = (block[group % 2 * 32 + j % 32] >> 2 * (j / 32)) & 3;
        put_group(lanes, npk_load_u16(block + 64), band, row, group);
    }
}

static void decode_i2_s(const uint8_t *source, uint32_t groups, uint8_t *band, uint32_t row)
{
    uint8_t lanes[NPK_T2_GROUP];
    for (uint32_t group = 0; group < groups; group++, source += 32) {
        for (unsigned j = 0; j < NPK_T2_GROUP; j++)
            lanes[j] = (source[j % 32] >> 2 * (3 - j / 32)) & 3;
        put_group(lanes, 0, band, row, group);
    }
}

static void decode_q1_0(const uint8_t *source, uint32_t groups, uint8_t *band, uint32_t row)
{
    uint8_t lanes[NPK_T2_GROUP];
    for (uint32_t group = 0; group < groups; group++, source += 18) {
        for (unsigned j = 0; j < NPK_T2_GROUP; j++)
            lanes[j] = (uint8_t)(((source[2 + j / 8] >> j % 8) & 1) << 1);
        put_group(lanes, npk_load_u16(source), band, row, group);
    }
}

static void decode_pq2_0(const uint8_t *source, uint32_t groups, uint8_t *band, uint32_t row)
{
    for (uint32_t group = 0; group < groups; group++, source += 34) {
        memcpy(band + npk_t2_code_offset(row, group * NPK_T2_GROUP), source + 2, 32);
        npk_t2_set_scale(band, row, group, npk_load_u16(source));
    }
}

static bool is_all_zeros(const uint8_t block[18])
{
    const uint64_t zeros = 0x5555555555555555u;
    return npk_load_u64(block + 2) == zeros && npk_load_u64(block + 10) == zeros;
}

/* Two blocks make a group. A block of zeros takes whatever scale the other has. */
static npk_status decode_q2_0(const uint8_t *source, uint32_t groups, uint8_t *band, uint32_t row,
                              uint32_t label, npk_error *err)
{
    for (uint32_t group = 0; group < groups; group++, source += 36) {
        uint16_t scale = npk_load_u16(source), other = npk_load_u16(source + 18);
        if (scale != other && !is_all_zeros(source + 18)) {
            if (!is_all_zeros(source))
                return npk_refuse(err,
                                  "row %u, group %u: its two Q2_0 blocks of 64 have the scales %g "
                                  "and %g; t2 needs one for all 128 weights. Use a file of this "
                                  "model in groups of 128, such as PQ2_0",
                                  label, group, npk_f16_to_f32(scale), npk_f16_to_f32(other));
            scale = other;
        }
        uint8_t *codes = band + npk_t2_code_offset(row, group * NPK_T2_GROUP);
        memcpy(codes, source + 2, 16);
        memcpy(codes + 16, source + 20, 16);
        npk_t2_set_scale(band, row, group, scale);
    }
    return NPK_OK;
}

/* NULL for blocks of 64, whose decoder can fail. */
static npk_row_decoder decoder_for(npk_cpu cpu, npk_ternary_id id)
{
    static const npk_row_decoder plain[NPK_TERNARY_TYPES] = {
        [NPK_TERNARY_PTQ1_0] = decode_ptq1_0,   [NPK_TERNARY_PQ2_0] = decode_pq2_0,
        [NPK_TERNARY_Q2_0_G128] = decode_pq2_0, [NPK_TERNARY_Q1_0] = decode_q1_0,
        [NPK_TERNARY_TQ1_0] = decode_tq1_0,     [NPK_TERNARY_TQ2_0] = decode_tq2_0,
        [NPK_TERNARY_I2_S] = decode_i2_s,
    };
    npk_row_decoder best = NPK_UP_TO_AVX2(cpu, plain, npk_row_decoders_avx2)[id];
    return best ? best : plain[id];
}

/* A +2 arrives in the band as t2's reserved code. */
static npk_status settle_twos(npk_cpu cpu, const npk_ternary_rows *rows, uint8_t *band,
                              uint32_t tile_row, npk_error *err)
{
    uint64_t twos = 0;
    for (uint32_t col = 0; col < rows->cols; col += NPK_T2_COLS)
        twos += npk_t2_count_reserved_bytes(cpu, band + npk_t2_code_offset(tile_row, col),
                                            (size_t)rows->count * NPK_T2_ROW_BYTES);
    for (uint32_t row = 0; twos && row < rows->count; row++) {
        for (uint32_t col = 0; col < rows->cols; col++) {
            if (npk_t2_lane(band, tile_row + row, col) != NPK_T2_RESERVED)
                continue;
            if (!rows->clamped)
                return npk_refuse(err,
                                  "row %u, group %u holds the %s code +2 at column %u; expected "
                                  "-1, 0 or +1. Give --clamp to turn every +2 into +1",
                                  rows->first + row, col / NPK_T2_GROUP, rows->type->name, col);
            npk_t2_set_code(band, tile_row + row, col, 1);
            ++*rows->clamped;
        }
    }
    return NPK_OK;
}

npk_status npk_ternary_decode(npk_cpu cpu, const npk_ternary_rows *rows, uint8_t *band,
                              uint32_t tile_row, npk_error *err)
{
    npk_ternary_id id = rows->type->id;
    NPK_TRY(npk_ternary_check_cols(rows->type, rows->cols, err));
    npk_row_decoder decode = decoder_for(cpu, id);
    uint32_t groups = rows->cols / NPK_T2_GROUP;
    size_t row_bytes = npk_ternary_row_bytes(rows->type, rows->cols);
    for (uint32_t row = 0; row < rows->count; row++) {
        const uint8_t *source = rows->data + row * row_bytes;
        if (decode)
            decode(source, groups, band, tile_row + row);
        else
            NPK_TRY(decode_q2_0(source, groups, band, tile_row + row, rows->first + row, err));
        for (uint32_t group = 0; id == NPK_TERNARY_I2_S && group < groups; group++)
            npk_t2_set_scale(band, tile_row + row, group, rows->tensor_scale);
    }
    NPK_TRY(npk_t2_check_scales(band, tile_row, rows->count, rows->cols, rows->first, err));
    if (id == NPK_TERNARY_PTQ1_0 || id == NPK_TERNARY_TQ1_0 || id == NPK_TERNARY_Q1_0)
        return NPK_OK; /* these cannot spell +2 */
    return settle_twos(cpu, rows, band, tile_row, err);
}

static void write_lanes(npk_ternary_id id, const int8_t *codes, unsigned count, uint8_t *bytes)
{
    for (unsigned j = 0; j < count; j++) {
        unsigned lane = (unsigned)(codes[j] + 1);
        if (id == NPK_TERNARY_Q1_0)
            bytes[j / 8] |= (uint8_t)((lane != 0) << j % 8);
        else if (id == NPK_TERNARY_TQ2_0)
            bytes[j / 128 * 32 + j % 32] |= (uint8_t)(lane << 2 * (j % 128 / 32));
        else if (id == NPK_TERNARY_I2_S)
            bytes[j % 32] |= (uint8_t)(lane << 2 * (3 - j / 32));
        else
            bytes[j / 4] |= (uint8_t)(lane << 2 * (j % 4));
    }
}

void npk_ternary_encode_block(const npk_ternary_type *type, const int8_t *codes, uint16_t scale,
                              uint8_t *block)
{
    memset(block, 0, type->block_bytes);
    if (type->id != NPK_TERNARY_I2_S)
        npk_store_u16(block + type->scale_at, scale);
    if (type->id == NPK_TERNARY_PTQ1_0 || type->id == NPK_TERNARY_TQ1_0)
        write_base3(codes, type->id == NPK_TERNARY_PTQ1_0 ? ptq1_0_runs : tq1_0_runs, block);
    else
        write_lanes(type->id, codes, type->block_weights, block + type->codes_at);
}
