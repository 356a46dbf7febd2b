#include "kernel/matmul.h"
#include "checkasm/checkasm.h"

typedef enum { RANDOM, LOWEST, HIGHEST, FILLS } fill;

static const char *const formats[] = {"t2", "pb16i", "t2s1", "t2s2"};

/* The extremes are every code at one end of its range, under the largest multipliers. */
static void fill_tile(uint8_t *tile, const npk_layout *layout, fill how)
{
    bool nibbles = layout && layout->id == NPK_PB16I;
    size_t codes = nibbles ? NPK_PB16I_CODE_BYTES : NPK_T2_CODE_BYTES;
    size_t end = nibbles ? NPK_PB16I_TILE_BYTES : NPK_T2_TILE_BYTES;
    if (how != RANDOM)
        memset(tile, how == LOWEST ? (nibbles ? 0x88 : 0) : (nibbles ? 0x77 : 0xAA), codes);
    for (size_t i = 0; !nibbles && i < codes; i++) /* reserved lanes become 0 */
        tile[i] &= (uint8_t) ~((tile[i] & 0x55) << 1);

    for (size_t at = codes; at < end; at += 2) {
        uint16_t bits = npk_load_u16(tile + at);
        if (layout && how != RANDOM)
            bits = at % 4 ? 0x7FFF : 0x8000;
        else if (!layout && how != RANDOM) /* 2047 * 16 and, to fix e_ref, 2047 */
            bits = at % 16 == 2 ? 0x03FF | 8 << 10 : 0x83FF | 12 << 10;
        else if (!layout) /* five exponents, which start elsewhere for each row */
            bits =
                (uint16_t)((bits & 0x83FF) | ((at - codes) / 4 % 26 + (bits >> 10 & 31) % 5) << 10);
        npk_store_u16(tile + at, bits);
    }
}

static npk_weights make_weights(checkasm *c, const char *format, uint32_t rows, uint32_t cols,
                                fill how)
{
    npk_error err;
    const npk_layout *layout;
    assert_ok(npk_weights_format(format, &layout, &err));
    size_t size = npk_weights_bytes(layout, rows, cols);
    uint8_t *tiles = checkasm_random(c, size), *ref = checkasm_output(c, npk_image_ref_bytes(rows));
    for (size_t at = 0; at < size; at += layout ? layout->tile_bytes : NPK_T2_TILE_BYTES)
        fill_tile(tiles + at, layout, how);
    for (size_t n = 0; n < rows; n++)
        npk_store_i16(ref + 2 * n, (int16_t)((int)(checkasm_draw(c) % 40) - 30));
    npk_weights weights;
    assert_ok(npk_weights_init(&weights, &(npk_workspace){.cpu = c->cpu, .threads = 1}, layout,
                               rows, cols, tiles, ref, &err));
    return weights;
}

/* Rows 0 and 1 of the extreme activations are all -128 and all 127. */
static int8_t *make_activations(checkasm *c, size_t rows, size_t cols, fill how)
{
    int8_t *a = checkasm_random(c, rows * cols);
    for (size_t m = 0; how != RANDOM && m < rows; m++)
        if (m % 3 < 2)
            memset(a + m * cols, m % 3 ? INT8_MAX : INT8_MIN, cols);
    return a;
}

static int64_t *sums_at(checkasm *c, npk_cpu cpu, int threads, const npk_weights *weights,
                        const int8_t *a, size_t rows)
{
    npk_error err;
    npk_workspace space = {.cpu = cpu, .threads = threads};
    int64_t *sums = checkasm_output(c, rows * weights->rows * sizeof *sums);
    assert_ok(npk_kernel_sums(&space, weights, a, rows, sums, &err));
    npk_workspace_free(&space);
    return sums;
}

CHECKASM(matmul_every_m)
{
    enum { MOST = 17, COLS = 512 };
    for (size_t f = 0; f < NPK_COUNT(formats); f++) {
        for (fill how = RANDOM; how < FILLS; how++) {
            checkasm_case(c, "%s, fill %d", formats[f], how);
            npk_weights weights = make_weights(c, formats[f], NPK_IMAGE_ROWS, COLS, how);
            const int8_t *a = make_activations(c, MOST, COLS, how);
            const int64_t *want = sums_at(c, NPK_CPU_SCALAR, 1, &weights, a, MOST);
            for (size_t m = 1; m <= MOST; m++) {
                const int8_t *first = checkasm_copy(c, a, m * COLS);
                const int64_t *got = sums_at(c, c->cpu, 1, &weights, first, m);
                checkasm_same(c, want, got, m * weights.rows * sizeof *got);
            }
            npk_weights_release(&weights);
        }
    }
}

