/* The ternary codecs: t2, the GGUF types, and tiles of images. */
#include "checkasm.h"

#include "codec/t2_ops.h"
#include "codec/ternary_sources.h"

enum { SCALE_BYTES = NPK_T2_TILE_BYTES - NPK_T2_CODE_BYTES };

/* Clears one bit of the exponent, in any fp16 that would not be finite. */
static void make_finite(uint8_t *scale)
{
    if ((scale[1] & 0x7C) == 0x7C)
        scale[1] &= 0xBF;
}

static uint8_t *random_band(checkasm *c, uint32_t cols)
{
    uint8_t *band = checkasm_random(c, npk_t2_band_bytes(cols));
    for (uint32_t i = 0; i < NPK_T2_ROWS * 2 * npk_t2_tiles(cols); i++)
        make_finite(band + npk_t2_scale_offset(i % NPK_T2_ROWS, i / NPK_T2_ROWS));
    return band;
}

CHECKASM(t2_count_reserved)
{
    for (size_t size = 32; size <= 320; size += 32) {
        checkasm_case(c, "%zu bytes", size);
        uint8_t *codes = checkasm_random(c, size);
        assert_int_equal(npk_t2_count_reserved_bytes(c->cpu, codes, size),
                         npk_t2_count_reserved_bytes(NPK_CPU_SCALAR, codes, size));
        memset(codes, 0x66, size); /* bits 1 and 2 are neighbours, but in different lanes */
        assert_int_equal(npk_t2_count_reserved_bytes(c->cpu, codes, size), 0);
        for (size_t lane = 0; lane < 4 * size; lane++) {
            codes[lane / 4] |= (uint8_t)(3 << 2 * (lane % 4));
            assert_int_equal(npk_t2_count_reserved_bytes(c->cpu, codes, size), 1);
            codes[lane / 4] = 0x66;
        }
    }
}

CHECKASM(t2_to_floats_and_groups)
{
    for (uint32_t cols = 128; cols <= 640; cols += 128) {
        uint32_t first = cols / 128, count = NPK_T2_ROWS - first;
        checkasm_case(c, "%u columns", cols);
        const uint8_t *band = random_band(c, cols);
        size_t size = sizeof(float) * count * cols;
        void *want = checkasm_output(c, size), *got = checkasm_output(c, size);
        npk_t2_to_floats(NPK_CPU_SCALAR, band, first, count, cols, want);
        npk_t2_to_floats(c->cpu, band, first, count, cols, got);
        checkasm_same(c, want, got, size);

        npk_groups plain = npk_groups_over(want, NPK_CODES_U4, count, cols);
        npk_groups fast = npk_groups_over(got, NPK_CODES_U4, count, cols);
        npk_t2_to_groups(NPK_CPU_SCALAR, band, first, &plain);
        npk_t2_to_groups(c->cpu, band, first, &fast);
        checkasm_same(c, want, got, size);
    }
}

static void check_source(checkasm *c, const npk_ternary_type *type, uint32_t cols)
{
    enum { ROWS = 29 };
    npk_error err;
    checkasm_case(c, "%s, %u columns", type->option, cols);
    size_t size = ROWS * npk_ternary_row_bytes(type, cols), band_bytes = npk_t2_band_bytes(cols);
    uint8_t *data = checkasm_random(c, size);
    for (size_t at = type->scale_at; at < size; at += type->block_bytes) {
        make_finite(data + at);
        if (type->block_weights < NPK_T2_GROUP)
            npk_store_u16(data + at, npk_load_u16(data));
    }
    uint64_t want_clamped = 0, got_clamped = 0;
    uint8_t *want = checkasm_output(c, band_bytes), *got = checkasm_output(c, band_bytes);
    npk_t2_fill_padding(want, cols);
    npk_t2_fill_padding(got, cols);
    npk_ternary_rows rows = {type, data, 0, ROWS, cols, 0x2155, &want_clamped};
    assert_ok(npk_ternary_decode(NPK_CPU_SCALAR, &rows, want, 2, &err));
    rows.clamped = &got_clamped;
    assert_ok(npk_ternary_decode(c->cpu, &rows, got, 2, &err));
    checkasm_same(c, want, got, band_bytes);
    assert_int_equal(got_clamped, want_clamped);
}

CHECKASM(ternary_sources)
{
    for (size_t id = 0; id < NPK_TERNARY_TYPES; id++)
        for (uint32_t cols = 128; cols <= 2304; cols += 128)
            if (cols % npk_ternary_types[id].block_weights == 0)
                check_source(c, &npk_ternary_types[id], cols);
}

typedef void (*reorder_fn)(const uint8_t *from, uint8_t *to);

static void check_reorder(checkasm *c, const char *name, reorder_fn plain, reorder_fn fast,
                          size_t size)
{
    checkasm_case(c, "%s", name);
    const uint8_t *from = checkasm_random(c, NPK_T2_CODE_BYTES);
    uint8_t *want = checkasm_output(c, size), *got = checkasm_output(c, size);
    plain(from, want);
    fast(from, got);
    checkasm_same(c, want, got, size);
}

