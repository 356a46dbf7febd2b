/* Prints the Gflop/s of one thread: a bare loop of fused multiply-adds, then the products of
 * calibration at an 8B model's width. Each is the best of several turns. */
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/os.h"
#include "kernel/product.h"

enum { WIDTH = 4096, TOKENS = 512, TURNS = 7, CHAINS = 12, STEPS = 10000000 };

#ifdef NPK_X86
#include <immintrin.h>

/* On Zen 4, the two widths have one peak. */
#define PEAK_LOOP(name, features, vector, splat, fused)                                            \
    __attribute__((target(features))) static double name(float seed)                               \
    {                                                                                              \
        vector sums[CHAINS], factor = splat(seed);                                                 \
        for (int i = 0; i < CHAINS; i++)                                                           \
            sums[i] = splat(seed * (float)i);                                                      \
        for (int step = 0; step < STEPS; step++)                                                   \
            for (int i = 0; i < CHAINS; i++)                                                       \
                sums[i] = fused(sums[i], factor, factor);                                          \
        for (int i = 0; i < CHAINS; i++)                                                           \
            __asm__ volatile("" : : "v"(sums[i]));                                                 \
        return 2.0 * STEPS * CHAINS * sizeof(vector) / sizeof(float);                              \
    }
PEAK_LOOP(peak_avx2, "avx2,fma", __m256, _mm256_set1_ps, _mm256_fmadd_ps)
PEAK_LOOP(peak_avx512, "avx512f", __m512, _mm512_set1_ps, _mm512_fmadd_ps)
#endif

static double no_peak(float seed)
{
    return 0 * seed;
}

/* As the forward pass takes a matrix: a band at a time, each turned into a panel. */
static double forward(npk_cpu cpu, npk_rows weights, npk_rows x, float *scratch)
{
    npk_rows sums = {scratch + (size_t)WIDTH * NPK_PANEL, NPK_PANEL};
    for (size_t row = 0; row < WIDTH; row += NPK_PANEL) {
        npk_panel_of_rows(cpu, scratch, (npk_rows){npk_row(weights, row), WIDTH}, NPK_PANEL, WIDTH);
        npk_product_ops_for(cpu)->add_panel(sums, x, scratch, TOKENS, WIDTH);
    }
    return 2.0 * WIDTH * WIDTH * TOKENS;
}

int main(void)
{
    npk_job job;
    size_t rows = WIDTH + TOKENS + 2 * NPK_PANEL;
    npk_buffer memory = {0};
    npk_rows square = {npk_buffer_reserve(&memory, rows * WIDTH * sizeof(float)), WIDTH};
    if (!square.at || npk_job_init(&job, NULL, NULL) != NPK_OK)
        return 1;
    job.options.threads = 1;
    for (size_t i = 0; i < rows * WIDTH; i++)
        square.at[i] = (float)(i % 251) / 251 - 0.5f;
    npk_rows x = {npk_row(square, WIDTH), WIDTH};
    npk_product moments = {square, x, x, WIDTH, WIDTH, TOKENS, .a_transposed = true, .lower = true};

    double best[3] = {0};
    for (int turn = 0; turn < 3 * TURNS; turn++) {
        double start = npk_os_seconds(), flops = 1.0 * WIDTH * WIDTH * TOKENS;
        if (turn % 3 == 0)
            flops = NPK_UP_TO_AVX512(job.cpu, no_peak, peak_avx2, peak_avx512)(x.at[0]);
        else if (turn % 3 == 1)
            flops = forward(job.cpu, square, x, npk_row(x, TOKENS));
        else if (npk_product_add(&job, &moments, NULL) != NPK_OK)
            return 1;
        double rate = flops / (npk_os_seconds() - start) / 1e9;
        best[turn % 3] = NPK_MAX(best[turn % 3], rate);
    }
    printf("{\"peak\": %.1f, \"forward\": %.1f, \"moments\": %.1f}\n", best[0], best[1], best[2]);
    npk_job_free(&job);
    npk_buffer_free(&memory);
    return 0;
}
