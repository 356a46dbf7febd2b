/* Float products against plain sums, and what each kind of guide gains. */
#include <math.h>

#include "base/random.h"
#include "kernel/product.h"
#include "quantise/guide.h"
#include "support/test.h"

enum { COLS = 224, ROWS = 32, TOKENS = 20000, FEW = 300, SOURCES = 6 };

static float draw(uint64_t seed, size_t i)
{
    return (float)(npk_draw(seed, 0, i) >> 40) * 0x1p-23f - 1;
}

static void products_take_any_shape_and_either_order(void **state)
{
    (void)state;
    enum { M = 203, N = 235, K = 270, STRIDE = 280 };
    static float a[STRIDE * STRIDE], b[STRIDE * STRIDE], c[STRIDE * STRIDE];
    npk_job job;
    assert_int_equal(npk_job_init(&job, NULL, NULL), NPK_OK);
    for (unsigned form = 0; form < 8; form++) {
        for (size_t i = 0; i < (size_t)STRIDE * STRIDE; i++)
            a[i] = draw(1, i), b[i] = draw(2, i), c[i] = draw(3, i);
        npk_product p = {{c, STRIDE}, {a, STRIDE}, {b, STRIDE}, M,       N,
                         K,           form & 1,    form & 2,    form & 4};
        assert_int_equal(npk_product_add(&job, &p, NULL), NPK_OK);
        for (size_t at = 0; at < (size_t)STRIDE * STRIDE; at++) {
            size_t i = at / STRIDE, j = at % STRIDE;
            float want = draw(3, at);
            for (size_t t = 0; t < K && i < M && j < N; t++)
                want = fmaf(a[p.a_transposed ? t * STRIDE + i : i * STRIDE + t],
                            b[p.b_transposed ? j * STRIDE + t : t * STRIDE + j], want);
            if (!p.lower || j <= i + N - M || j >= N)
                assert_true(c[at] == want);
        }
    }
    npk_job_free(&job);
}

/* Inputs that mostly move in a few directions, and outputs that want 10% more than the weights
 * give. */
static float inputs[TOKENS][COLS], misses[TOKENS][COLS], weights[ROWS][COLS], ones[TOKENS];
static bool is_first[TOKENS];

static void make_sample(void)
{
    for (size_t t = 0; t < TOKENS; t++) {
        ones[t] = 1;
        for (size_t j = 0; j < COLS; j++) {
            inputs[t][j] = 0.3f * draw(4, t * COLS + j);
            for (size_t s = 0; s < SOURCES; s++)
                inputs[t][j] += draw(5, t * SOURCES + s) * draw(6, s * COLS + j);
            misses[t][j] = 0.1f * inputs[t][j];
            weights[t % ROWS][j] = draw(7, t % ROWS * COLS + j);
        }
    }
}

/* The squared error of the outputs against `gain` times the source's, on the last tokens. */
static double output_error(const npk_guide *guide, double gain)
{
    static _Alignas(64) uint8_t scratch[1 << 17], chunk[5120];
    static float stored[ROWS][COLS];
    npk_band band = {&npk_chunk_kinds[NPK_CHUNK_Q4_1], 1, sizeof chunk};
    npk_cpu cpu = npk_cpu_native();
    assert_true(npk_guided_bytes(&band) <= sizeof scratch);
    assert_true(guide ? npk_band_quantise_guided(cpu, &band, guide, *weights, 0, ROWS, scratch,
                                                 chunk, &(npk_loss){0})
                      : npk_band_requantise(cpu, &band, NPK_REQUANT_SEARCH, *weights, ROWS, COLS,
                                            chunk, &(npk_loss){0}));
    npk_band_to_floats(cpu, &band, chunk, 0, ROWS, COLS, *stored);
    double sum = 0;
    for (size_t at = 0; at < (size_t)FEW * ROWS; at++) {
        double miss = 0;
        for (size_t j = 0; j < COLS; j++)
            miss += inputs[TOKENS - 1 - at / ROWS][j] *
                    (gain * weights[at % ROWS][j] - stored[at % ROWS][j]);
        sum += miss * miss;
    }
    return sum;
}

static void feedback_cancels_errors_on_other_tokens(void **state)
{
    (void)state;
    npk_job job;
    npk_arena arena = {0};
    npk_guide sketch, moments, steering;
    make_sample();
    assert_int_equal(npk_job_init(&job, NULL, NULL), NPK_OK);
    npk_sample sample = {FEW, COLS, *inputs, ones, is_first, .first_share = 0};
    assert_int_equal(npk_guide_of_sketch(&job, &sample, &arena, &sketch, NULL), NPK_OK);
    sample.count = TOKENS - FEW;
    assert_int_equal(npk_guide_of_moments(&job, &sample, &arena, &moments, NULL), NPK_OK);
    sample.misses = *misses, sample.miss_cols = COLS, sample.misses_are_inputs = true;
    assert_int_equal(npk_guide_of_moments(&job, &sample, &arena, &steering, NULL), NPK_OK);

    assert_true(output_error(&sketch, 1) < 0.25 * output_error(NULL, 1));
    assert_true(output_error(&moments, 1) < 0.9 * output_error(&sketch, 1));
    assert_true(output_error(&steering, 1.1) < 0.2 * output_error(&moments, 1.1));

    inputs[7][7] = INFINITY;
    assert_int_equal(npk_guide_of_moments(&job, &sample, &arena, &moments, NULL), NPK_ERR_INPUT);
    npk_arena_free(&arena);
    npk_job_free(&job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_take_any_shape_and_either_order),
        cmocka_unit_test(feedback_cancels_errors_on_other_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
