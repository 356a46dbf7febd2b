#include <math.h>

#include "base/checked.h"
#include "codec/floats.h"
#include "kernel/chunk_matmul.h"
#include "support/chunk_cases.h"
#include "support/test.h"

enum { ROWS = 299, COLS = 352, TOKENS = 7 };

static float weights[ROWS * COLS], x[TOKENS * COLS], y[TOKENS * ROWS];
static uint8_t memory[1 << 19];

/* At an odd address, with a tile of padding; `weights` becomes what it decodes to. */
static npk_chunk_matrix draw_matrix(const npk_chunk_kind *kind)
{
    npk_cpu cpu = npk_cpu_native();
    uint8_t *data = memory + 1;
    draw_weights(1, NPK_COUNT(weights), weights);
    draw_weights(2, NPK_COUNT(x), x);
    if (!kind) {
        assert_true(npk_floats_to_bf16(cpu, weights, NPK_COUNT(weights), data, &(npk_loss){0}));
        npk_floats_widen(cpu, NPK_FLOAT_BF16, data, NPK_COUNT(weights), weights);
        return (npk_chunk_matrix){NULL, data, ROWS, COLS - 3, 0};
    }
    npk_band band = {kind, NPK_DIV_UP(COLS, kind->cols) + 1, kind->width};
    for (uint32_t first = 0; first < ROWS; first += kind->rows, data += band.tiles * band.stride) {
        uint32_t rows = NPK_MIN(ROWS - first, kind->rows);
        float *own = weights + (size_t)first * COLS;
        assert_true(npk_band_requantise(cpu, &band, NPK_REQUANT_MINMAX, own, rows, COLS, data,
                                        &(npk_loss){0}));
        npk_band_to_floats(cpu, &band, data, 0, rows, COLS, own);
    }
    return (npk_chunk_matrix){kind, memory + 1, ROWS, COLS, band.tiles};
}

static void multiply(const npk_chunk_matrix *matrix, int threads, const float *from, uint32_t count,
                     float *to)
{
    npk_error err;
    npk_workspace space = {.cpu = npk_cpu_native(), .threads = threads};
    assert_ok(npk_chunk_matmul(&space, matrix, from, count, to, &err));
    npk_buffer_free(&space.scratch);
}

static double relative_error(const npk_chunk_matrix *matrix)
{
    multiply(matrix, 1, x, TOKENS, y);
    double error = 0, norm = 0;
    for (size_t token = 0; token < TOKENS; token++) {
        for (size_t row = 0; row < ROWS; row++) {
            double want = 0;
            for (size_t c = 0; c < matrix->cols; c++)
                want += (double)weights[row * matrix->cols + c] * x[token * matrix->cols + c];
            error += pow(y[token * ROWS + row] - want, 2);
            norm += want * want;
        }
    }
    return sqrt(error / norm);
}

static void chunks_lose_only_the_rounding_of_activations(void **state)
{
    (void)state;
    for (int id = 0; id < NPK_CHUNK_KINDS; id++) {
        npk_chunk_matrix matrix = draw_matrix(&npk_chunk_kinds[id]);
        assert_true(relative_error(&matrix) < 0.007);
        for (size_t i = 0; i < NPK_COUNT(x); i++) /* now each group is int8 times a scale */
            x[i] = (i % NPK_GROUP ? roundf(x[i] * 1000) : 127) * (float)(1 + i / NPK_GROUP % 5);
        assert_true(relative_error(&matrix) < 2e-6);
    }
}

static void bf16_takes_any_number_of_columns(void **state)
{
    (void)state;
    npk_chunk_matrix matrix = draw_matrix(NULL);
    assert_true(relative_error(&matrix) < 1e-6);
}

static void threads_and_batches_change_no_bit(void **state)
{
    (void)state;
    for (int id = 0; id <= NPK_CHUNK_KINDS; id++) {
        npk_chunk_matrix matrix = draw_matrix(id < NPK_CHUNK_KINDS ? &npk_chunk_kinds[id] : NULL);
        multiply(&matrix, 3, x, TOKENS, y);
        for (size_t token = 0; token < TOKENS; token++) {
            float alone[ROWS];
            multiply(&matrix, 1, x + token * matrix.cols, 1, alone);
            assert_memory_equal(alone, y + token * ROWS, sizeof alone);
        }
    }
}

static void a_nan_activation_is_not_rounded_away(void **state)
{
    (void)state;
    npk_chunk_matrix matrix = draw_matrix(&npk_chunk_kinds[NPK_CHUNK_Q4_1]);
    x[COLS + 40] = NAN;
    multiply(&matrix, 1, x, 2, y);
    for (size_t row = 0; row < ROWS; row++)
        assert_true(isfinite(y[row]) && isnan(y[ROWS + row]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chunks_lose_only_the_rounding_of_activations),
        cmocka_unit_test(bf16_takes_any_number_of_columns),
        cmocka_unit_test(threads_and_batches_change_no_bit),
        cmocka_unit_test(a_nan_activation_is_not_rounded_away),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
