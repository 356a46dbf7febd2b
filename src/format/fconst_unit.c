#include "base/checked.h"
#include "base/half.h"
#include "codec/ryzen.h"
#include "format/fconst.h"

enum { ZERO_POINT_BYTES = 64, BF16_EXPONENT = 0x7F80 };

npk_fconst_unit npk_fconst_unit_of(uint32_t cols, uint32_t block, bool paired)
{
    npk_fconst_unit unit = {.cols = cols, .block = block, .slots = paired ? 64 : 32};
    unit.subvolume_bytes = unit.slots * block / 2 + ZERO_POINT_BYTES + 2 * unit.slots;
    unit.lead_bytes = (block == 32 ? 4 : 2) * unit.subvolume_bytes;
    unit.bytes = unit.lead_bytes + 2 * (uint64_t)(cols / block) * unit.subvolume_bytes;
    return unit;
}

uint64_t npk_fconst_matrix_bytes(const npk_fconst_unit *unit, uint32_t rows)
{
    return NPK_DIV_UP(rows, NPK_FCONST_UNIT_ROWS) * unit->bytes;
}

const uint8_t *npk_first_nonzero(const uint8_t *bytes, size_t size)
{
    if (npk_all_zero(bytes, size))
        return NULL;
    while (!*bytes)
        bytes++;
    return bytes;
}

/* Inlined for each block size, so that a row's parameters take one store each. */
static inline const uint8_t *decode_parameters(const uint8_t *zero_points, const uint8_t *scales,
                                               size_t block_index, size_t groups,
                                               const npk_groups *out)
{
    const npk_groups to = *out;
    for (size_t row = 0; row < NPK_BAND_ROWS; row++) {
        uint16_t scale = npk_load_u16(scales + 2 * row);
        if ((scale & BF16_EXPONENT) == BF16_EXPONENT)
            return scales + 2 * row;
        npk_groups_set_block(&to, row * (to.cols / NPK_GROUP) + block_index * groups, groups,
                             npk_bf16_to_f32(scale), npk_nibble(zero_points, row));
    }
    return NULL;
}

const uint8_t *npk_fconst_decode(npk_cpu cpu, const npk_fconst_unit *unit, const uint8_t *bytes,
                                 uint32_t half, uint32_t first_slot, const npk_groups *out)
{
    size_t block = unit->block, used = unit->slots / 2;
    for (size_t i = 0; i < unit->cols / block; i++) {
        const uint8_t *codes = bytes + unit->lead_bytes + (2 * i + half) * unit->subvolume_bytes;
        for (size_t row = 0; row < NPK_BAND_ROWS; row += 8)
            npk_nibbles_transpose(cpu, codes + (first_slot + row) * block / 2, block,
                                  out->codes + row * out->cols + i * block, out->cols);

        const uint8_t *section = codes + unit->slots * block / 2;
        const uint8_t *zero_points = section + first_slot / 2;
        const uint8_t *scales = section + ZERO_POINT_BYTES + 2 * first_slot;
        const uint8_t *wrong = npk_first_nonzero(section + used, ZERO_POINT_BYTES - used);
        if (!wrong)
            wrong = block == NPK_GROUP ? decode_parameters(zero_points, scales, i, 1, out)
                                       : decode_parameters(zero_points, scales, i, 4, out);
        if (wrong)
            return wrong;
    }
    return NULL;
}

bool npk_fconst_is_scale(const npk_fconst_unit *unit, uint64_t at)
{
    return at % unit->subvolume_bytes >= unit->subvolume_bytes - 2 * unit->slots;
}

const uint8_t *npk_fconst_bias(const npk_fconst_unit *unit, const uint8_t *lead,
                               uint32_t first_slot, float bias[NPK_FCONST_UNIT_ROWS])
{
    memset(bias, 0, NPK_FCONST_UNIT_ROWS * sizeof *bias);
    if (unit->block == 32) /* where a bias would lie at this size has never been seen */
        return npk_first_nonzero(lead, unit->lead_bytes);
    for (size_t half = 0; half < 2; half++, lead += unit->subvolume_bytes) {
        for (size_t row = 0; row < NPK_BAND_ROWS; row++)
            *bias++ = npk_bf16_to_f32(npk_load_u16(lead + 2 * (first_slot + row)));
        size_t used = 2 * (size_t)unit->slots;
        const uint8_t *wrong = npk_first_nonzero(lead + used, unit->subvolume_bytes - used);
        if (wrong)
            return wrong;
    }
    return NULL;
}
