/* The matmul's edges: refusals, rows that no image holds, padding, and the public calls. */
#include <math.h>

#include "base/checked.h"
#include "base/half.h"
#include "kernel/matmul.h"
#include "support/ternary_cases.h"

enum { ROWS = TERNARY_CASE_ACTIVATION_ROWS };

/* The float32 sum that an unfit row must give, from the case's own codes. */
static float sum_by_groups(const ternary_case *c, uint32_t row, const int8_t *a)
{
    float y = 0;
    for (uint32_t group = 0; group < c->cols / NPK_T2_GROUP; group++) {
        int8_t codes[NPK_T2_GROUP];
        uint16_t scale = ternary_case_group(c, row, group, codes);
        int32_t sum = 0;
        for (size_t k = 0; k < NPK_T2_GROUP; k++)
            sum += codes[k] * a[(size_t)group * NPK_T2_GROUP + k];
        y += (float)sum * npk_f16_to_f32(scale);
    }
    return y;
}

static void unfit_rows_have_no_sums_but_project(void **state)
{
    (void)state;
    npk_error err;
    const ternary_case *c = ternary_case_named("too_wide");
    uint8_t *t2 = ternary_case_t2(c);
    static float y[ROWS][1024], halves[ROWS];
    npk_activations a = {ROWS, c->cols, ternary_case_activations(c), halves, {0}};
    for (size_t m = 0; m < ROWS; m++)
        halves[m] = 0.5f;

    for (npk_cpu cpu = NPK_CPU_SCALAR; cpu <= npk_cpu_native(); cpu++) {
        npk_weights weights;
        npk_workspace space = {.cpu = cpu, .threads = 2};
        assert_ok(npk_weights_init(&weights, &space, NULL, c->rows, c->cols, t2, NULL, &err));
        assert_in_range(weights.unfit_rows, 1, c->rows - 1);
        assert_fails(npk_kernel_sums(&space, &weights, a.values, 1, NULL, &err), NPK_ERR_INPUT,
                     "no image holds it");
        assert_ok(npk_kernel_project(&space, &weights, &a, c->rows, y[0], c->rows, &err));
        for (size_t i = 0; i < (size_t)ROWS * c->rows; i++) {
            uint32_t m = (uint32_t)(i / c->rows), n = (uint32_t)(i % c->rows);
            float want = 0.5f * sum_by_groups(c, n, a.values + (size_t)m * c->cols);
            if (*npk_weights_to_ms(&weights, n) == 0)
                assert_true(y[m][n] == want);
            else
                assert_true(fabsf(y[m][n] - want) < 1e-3f);
        }
        npk_workspace_free(&space);
        npk_weights_release(&weights);
    }
    free(a.values);
    free(t2);
}

static void padding_is_neither_read_nor_written(void **state)
{
    (void)state;
    npk_error err;
    const ternary_case *c = ternary_case_named("pad_both");
    enum { M = 2, COLS = 384, STRIDE = 40 };
    uint8_t *t2 = ternary_case_t2(c);
    float x[M][COLS], y[M][STRIDE];
    for (size_t k = 0; k < COLS; k++) {
        x[0][k] = (float)((int)(k % 255) - 127);
        x[1][k] = -2 * x[0][k];
    }
    memset(y, 0xFF, sizeof y);

    npk_weights weights;
    npk_workspace space = {.cpu = npk_cpu_native(), .threads = 1};
    npk_activations a = {0};
    assert_ok(npk_weights_init(&weights, &space, NULL, 32, 512, t2, NULL, &err));
    assert_ok(npk_activations_set(&a, &space, x[0], M, COLS, NULL, 0, &err));
    assert_ok(npk_kernel_project(&space, &weights, &a, c->rows, y[0], STRIDE, &err));
    for (uint32_t n = 0; n < STRIDE; n++) {
        if (n >= c->rows)
            assert_true(isnan(y[0][n]) && isnan(y[1][n]));
        else
            assert_true(fabsf(y[0][n] - sum_by_groups(c, n, a.values)) < 1e-3f &&
                        y[1][n] == -2 * y[0][n]);
    }
    assert_ok(npk_activations_set(&a, &space, x[0], 1, 256, NULL, 0, &err));
    assert_fails(npk_kernel_project(&space, &weights, &a, 1, y[0], 1, &err), NPK_ERR_USAGE,
                 "K = 512");
    npk_activations_free(&a);
    npk_workspace_free(&space);
    npk_weights_release(&weights);
    free(t2);
}

enum { K = 256, N = 1024, BYTES = N / 32 * NPK_T2_TILE_BYTES, REF_BYTES = 2 * N + 1 };

