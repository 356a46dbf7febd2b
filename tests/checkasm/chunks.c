#include <float.h>
#include <math.h>

#include "checkasm/checkasm.h"
#include "codec/floats.h"
#include "codec/gguf_blocks.h"
#include "kernel/chunk_matmul.h"
#include "support/chunk_cases.h"

static const float magnitudes[] = {0.05f, 1e-7f, 1e-39f, 1e30f, FLT_MAX};

/* Which NaN comes out of two is the one thing that may differ. */
static void same_floats(checkasm *c, float *want, float *got, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (isnan(want[i]) && isnan(got[i]))
            want[i] = got[i] = 0;
    checkasm_same(c, want, got, count * sizeof *got);
}

CHECKASM(floats)
{
    for (size_t count = 1; count < 300; count += 1 + count / 20) {
        checkasm_case(c, "%zu values", count);
        const float *x = checkasm_floats(c, count, magnitudes[count % NPK_COUNT(magnitudes)]);
        const float *other = checkasm_floats(c, count, 1);
        const void *halves = checkasm_random(c, 2 * count);
        uint8_t *narrow[2];
        float *wide[2];
        npk_loss loss[2][2] = {0};
        bool fitted[2];
        for (int i = 0; i < 2; i++) {
            npk_cpu cpu = i ? c->cpu : NPK_CPU_SCALAR;
            narrow[i] = checkasm_output(c, 2 * count);
            wide[i] = checkasm_output(c, 4 * count);
            fitted[i] = npk_floats_to_bf16(cpu, x, count, narrow[i], &loss[i][0]);
            npk_floats_compare(cpu, x, other, count, &loss[i][1]);
            npk_floats_widen(cpu, count % 2 ? NPK_FLOAT_F16 : NPK_FLOAT_BF16, halves, count,
                             wide[i]);
        }
        checkasm_same(c, narrow[0], narrow[1], 2 * count);
        checkasm_same(c, &fitted[0], &fitted[1], sizeof(bool));
        checkasm_same(c, loss[0], loss[1], sizeof loss[0]);
        same_floats(c, wide[0], wide[1], count);
    }
}

CHECKASM(nonfinite)
{
    for (size_t count = 1; count < 900; count += 3) {
        checkasm_case(c, "%zu values", count);
        const void *bits = checkasm_random(c, 4 * count); /* one in 256 is not finite */
        size_t want[] = {npk_floats_first_nonfinite(NPK_CPU_SCALAR, bits, count),
                         npk_bf16_first_nonfinite(NPK_CPU_SCALAR, bits, 2 * count)};
        size_t got[] = {npk_floats_first_nonfinite(c->cpu, bits, count),
                        npk_bf16_first_nonfinite(c->cpu, bits, 2 * count)};
        checkasm_same(c, want, got, sizeof got);
    }
}

CHECKASM(gguf_blocks)
{
    for (uint32_t id = 0; id < 256; id++) {
        const npk_block_type *type = npk_block_type_find(id);
        for (size_t blocks = 1; type && type->decodable && blocks < 70; blocks += 1 + blocks / 2) {
            checkasm_case(c, "%zu blocks of %s", blocks, type->name);
            size_t count = blocks * type->weights;
            const void *bytes = checkasm_random(c, blocks * type->bytes);
            float *want = checkasm_output(c, 4 * count), *got = checkasm_output(c, 4 * count);
            npk_blocks_to_floats(NPK_CPU_SCALAR, type, bytes, count, want);
            npk_blocks_to_floats(c->cpu, type, bytes, count, got);
            same_floats(c, want, got, count);
        }
    }
}

typedef struct {
    npk_band band;
    uint32_t rows, cols;
    size_t bytes;
    uint8_t *chunks[2]; /* from plain C, and from the level under test */
    npk_loss loss[2];
    bool finite[2];
} band_case;

static band_case begin_band(checkasm *c, const npk_chunk_kind *kind, size_t variant)
{
    band_case b = {.rows = variant % 2 ? kind->rows : 1 + (uint32_t)(checkasm_draw(c) % kind->rows),
                   .cols = NPK_GROUP * (1 + (uint32_t)(checkasm_draw(c) % 18))};
    checkasm_case(c, "%s, %u x %u, variant %zu", kind->name, b.rows, b.cols, variant);
    b.band = (npk_band){kind, NPK_DIV_UP(b.cols, kind->cols), kind->width};
    b.bytes = b.band.tiles * b.band.stride;
    for (int i = 0; i < 2; i++)
        b.chunks[i] = checkasm_output(c, b.bytes);
    return b;
}

static void compare_bands(checkasm *c, const band_case *b)
{
    checkasm_same(c, &b->finite[0], &b->finite[1], sizeof(bool));
    if (!b->finite[0])
        return;
    checkasm_same(c, b->chunks[0], b->chunks[1], b->bytes);
    checkasm_same(c, &b->loss[0], &b->loss[1], sizeof(npk_loss));

    size_t count = (size_t)b->rows * b->cols;
    float *want = checkasm_output(c, 4 * count), *got = checkasm_output(c, 4 * count);
    npk_band_to_floats(NPK_CPU_SCALAR, &b->band, b->chunks[0], 0, b->rows, b->cols, want);
    npk_band_to_floats(c->cpu, &b->band, b->chunks[0], 0, b->rows, b->cols, got);
    same_floats(c, want, got, count);
}