static void compare_shape(checkasm *c, const char *format, uint32_t rows, uint32_t cols, size_t m,
                          fill how)
{
    checkasm_case(c, "%s, K %u, N %u, M %zu, fill %d", format, cols, rows, m, how);
    npk_weights weights = make_weights(c, format, rows, cols, how);
    const int8_t *a = make_activations(c, m, cols, how);
    const int64_t *want = sums_at(c, NPK_CPU_SCALAR, 1, &weights, a, m);
    for (int threads = 1; threads <= 3; threads += 2) {
        const int64_t *got = sums_at(c, c->cpu, threads, &weights, a, m);
        checkasm_same(c, want, got, m * rows * sizeof *got);
    }
    npk_weights_release(&weights);
}

CHECKASM(matmul_shapes)
{
    static const uint32_t bands[] = {1, 2, 3, 5, 7, 33, 73};
    for (size_t i = 0; i < NPK_COUNT(bands); i++)
        compare_shape(c, "t2", bands[i] * NPK_T2_ROWS, i % 2 ? 768 : 256, 19, RANDOM);
    for (size_t f = 1; f < NPK_COUNT(formats); f++)
        compare_shape(c, formats[f], 3 * NPK_IMAGE_ROWS, 256, 35, RANDOM);
}

/* On either side of the longest row that the lookup kernel's narrow totals can take. */
CHECKASM(matmul_long_rows)
{
    for (uint32_t tiles = 255; c->cpu == NPK_CPU_AVX2 && tiles <= 257; tiles += 2)
        compare_shape(c, "t2", 256, tiles * NPK_T2_COLS, 16, LOWEST);
    compare_shape(c, "t2", 32, NPK_IMAGE_MAX_COLS, 2, HIGHEST);
    compare_shape(c, "pb16i", NPK_IMAGE_ROWS, 4096, 2, LOWEST);
}

/* The last band is cut short, and the exponents reach past what a float can hold. */
CHECKASM(matmul_to_floats)
{
    enum { ROWS = NPK_IMAGE_ROWS, COLS = 768, COUNT = ROWS - 5 };
    for (size_t f = 0; f < NPK_COUNT(formats); f++) {
        checkasm_case(c, "%s", formats[f]);
        npk_weights weights = make_weights(c, formats[f], ROWS, COLS, RANDOM);
        static const int16_t extremes[] = {INT16_MIN, -1100, -160, -140, 110, 1100, INT16_MAX};
        if (weights.layout)
            memcpy((uint8_t *)weights.e_ref, extremes, sizeof extremes);
        for (size_t m = 1; m <= 17; m += 16) {
            npk_activations a = {
                m, COLS, checkasm_random(c, m * COLS), checkasm_floats(c, m, 1), {0}};
            float *y[2];
            for (int i = 0; i < 2; i++) {
                npk_error err;
                npk_workspace space = {.cpu = i ? c->cpu : NPK_CPU_SCALAR, .threads = 1};
                y[i] = checkasm_output(c, m * ROWS * sizeof(float));
                assert_ok(npk_kernel_project(&space, &weights, &a, COUNT, y[i], ROWS, &err));
                npk_workspace_free(&space);
            }
            checkasm_same(c, y[0], y[1], m * ROWS * sizeof(float));
        }
        npk_weights_release(&weights);
    }
}

/* One row cuts a panel's tiles into two streams: of an odd number, and inside an image's column. */
CHECKASM(matmul_one_row)
{
    for (uint32_t bands = 1; bands < 80; bands += 2 * bands)
        for (uint32_t cols = 256; cols <= 768; cols += 256)
            compare_shape(c, "t2", bands * NPK_T2_ROWS, cols, 1, RANDOM);
    for (size_t f = 0; f < NPK_COUNT(formats); f++) {
        compare_shape(c, formats[f], 5 * NPK_IMAGE_ROWS, 768, 1, RANDOM);
        compare_shape(c, formats[f], NPK_IMAGE_ROWS, 4096, 1, HIGHEST);
    }
}