/* Code -8 times -128 under the multiplier -32768 passes both int16 and int32 on the way. */
static void the_public_calls_reach_the_largest_sum(void **state)
{
    (void)state;
    npk_error err;
    static uint8_t tiles[N / 32][NPK_PB16I_TILE_BYTES], ref[REF_BYTES];
    for (size_t tile = 0; tile < N / 32; tile++) {
        memset(tiles[tile], 0x88, NPK_PB16I_CODE_BYTES);
        for (size_t at = NPK_PB16I_CODE_BYTES; at < NPK_PB16I_TILE_BYTES; at += 2)
            npk_store_i16(&tiles[tile][at], INT16_MIN);
    }
    npk_store_i16(ref + 2, INT16_MAX);
    npk_store_i16(ref + 4, INT16_MIN);
    npk_weights *weights;
    assert_ok(npk_weights_open("pb16i", K, N, tiles, sizeof tiles, ref, sizeof ref, NULL, &weights,
                               &err));

    int8_t a[K];
    static int64_t sums[N];
    memset(a, INT8_MIN, sizeof a);
    assert_ok(npk_matmul(weights, a, 1, sums, NULL, &err));
    for (size_t n = 0; n < N; n++)
        assert_true(sums[n] == -((int64_t)1 << 33));
    assert_ok(npk_matmul(weights, NULL, 0, NULL, NULL, &err));

    /* The rotation spreads one value evenly, so that it quantises to all 127 at scale 1. */
    float x[K] = {127 * 16}, y[N];
    assert_ok(npk_project(weights, x, 1, NULL, K, y, NULL, &err));
    assert_true(y[0] == 127 * 0x1p26f && y[1] == INFINITY && y[2] == 0);
    assert_fails(npk_project(weights, x, 1, NULL, 96, y, NULL, &err), NPK_ERR_USAGE,
                 "power of two");
    npk_weights_close(weights);

    assert_ok(npk_hadamard(x, K, NULL, K, &err));
    assert_true(npk_quantise(x, K, a) == 1 && a[0] == 127 && a[K - 1] == 127);
    assert_ok(npk_hadamard_inverse(x, K, NULL, K, &err));
    assert_true(x[0] == 127 * 16 && x[1] == 0);
    assert_fails(npk_hadamard(x, K, NULL, 512, &err), NPK_ERR_USAGE, "divides 256");
}

static void assert_refused(const char *format, size_t k, size_t n, const uint8_t *tiles,
                           size_t ref_size, npk_status status, const char *words)
{
    static const uint8_t ref[REF_BYTES];
    npk_error err;
    npk_weights *weights;
    assert_fails(npk_weights_open(format, k, n, tiles, BYTES, ref, ref_size, NULL, &weights, &err),
                 status, words);
    assert_null(weights);
}

static void bad_weights_are_refused_by_name(void **state)
{
    (void)state;
    static uint8_t tiles[BYTES];
    assert_refused("t2s", K, N, tiles, 0, NPK_ERR_USAGE, "expected t2, pb16i");
    assert_refused("t2", K, 1000, tiles, 0, NPK_ERR_INPUT, "N = 1000");
    assert_refused("t2s2", 2 * (size_t)K, N / 2, tiles, N + 1, NPK_ERR_INPUT, "1024");
    assert_refused("t2s2", K, N, tiles, 0, NPK_ERR_INPUT, "expected 69632 and 2049");
    assert_refused("pb16i", K, N, tiles, REF_BYTES, NPK_ERR_INPUT, "expected 147456");

    const npk_layout *layouts[] = {NULL, &npk_layouts[NPK_T2S1], &npk_layouts[NPK_T2S2]};
    for (size_t i = 0; i < NPK_COUNT(layouts); i++) {
        npk_position at = npk_image_locate(layouts[i], N, K, 777, 201);
        tiles[at.code_offset] = (uint8_t)(NPK_T2_RESERVED << at.shift);
        assert_refused(npk_weights_format_name(layouts[i]), K, N, tiles, i ? REF_BYTES : 0,
                       NPK_ERR_INPUT, "row 777, column 201 holds the reserved code");
        tiles[at.code_offset] = 0;
    }
    npk_t2_set_scale(tiles, 5, 1, 0x7C00);
    assert_refused("t2", K, N, tiles, 0, NPK_ERR_INPUT, "row 5, group 1");
    npk_t2_set_scale(tiles, 5, 1, 0x7BFF);
    npk_t2_set_scale(tiles, 5, 0, 0x0001);
    assert_refused("t2", K, N, tiles, 0, NPK_ERR_INPUT, "row 5 has scales too far apart");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unfit_rows_have_no_sums_but_project),
        cmocka_unit_test(padding_is_neither_read_nor_written),
        cmocka_unit_test(the_public_calls_reach_the_largest_sum),
        cmocka_unit_test(bad_weights_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