CHECKASM(chunk_encode)
{
    for (const npk_chunk_kind *kind = npk_chunk_kinds; kind < npk_chunk_kinds + NPK_CHUNK_KINDS;
         kind++) {
        for (size_t variant = 0; variant < 2 * (size_t)(NPK_CODES_MXFP4 + 1); variant++) {
            npk_codes codes = (npk_codes)(variant / 2);
            if (npk_chunk_fit(kind, codes) == NPK_FIT_NONE)
                continue;
            band_case b = begin_band(c, kind, variant);
            void *memory = checkasm_output(c, npk_groups_bytes(b.rows, b.cols));
            npk_groups groups = npk_groups_over(memory, codes, b.rows, b.cols);
            draw_groups(checkasm_draw(c), &groups);
            for (int i = 0; i < 2; i++)
                b.finite[i] = npk_band_encode(i ? c->cpu : NPK_CPU_SCALAR, &b.band, &groups,
                                              b.chunks[i], &b.loss[i]);
            compare_bands(c, &b);
        }
    }
}

CHECKASM(chunk_requantise)
{
    for (const npk_chunk_kind *kind = npk_chunk_kinds; kind < npk_chunk_kinds + NPK_CHUNK_KINDS;
         kind++) {
        for (size_t variant = 0; variant < 4 * NPK_COUNT(magnitudes); variant++) {
            band_case b = begin_band(c, kind, variant);
            float *x = checkasm_floats(c, (size_t)b.rows * b.cols, magnitudes[variant / 4]);
            if (variant < 4)
                draw_awkward_weights(checkasm_draw(c), (size_t)b.rows * b.cols, x);
            npk_requant method = variant & 2 ? NPK_REQUANT_MINMAX : NPK_REQUANT_SEARCH;
            for (int i = 0; i < 2; i++)
                b.finite[i] = npk_band_requantise(i ? c->cpu : NPK_CPU_SCALAR, &b.band, method, x,
                                                  b.rows, b.cols, b.chunks[i], &b.loss[i]);
            compare_bands(c, &b);
        }
    }
}

CHECKASM(int8_table)
{
    for (size_t groups = 1; groups < 80; groups += 1 + groups / 4) {
        checkasm_case(c, "%zu groups", groups);
        size_t count = groups * NPK_GROUP, bytes = count + 4 * groups;
        const float *x = checkasm_floats(c, count, magnitudes[groups % NPK_COUNT(magnitudes)]);
        uint8_t *want = checkasm_output(c, bytes), *got = checkasm_output(c, bytes);
        npk_loss want_loss = {0}, got_loss = {0};
        npk_int8_table_encode(NPK_CPU_SCALAR, x, count, want, want + count, &want_loss);
        npk_int8_table_encode(c->cpu, x, count, got, got + count, &got_loss);
        checkasm_same(c, want, got, bytes);
        checkasm_same(c, &want_loss, &got_loss, sizeof got_loss);
    }
}

static void compare_products(checkasm *c, const npk_chunk_matrix *weights, uint32_t tokens,
                             bool saturated)
{
    npk_error err;
    size_t count = (size_t)tokens * weights->rows;
    float *x = checkasm_floats(c, (size_t)tokens * weights->cols, 4), *y[2];
    for (size_t i = 0; saturated && i < (size_t)tokens * weights->cols; i++)
        x[i] = i / NPK_GROUP % 2 ? 4 : -4;
    for (int i = 0; i < 2; i++) {
        npk_workspace space = {.cpu = i ? c->cpu : NPK_CPU_SCALAR, .threads = 1};
        y[i] = checkasm_output(c, 4 * count);
        assert_ok(npk_chunk_matmul(&space, weights, x, tokens, y[i], &err));
        npk_buffer_free(&space.scratch);
    }
    checkasm_same(c, y[0], y[1], 4 * count);
}

CHECKASM(chunk_matmul)
{
    static const int fills[] = {0x00, 0x77, 0x80, 0x88, 0xFF}; /* codes at their limits */
    for (const npk_chunk_kind *kind = npk_chunk_kinds; kind < npk_chunk_kinds + NPK_CHUNK_KINDS;
         kind++) {
        for (uint32_t tokens = 1; tokens <= 35; tokens += tokens < 8 ? 1 : 9) {
            npk_chunk_matrix weights = {kind, NULL, 1 + (uint32_t)(checkasm_draw(c) % 180),
                                        NPK_GROUP * (1 + (uint32_t)(checkasm_draw(c) % 18)), 0};
            checkasm_case(c, "%s, %u x %u by %u", kind->name, weights.rows, weights.cols, tokens);
            weights.tiles = NPK_DIV_UP(weights.cols, kind->cols);
            size_t count = (size_t)NPK_DIV_UP(weights.rows, kind->rows) * weights.tiles;
            uint8_t *chunks = checkasm_output(c, count * kind->width);
            draw_chunks(checkasm_draw(c), kind, count, chunks);
            bool saturated = tokens <= NPK_COUNT(fills);
            if (saturated)
                memset(chunks + kind->codes_at, fills[tokens - 1], kind->rows * kind->cols / 2);
            weights.data = chunks;
            compare_products(c, &weights, tokens, saturated);
            compare_products(c, &weights, 1, saturated); /* a lone token has a kernel of its own */
        }
    }
}

CHECKASM(bf16_matmul)
{
    for (uint32_t cols = 1; cols < 100; cols += 1 + cols / 10) {
        npk_chunk_matrix weights = {.rows = 1 + (uint32_t)(checkasm_draw(c) % 70), .cols = cols};
        checkasm_case(c, "%u x %u", weights.rows, cols);
        size_t count = (size_t)weights.rows * cols;
        void *halves = checkasm_output(c, 2 * count);
        npk_floats_to_bf16(c->cpu, checkasm_floats(c, count, 1), count, halves, &(npk_loss){0});
        weights.data = halves;
        compare_products(c, &weights, 1 + cols % 9, false);
    }
}
