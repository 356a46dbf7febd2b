#include <string.h>

#include "checkasm/checkasm.h"
#include "kernel/product.h"
#include "quantise/guide.h"

CHECKASM(add_panel)
{
    for (size_t m = 1; m < 20; m++) {
        size_t k = checkasm_draw(c) % 70, size = m * NPK_PANEL * sizeof(float);
        checkasm_case(c, "%zu rows of %zu", m, k);
        npk_rows a = {checkasm_floats(c, m * k, 4), k};
        const float *panel = checkasm_floats(c, k * NPK_PANEL, 4);
        float *want = checkasm_floats(c, m * NPK_PANEL, 4), *got = checkasm_copy(c, want, size);
        npk_product_ops_for(NPK_CPU_SCALAR)->add_panel((npk_rows){want, NPK_PANEL}, a, panel, m, k);
        npk_product_ops_for(c->cpu)->add_panel((npk_rows){got, NPK_PANEL}, a, panel, m, k);
        checkasm_same(c, want, got, size);
    }
}

CHECKASM(transpose_floats)
{
    for (size_t rows = 1; rows < 34; rows++) {
        size_t cols = 1 + checkasm_draw(c) % 40, size = rows * cols * sizeof(float);
        checkasm_case(c, "%zu by %zu", rows, cols);
        npk_rows from = {checkasm_floats(c, rows * cols, 1), cols};
        float *want = checkasm_output(c, size), *got = checkasm_output(c, size);
        npk_product_ops_for(NPK_CPU_SCALAR)->transpose((npk_rows){want, rows}, from, rows, cols);
        npk_product_ops_for(c->cpu)->transpose((npk_rows){got, rows}, from, rows, cols);
        checkasm_same(c, want, got, size);
    }
}

static void compare_guided(checkasm *c, const npk_chunk_kind *kind, float magnitude)
{
    enum { COLS = 96, TOKENS = 40, ROWS = 29 };
    npk_job job;
    npk_guide guide;
    float weights[TOKENS];
    bool is_first[TOKENS] = {true};
    for (size_t i = 0; i < TOKENS; i++)
        weights[i] = 1;
    npk_sample sample = {TOKENS,  COLS,     checkasm_floats(c, (size_t)TOKENS * COLS, 1),
                         weights, is_first, .first_share = 1};
    assert_int_equal(npk_job_init(&job, NULL, NULL), NPK_OK);
    assert_int_equal(npk_guide_of_sketch(&job, &sample, &c->buffers, &guide, NULL), NPK_OK);
    npk_job_free(&job);

    npk_band band = {kind, 1, kind->width};
    const float *from = checkasm_floats(c, (size_t)ROWS * COLS, magnitude);
    void *scratch = checkasm_output(c, NPK_ROUND_UP(npk_guided_bytes(&band), 64));
    size_t size = (size_t)NPK_BAND_ROWS / kind->rows * kind->width;
    void *want = checkasm_output(c, size), *got = checkasm_output(c, size);
    npk_loss want_loss = {0}, got_loss = {0};
    assert_true(npk_band_quantise_guided(NPK_CPU_SCALAR, &band, &guide, from, 0, ROWS, scratch,
                                         want, &want_loss));
    assert_true(
        npk_band_quantise_guided(c->cpu, &band, &guide, from, 0, ROWS, scratch, got, &got_loss));
    checkasm_same(c, want, got, size);
    checkasm_same(c, &want_loss, &got_loss, sizeof got_loss);
    assert_true(npk_relative_error(&got_loss) < 0.15);
}

CHECKASM(guided_band)
{
    static const float magnitudes[] = {0.05f, 1e30f, 1e-30f, 0};
    for (const npk_chunk_kind *kind = npk_chunk_kinds; kind < npk_chunk_kinds + NPK_CHUNK_KINDS;
         kind++) {
        for (size_t i = 0; i < NPK_COUNT(magnitudes) && npk_kind_takes_guide(kind); i++) {
            checkasm_case(c, "%s, weights up to %g", kind->name, magnitudes[i]);
            compare_guided(c, kind, magnitudes[i]);
        }
    }
}
