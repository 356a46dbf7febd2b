/* The forward pass's arithmetic against double precision, at lengths around the vector width. */
#include <math.h>

#include "base/random.h"
#include "kernel/ops.h"
#include "support/test.h"

enum { MOST = 75, ROWS = 5, STRIDE = 80, ALL = MOST * STRIDE };

static void fill(float *x, size_t count, uint64_t seed, float range)
{
    for (size_t i = 0; i < count; i++)
        x[i] = range * ((float)(npk_draw(seed, 0, i) >> 40) * 0x1p-23f - 1);
}

static void assert_near(double got, double want, double tolerance)
{
    if (!(fabs(got - want) <= tolerance))
        fail_msg("%.9g is not within %g of %.9g", got, tolerance, want);
}

static void products_match_at_every_level(void **state)
{
    (void)state;
    static float a[ALL], b[ALL], plain[ALL], fast[ALL];
    const npk_ops *levels[] = {npk_ops_for(NPK_CPU_SCALAR), npk_ops_for(npk_cpu_native())};
    fill(a, ALL, 1, 1);
    fill(b, ALL, 2, 1);
    for (size_t trial = 0; trial < 2 * MOST; trial++) {
        size_t n = 1 + trial / 2, k = 1 + trial * 7 % MOST;
        bool transposed = trial % 2;
        for (int level = 0; level < 2; level++) {
            npk_rows c = {memset(level ? fast : plain, 0xA5, sizeof plain), STRIDE};
            (transposed ? levels[level]->dots : levels[level]->mix)(
                c, (npk_rows){a, STRIDE}, (npk_rows){b, STRIDE}, ROWS, n, k);
        }
        assert_memory_equal(plain, fast, sizeof plain);
        assert_memory_equal(&plain[n], &plain[ALL - 1], sizeof(float)); /* untouched */
        for (size_t i = 0; i < ROWS * n; i++) {
            double sum = 0;
            for (size_t at = 0; at < k; at++)
                sum += a[i / n * STRIDE + at] *
                       (double)(transposed ? b[i % n * STRIDE + at] : b[at * STRIDE + i % n]);
            assert_near(plain[i / n * STRIDE + i % n], sum, 1e-5);
        }
    }
}

static void exponentials_are_close_and_do_not_overflow(void **state)
{
    (void)state;
    const npk_ops *ops = npk_ops_for(npk_cpu_native());
    for (size_t n = 1; n <= MOST; n++) {
        float x[MOST], y[MOST];
        fill(x, n, n, n % 2 ? 3 : 1000);
        float sum = ops->exponentials(memcpy(y, x, n * sizeof *x), 0.5f, n);
        double total = 0;
        for (size_t i = 0; i < n; i++) {
            double want = exp(0.5 * (x[i] - x[npk_largest(x, (uint32_t)n)]));
            assert_near(y[i], want, 4e-7 * want + 1e-26);
            total += want;
        }
        assert_near(sum, total, 1e-6 * total);

        ops->silu_gate(y, x, x, n);
        for (size_t i = 0; i < n; i++) {
            double want = (double)x[i] * x[i] / (1 + exp(-(double)x[i]));
            assert_near(y[i], want, 1e-6 * want + 1e-19);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_match_at_every_level),
        cmocka_unit_test(exponentials_are_close_and_do_not_overflow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
