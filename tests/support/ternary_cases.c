#include "support/ternary_cases.h"

#include "base/checked.h"
#include "base/random.h"

enum { DRAW_CODES, DRAW_SCALES, DRAW_ACTIVATIONS };

const ternary_case ternary_cases[TERNARY_CASES] = {
    {"smallest", 256, 1024, 1, 8, 2, 5, false, 0, false},
    {"negative", 768, 3072, 2, 6, 3, 7, true, 0, false},
    {"subnormal", 1024, 2048, 4, 0, 3, 3, true, 11, false},
    {"paired", 1536, 2048, 14, 7, 3, 5, true, 0, true},
    {"pad_both", 384, 30, 5, 8, 2, 5, true, 0, false},
    {"pad_rows", 512, 1000, 6, 8, 2, 5, false, 0, false},
    {"pad_k", 640, 1024, 7, 8, 2, 5, false, 0, false},
    {"zero_blocks", 2048, 1024, 8, 8, 3, 5, true, 16, false},
    {"too_wide", 512, 1024, 9, 5, 8, 1, false, 0, false},
    {"mode1", 17408, 1024, 10, 6, 5, 3, false, 0, false},
    {"ffn_gate", 5120, 17408, 11, 7, 2, 3, false, 0, false},
};

const ternary_case *ternary_case_named(const char *name)
{
    const ternary_case *c = ternary_cases;
    while (c < ternary_cases + TERNARY_CASES && strcmp(c->name, name) != 0)
        c++;
    require(c < ternary_cases + TERNARY_CASES);
    return c;
}

uint32_t ternary_case_padded_rows(const ternary_case *c)
{
    return NPK_ROUND_UP(c->rows, NPK_T2_ROWS);
}

uint32_t ternary_case_padded_cols(const ternary_case *c)
{
    return NPK_ROUND_UP(c->cols, NPK_T2_COLS);
}

size_t ternary_case_t2_bytes(const ternary_case *c)
{
    return ternary_case_padded_rows(c) / NPK_T2_ROWS * npk_t2_band_bytes(c->cols);
}

uint16_t ternary_case_group(const ternary_case *c, uint32_t row, uint32_t group, int8_t *codes)
{
    uint64_t first = (uint64_t)row * c->cols + (uint64_t)group * NPK_T2_GROUP;
    uint64_t seed = c->seed;
    uint64_t r = npk_draw(seed, DRAW_SCALES, first / NPK_T2_GROUP - (c->paired ? group % 2 : 0));
    if (c->zero_one_in && (r >> 32 & 0xFFFF) % c->zero_one_in == 0) {
        memset(codes, 0, NPK_T2_GROUP);
        return 0;
    }
    for (size_t j = 0; j < NPK_T2_GROUP; j++)
        codes[j] = (int8_t)((int)(npk_draw(seed, DRAW_CODES, first + j) % 3) - 1);
    uint64_t exponent =
        c->exponent_low + row % c->exponent_skew + (r >> 16 & 0xFFFF) % c->exponent_span;
    return (uint16_t)((c->negative ? r >> 63 : 0) << 15 | exponent << 10 | (r & 0x3FF));
}

uint8_t *ternary_case_t2(const ternary_case *c)
{
    uint8_t *t2 = malloc(ternary_case_t2_bytes(c));
    require(t2);
    int8_t codes[NPK_T2_GROUP];
    for (uint32_t row = 0; row < c->rows; row++) {
        uint8_t *band = t2 + row / NPK_T2_ROWS * npk_t2_band_bytes(c->cols);
        if (row % NPK_T2_ROWS == 0)
            npk_t2_fill_padding(band, c->cols);
        for (uint32_t group = 0; group < c->cols / NPK_T2_GROUP; group++) {
            npk_t2_set_scale(band, row % NPK_T2_ROWS, group,
                             ternary_case_group(c, row, group, codes));
            uint8_t *bytes = band + npk_t2_code_offset(row % NPK_T2_ROWS, group * NPK_T2_GROUP);
            for (const int8_t *four = codes; four < codes + NPK_T2_GROUP; four += 4)
                *bytes++ =
                    (uint8_t)(NPK_T2_ZEROS + four[0] + 4 * four[1] + 16 * four[2] + 64 * four[3]);
        }
    }
    return t2;
}

uint8_t *ternary_case_source(const ternary_case *c, const npk_ternary_type *type, size_t *size)
{
    *size = c->rows * npk_ternary_row_bytes(type, c->cols);
    uint8_t *source = malloc(*size), *block = source;
    int8_t *codes = malloc(c->cols);
    require(source && codes);
    for (uint32_t row = 0; row < c->rows; row++) {
        uint16_t scale = 0;
        for (uint32_t col = 0, made = 0; col < c->cols; col += type->block_weights) {
            for (; made < col + type->block_weights; made += NPK_T2_GROUP)
                scale = ternary_case_group(c, row, made / NPK_T2_GROUP, codes + made);
            npk_ternary_encode_block(type, codes + col, scale, block);
            block += type->block_bytes;
        }
    }
    free(codes);
    return source;
}

/* The last row follows the signs of weight row 0, to make one sum very large. */
int8_t *ternary_case_activations(const ternary_case *c)
{
    size_t stride = ternary_case_padded_cols(c), last = TERNARY_CASE_ACTIVATION_ROWS - 1;
    int8_t *activations = calloc(TERNARY_CASE_ACTIVATION_ROWS, stride);
    require(activations);
    for (size_t m = 0; m < last; m++)
        for (size_t k = 0; k < c->cols; k++)
            activations[m * stride + k] =
                (int8_t)((int)(npk_draw(c->seed, DRAW_ACTIVATIONS, m * c->cols + k) % 255) - 127);
    int8_t *extreme = activations + last * stride;
    for (uint32_t col = 0; col < c->cols; col += NPK_T2_GROUP)
        ternary_case_group(c, 0, col / NPK_T2_GROUP, extreme + col);
    for (size_t k = 0; k < c->cols; k++)
        extreme[k] = (int8_t)(127 * extreme[k]);
    return activations;
}