CHECKASM(image_codes)
{
    const npk_image_ops *plain = npk_image_ops_for(NPK_CPU_SCALAR),
                        *fast = npk_image_ops_for(c->cpu);
    for (size_t v = 0; v < 2; v++) {
        check_reorder(c, "to t2s", plain->t2_to_t2s[v], fast->t2_to_t2s[v], NPK_T2_CODE_BYTES);
        check_reorder(c, "to t2", plain->t2s_to_t2[v], fast->t2s_to_t2[v], NPK_T2_CODE_BYTES);
        check_reorder(c, "to int4", plain->t2s_to_int4[v], fast->t2s_to_int4[v],
                      NPK_PB16I_CODE_BYTES);
    }
    checkasm_case(c, "from int4");
    const uint8_t *int4 = checkasm_random(c, NPK_PB16I_CODE_BYTES);
    uint8_t *want = checkasm_output(c, NPK_T2_CODE_BYTES);
    uint8_t *got = checkasm_output(c, NPK_T2_CODE_BYTES);
    assert_int_equal(fast->int4_to_t2s2(int4, got), plain->int4_to_t2s2(int4, want));
    checkasm_same(c, want, got, NPK_T2_CODE_BYTES);
}

CHECKASM(image_exponent_range)
{
    for (size_t tiles = 1; tiles <= 9; tiles++) {
        checkasm_case(c, "%zu tiles", tiles);
        const uint8_t *band = checkasm_random(c, tiles * NPK_T2_TILE_BYTES);
        int16_t want[2][NPK_T2_ROWS], got[2][NPK_T2_ROWS];
        npk_image_ops_for(NPK_CPU_SCALAR)->exponent_range(band, tiles, want[0], want[1]);
        npk_image_ops_for(c->cpu)->exponent_range(band, tiles, got[0], got[1]);
        checkasm_same(c, want, got, sizeof want);
    }
}

/* A multiplier of up to 12 bits, sign included, is exact as an fp16 and can go back again. */
CHECKASM(image_scales)
{
    const npk_image_ops *ops[2] = {npk_image_ops_for(NPK_CPU_SCALAR), npk_image_ops_for(c->cpu)};
    for (unsigned bits = 1; bits <= 16; bits++) {
        checkasm_case(c, "%u bits", bits);
        int16_t *multipliers = checkasm_random(c, SCALE_BYTES);
        float factors[NPK_T2_ROWS], inverses[NPK_T2_ROWS];
        for (size_t i = 0; i < SCALE_BYTES / 2; i++) {
            multipliers[i] = (int16_t)(multipliers[i] / (1 << (16 - bits)));
            inverses[i / 2] = (float)(1 << checkasm_draw(c) % 25);
            factors[i / 2] = 1 / inverses[i / 2];
        }
        uint8_t *scales[2], *back[2];
        uint32_t sums[2][NPK_T2_ROWS] = {{7}, {7}};
        for (size_t i = 0; i < 2; i++) {
            scales[i] = checkasm_output(c, SCALE_BYTES);
            back[i] = checkasm_output(c, SCALE_BYTES);
            bool exact = ops[i]->to_scales((uint8_t *)multipliers, factors, scales[i], sums[i]);
            assert_int_equal(exact, bits <= 12);
            if (exact)
                ops[i]->to_multipliers(scales[i], inverses, back[i], sums[i]);
        }
        checkasm_same(c, scales[0], scales[1], SCALE_BYTES);
        checkasm_same(c, back[0], back[1], SCALE_BYTES);
        checkasm_same(c, sums[0], sums[1], sizeof sums[0]);
    }
}

CHECKASM(image_uncached)
{
    const npk_image_ops *ops = npk_image_ops_for(c->cpu);
    checkasm_case(c, "copy");
    uint8_t *t2 = checkasm_random(c, NPK_T2_CODE_BYTES);
    uint8_t *want = checkasm_output(c, NPK_T2_CODE_BYTES);
    uint8_t *got = checkasm_output(c, NPK_T2_CODE_BYTES);
    ops->stream_copy(got, t2, NPK_T2_CODE_BYTES);
    ops->fence();
    checkasm_same(c, t2, got, NPK_T2_CODE_BYTES);

    npk_image_ops_for(NPK_CPU_SCALAR)->t2_to_t2s[NPK_T2S2](t2, want);
    ops->stream_t2s2(t2, got, NPK_T2_CODE_BYTES); /* prefetches the unreadable page */
    ops->fence();
    checkasm_same(c, want, got, NPK_T2_CODE_BYTES);

    memset(t2, 0x66, NPK_T2_CODE_BYTES);
    assert_true(ops->stream_t2s2(t2, got, 0));
    for (size_t lane = 0; lane < 4 * NPK_T2_CODE_BYTES; lane++) {
        t2[lane / 4] |= (uint8_t)(NPK_T2_RESERVED << 2 * (lane % 4));
        assert_false(ops->stream_t2s2(t2, got, 0));
        t2[lane / 4] = 0x66;
    }
    ops->fence();
}
