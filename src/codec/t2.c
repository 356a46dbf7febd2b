#include "codec/t2.h"

#include "base/half.h"
#include "codec/t2_ops.h"

static uint64_t count_reserved(const uint8_t *codes, size_t size)
{
    uint64_t count = 0;
    for (size_t at = 0; at < size; at += 8) {
        uint64_t lanes = npk_load_u64(codes + at);
        for (uint64_t both = lanes & lanes >> 1 & 0x5555555555555555u; both; both &= both - 1)
            count++;
    }
    return count;
}

static void group_to_floats(const uint8_t *codes, uint16_t scale, float *out)
{
    float d = npk_f16_to_f32(scale);
    const float values[4] = {-d, 0.0f * d, d, 0.0f * d};
    for (unsigned k = 0; k < NPK_T2_GROUP; k++)
        out[k] = values[(codes[k / 4] >> 2 * (k % 4)) & 3];
}

static void group_to_bytes(const uint8_t *codes, uint8_t *out)
{
    static const uint8_t values[4] = {0, 1, 2, 1};
    for (unsigned k = 0; k < NPK_T2_GROUP; k++)
        out[k] = values[(codes[k / 4] >> 2 * (k % 4)) & 3];
}

static const npk_t2_ops *ops_for(npk_cpu cpu)
{
    static const npk_t2_ops plain = {count_reserved, group_to_floats, group_to_bytes};
    return NPK_UP_TO_AVX2(cpu, &plain, &npk_t2_ops_avx2);
}

void npk_t2_fill_padding(uint8_t *band, uint32_t cols)
{
    for (size_t at = 0; at < npk_t2_band_bytes(cols); at += NPK_T2_TILE_BYTES) {
        memset(band + at, NPK_T2_ZEROS, NPK_T2_CODE_BYTES);
        memset(band + at + NPK_T2_CODE_BYTES, 0, NPK_T2_TILE_BYTES - NPK_T2_CODE_BYTES);
    }
}

static bool group_is_padding(const uint8_t *band, uint32_t row, uint32_t group)
{
    const uint8_t *codes = band + npk_t2_code_offset(row, group * NPK_T2_GROUP);
    unsigned differences = npk_t2_scale(band, row, group);
    for (size_t i = 0; i < NPK_T2_GROUP_BYTES; i++)
        differences |= codes[i] ^ (unsigned)NPK_T2_ZEROS;
    return !differences;
}

bool npk_t2_padding_is_clean(const uint8_t *band, uint32_t rows, uint32_t cols)
{
    uint32_t groups = 2 * npk_t2_tiles(cols);
    for (uint32_t row = 0; row < NPK_T2_ROWS; row++)
        for (uint32_t group = row < rows ? cols / NPK_T2_GROUP : 0; group < groups; group++)
            if (!group_is_padding(band, row, group))
                return false;
    return true;
}

uint64_t npk_t2_count_reserved_bytes(npk_cpu cpu, const uint8_t *codes, size_t size)
{
    return ops_for(cpu)->count_reserved(codes, size);
}

uint64_t npk_t2_count_reserved(npk_cpu cpu, const uint8_t *tiles, size_t count)
{
    uint64_t reserved = 0;
    for (size_t i = 0; i < count; i++)
        reserved += ops_for(cpu)->count_reserved(tiles + i * NPK_T2_TILE_BYTES, NPK_T2_CODE_BYTES);
    return reserved;
}

npk_status npk_t2_check_codes(npk_cpu cpu, const uint8_t *band, uint32_t first, uint32_t count,
                              uint32_t cols, uint32_t label, npk_error *err)
{
    uint64_t reserved = 0;
    for (uint32_t col = 0; col < cols; col += NPK_T2_COLS)
        reserved += ops_for(cpu)->count_reserved(band + npk_t2_code_offset(first, col),
                                                 (size_t)count * NPK_T2_ROW_BYTES);
    for (uint32_t row = 0; reserved && row < count; row++)
        for (uint32_t col = 0; col < cols; col++)
            if (npk_t2_lane(band, first + row, col) == NPK_T2_RESERVED)
                return npk_refuse(err,
                                  "row %u, column %u holds the reserved code; expected -1, 0 or "
                                  "+1. The data is damaged or not in the stated format",
                                  label + row, col);
    return NPK_OK;
}

npk_status npk_t2_check_scales(const uint8_t *band, uint32_t first, uint32_t count, uint32_t cols,
                               uint32_t label, npk_error *err)
{
    uint32_t groups = cols / NPK_T2_GROUP, carries = 0;
    for (uint32_t group = 0; group < groups; group += 2) {
        const uint8_t *pairs = band + npk_t2_scale_offset(first, group);
        for (size_t row = 0; row < count; row++) /* an exponent of 31 carries into the sign */
            carries |= (npk_load_u32(pairs + 4 * row) & 0x7C007C00) + 0x04000400;
    }
    for (uint32_t row = 0; (carries & 0x80008000) && row < count; row++) {
        for (uint32_t group = 0; group < groups; group++) {
            unsigned magnitude = npk_t2_scale(band, first + row, group) & 0x7FFFu;
            if (magnitude >= 0x7C00)
                return npk_refuse(err,
                                  "row %u, group %u has a scale that is %s; expected a finite "
                                  "one. The data is damaged or not in the stated format",
                                  label + row, group, magnitude > 0x7C00 ? "NaN" : "infinite");
        }
    }
    return NPK_OK;
}

void npk_t2_to_floats(npk_cpu cpu, const uint8_t *band, uint32_t first, uint32_t count,
                      uint32_t cols, float *out)
{
    const npk_t2_ops *ops = ops_for(cpu);
    for (uint32_t row = first; row < first + count; row++)
        for (uint32_t col = 0; col < cols; col += NPK_T2_GROUP, out += NPK_T2_GROUP)
            ops->group_to_floats(band + npk_t2_code_offset(row, col),
                                 npk_t2_scale(band, row, col / NPK_T2_GROUP), out);
}

void npk_t2_to_groups(npk_cpu cpu, const uint8_t *band, uint32_t first, const npk_groups *out)
{
    const npk_t2_ops *ops = ops_for(cpu);
    size_t weight = 0;
    for (uint32_t row = first; row < first + out->rows; row++) {
        for (uint32_t col = 0; col < out->cols; col += NPK_T2_GROUP, weight += NPK_T2_GROUP) {
            float d = npk_f16_to_f32(npk_t2_scale(band, row, col / NPK_T2_GROUP));
            ops->group_to_bytes(band + npk_t2_code_offset(row, col), out->codes + weight);
            for (size_t i = 0; i < NPK_T2_GROUP / NPK_GROUP; i++) {
                out->scale[weight / NPK_GROUP + i] = d;
                out->zero[weight / NPK_GROUP + i] = -d;
            }
        }
    }
}

void npk_t2_copy_group(uint8_t *to, uint32_t to_group, const uint8_t *from, uint32_t from_group)
{
    for (uint32_t row = 0; row < NPK_T2_ROWS; row++) {
        memcpy(to + npk_t2_code_offset(row, to_group * NPK_T2_GROUP),
               from + npk_t2_code_offset(row, from_group * NPK_T2_GROUP), NPK_T2_GROUP_BYTES);
        npk_t2_set_scale(to, row, to_group, npk_t2_scale(from, row, from_group));
    }
}
