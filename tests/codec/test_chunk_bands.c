/* Properties of writing a band, over every kind and seeded shapes. */
#include <float.h>
#include <math.h>

#include "base/checked.h"
#include "base/random.h"
#include "codec/floats.h"
#include "support/chunk_cases.h"
#include "support/test.h"

enum { MOST_COLS = 640, MOST_WEIGHTS = NPK_BAND_ROWS * MOST_COLS, GAP = 3, FILL = 0xA5 };

#define EACH_KIND(kind)                                                                            \
    const npk_chunk_kind *kind = npk_chunk_kinds;                                                  \
    (kind) < npk_chunk_kinds + NPK_CHUNK_KINDS;                                                    \
    (kind)++

static float weights[MOST_WEIGHTS], decoded[MOST_WEIGHTS], memory[MOST_WEIGHTS];
static uint8_t chunks[8 * 8704];

typedef struct {
    npk_band band;
    uint32_t rows, cols;
    size_t count;
} shape;

/* With a gap after each chunk, and one tile to spare. */
static shape shape_of(const npk_chunk_kind *kind, uint32_t rows, uint32_t cols)
{
    memset(chunks, FILL, sizeof chunks);
    npk_band band = {kind, NPK_DIV_UP(cols, kind->cols) + 1, kind->width + GAP};
    return (shape){band, rows, cols, (size_t)rows * cols};
}

static shape draw_shape(const npk_chunk_kind *kind, uint64_t seed)
{
    uint32_t rows =
        seed % 3 ? 1 + (uint32_t)(npk_draw(seed, 6, kind->id) % kind->rows) : kind->rows;
    uint32_t groups = 1 + (uint32_t)(npk_draw(seed, 7, kind->id) % (MOST_COLS / NPK_GROUP));
    return shape_of(kind, rows, groups * NPK_GROUP);
}

/* Checks the padding, the gaps and the reported loss. Returns the relative RMS error. */
static double check_band(const shape *s, npk_loss reported)
{
    const npk_band *band = &s->band;
    assert_true(npk_band_padding_is_zero(npk_cpu_native(), band, chunks, s->rows, s->cols));
    for (size_t t = 0; t < band->tiles; t++)
        assert_int_equal(chunks[t * band->stride + band->kind->width], FILL);
    for (size_t i = 0; i < band->kind->width; i++)
        assert_int_equal(chunks[(band->tiles - 1) * band->stride + i], 0);

    npk_loss loss = {0};
    npk_band_to_floats(npk_cpu_native(), band, chunks, 0, s->rows, s->cols, decoded);
    npk_floats_compare(NPK_CPU_SCALAR, decoded, weights, s->count, &loss);
    if (!(fabs(reported.error - loss.error) <= 1e-4 * loss.error &&
          fabs(reported.norm - loss.norm) <= 1e-6 * loss.norm))
        fail_msg("%s reports %g of %g, not %g of %g", band->kind->name, reported.error,
                 reported.norm, loss.error, loss.norm);
    return loss.error == 0 ? 0 : sqrt(loss.error / loss.norm);
}

static double encode(const shape *s, const npk_groups *groups)
{
    npk_loss loss = {0};
    npk_groups_to_floats(NPK_CPU_SCALAR, groups, weights);
    assert_true(npk_band_encode(npk_cpu_native(), &s->band, groups, chunks, &loss));
    return check_band(s, loss);
}

static double requantise(const shape *s, npk_requant method)
{
    npk_loss loss = {0};
    assert_true(npk_band_requantise(npk_cpu_native(), &s->band, method, weights, s->rows, s->cols,
                                    chunks, &loss));
    return check_band(s, loss);
}

static npk_groups draw_groups_for(const shape *s, npk_codes codes, uint64_t seed)
{
    npk_groups groups = npk_groups_over(memory, codes, s->rows, s->cols);
    draw_groups(seed, &groups);
    return groups;
}

static void repacking_only_rounds_parameters(void **state)
{
    (void)state;
    int pairs = 0;
    for (EACH_KIND(kind)) {
        for (npk_codes codes = NPK_CODES_NONE; codes <= NPK_CODES_MXFP4; codes++) {
            npk_fit fit = npk_chunk_fit(kind, codes);
            pairs += fit != NPK_FIT_NONE;
            for (uint64_t seed = 0; fit != NPK_FIT_NONE && seed < 6; seed++) {
                shape s = draw_shape(kind, seed);
                npk_groups groups = draw_groups_for(&s, codes, seed);
                if (encode(&s, &groups) > (fit == NPK_FIT_EXACT ? 0 : 0.01))
                    fail_msg("%s loses too much of codes %d", kind->name, codes);
            }
        }
    }
    assert_int_equal(pairs, 6 * 4 + 5 * 1 + 4 * 3 + 1); /* unsigned, signed, 8-bit, mxfp4 */
}

static void any_rows_of_a_band_can_be_read(void **state)
{
    (void)state;
    for (EACH_KIND(kind)) {
        shape s = shape_of(kind, kind->rows, 288);
        draw_weights(kind->id, s.count, weights);
        requantise(&s, NPK_REQUANT_SEARCH);
        float direct[3 * 288], through_groups[3 * 288];
        npk_groups groups = npk_groups_over(memory, kind->codes, 3, s.cols);
        npk_band_to_floats(npk_cpu_native(), &s.band, chunks, 11, 3, s.cols, direct);
        npk_band_to_groups(npk_cpu_native(), &s.band, chunks, 11, &groups);
        npk_groups_to_floats(npk_cpu_native(), &groups, through_groups);
        for (size_t i = 0; i < NPK_COUNT(direct); i++)
            assert_true(direct[i] == decoded[11 * 288 + i] && through_groups[i] == direct[i]);

        assert_false(npk_band_padding_is_zero(npk_cpu_native(), &s.band, chunks, s.rows - 1, 288));
        assert_false(npk_band_padding_is_zero(npk_cpu_native(), &s.band, chunks, s.rows, 256));
    }
}

static void padding_is_zero_bytes(void **state)
{
    (void)state;
    for (EACH_KIND(kind)) {
        for (int way = 0; way < 2; way++) {
            shape s = shape_of(kind, 1, NPK_GROUP);
            npk_groups groups = draw_groups_for(&s, kind->codes, 1);
            encode(&s, &groups);
            if (way)
                requantise(&s, NPK_REQUANT_SEARCH);
            size_t used = 0;
            for (size_t i = 0; i < kind->width; i++)
                used += chunks[i] != 0;
            assert_in_range(used, 16, NPK_GROUP + 8);
        }
    }
}

static void q4_k_survives_a_trip_through_groups(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 40; seed++) {
        shape s = draw_shape(&npk_chunk_kinds[NPK_CHUNK_Q4_K], seed);
        npk_groups groups = draw_groups_for(&s, NPK_CODES_U4_K, seed);
        assert_true(encode(&s, &groups) > 0);
        if (seed % 2)
            requantise(&s, NPK_REQUANT_SEARCH);
        groups.type = s.band.kind->codes;
        npk_band_to_groups(npk_cpu_native(), &s.band, chunks, 0, &groups);
        assert_true(encode(&s, &groups) == 0);
    }
}

static void q4_k_takes_a_group_that_lies_above_zero(void **state)
{
    (void)state;
    shape s = shape_of(&npk_chunk_kinds[NPK_CHUNK_Q4_K], 32, 512);
    npk_groups groups = draw_groups_for(&s, NPK_CODES_U4, 1);
    groups.zero[21] = 0.1f;
    assert_true(encode(&s, &groups) < 0.02);
}

static void parameters_that_are_not_finite_are_refused(void **state)
{
    (void)state;
    static const float intruders[] = {NAN, -INFINITY, FLT_MAX};
    for (EACH_KIND(kind)) {
        bool has_room = kind->planes == NPK_PLANES_F32 || kind->planes == NPK_PLANES_FACTORED;
        for (size_t i = 0; i < NPK_COUNT(intruders) - has_room; i++) {
            shape s = shape_of(kind, 9, 288);
            npk_groups groups = draw_groups_for(&s, kind->codes, i);
            groups.scale[9 * 9 - 1] = kind->codes == NPK_CODES_MXFP4 ? 255 : intruders[i];
            assert_false(
                npk_band_encode(npk_cpu_native(), &s.band, &groups, chunks, &(npk_loss){0}));
        }
    }
    shape s = shape_of(&npk_chunk_kinds[NPK_CHUNK_Q4_1], 1, NPK_GROUP);
    const float extremes[NPK_GROUP] = {FLT_MAX, -FLT_MAX}, overflowing[NPK_GROUP] = {FLT_MAX, 0};
    assert_false(npk_band_requantise(npk_cpu_native(), &s.band, NPK_REQUANT_MINMAX, overflowing, 1,
                                     NPK_GROUP, chunks, &(npk_loss){0}));
    assert_false(npk_band_requantise(npk_cpu_native(), &s.band, NPK_REQUANT_SEARCH, extremes, 1,
                                     NPK_GROUP, chunks, &(npk_loss){0}));
}

static void the_search_beats_minmax_at_any_magnitude(void **state)
{
    (void)state;
    static const struct {
        double minmax, ratio;
    } limits[] = {[NPK_CODES_U4] = {0.080, 0.90},
                  [NPK_CODES_U4_KB] = {0.080, 0.90},
                  [NPK_CODES_S4] = {0.088, 0.95},
                  [NPK_CODES_S8] = {0.0056, 0.94},
                  [NPK_CODES_MXFP4] = {0.118, 0.99}};
    for (EACH_KIND(kind)) {
        for (int exponent = -80; exponent <= 80; exponent += 80) {
            shape s = shape_of(kind, kind->rows, MOST_COLS);
            draw_weights(kind->id, s.count, weights);
            for (size_t i = 0; i < s.count; i++)
                weights[i] = ldexpf(weights[i], exponent);
            double minmax = requantise(&s, NPK_REQUANT_MINMAX);
            double ratio = requantise(&s, NPK_REQUANT_SEARCH) / minmax;
            if (minmax > limits[kind->codes].minmax || ratio > limits[kind->codes].ratio)
                fail_msg("%s: min-max loses %g, the search %g of it", kind->name, minmax, ratio);
        }
    }
}

static void no_awkward_group_is_worse_for_the_search(void **state)
{
    (void)state;
    static float minmax[MOST_WEIGHTS];
    for (EACH_KIND(kind)) {
        for (uint64_t seed = 0; seed < 8; seed++) {
            shape s = draw_shape(kind, seed);
            draw_awkward_weights(seed, s.count, weights);
            double plain = requantise(&s, NPK_REQUANT_MINMAX);
            memcpy(minmax, decoded, sizeof minmax);
            assert_true(requantise(&s, NPK_REQUANT_SEARCH) <= plain);
            /* The groups of a q4_k row share their factors, so only their sum is comparable. */
            for (size_t at = 0; kind->id != NPK_CHUNK_Q4_K && at < s.count; at += NPK_GROUP) {
                npk_loss searched = {0}, baseline = {0};
                npk_floats_compare(NPK_CPU_SCALAR, decoded + at, weights + at, NPK_GROUP,
                                   &searched);
                npk_floats_compare(NPK_CPU_SCALAR, minmax + at, weights + at, NPK_GROUP, &baseline);
                if (searched.error > 1.001 * baseline.error + 1e-70)
                    fail_msg("%s, seed %d: group at %zu loses %g, not %g", kind->name, (int)seed,
                             at, searched.error, baseline.error);
            }
        }
    }
}

static void zeros_and_ternary_weights_stay_as_they_are(void **state)
{
    (void)state;
    for (EACH_KIND(kind)) {
        shape s = shape_of(kind, kind->rows, 256);
        memset(weights, 0, sizeof weights);
        requantise(&s, NPK_REQUANT_SEARCH);
        for (size_t i = 0; i < s.count; i++) {
            assert_true(decoded[i] == 0);
            weights[i] = 0.0173f * ((float)(npk_draw(1, 0, i) % 3) - 1);
        }
        if (npk_codes_are_signed(kind->codes))
            assert_true(requantise(&s, NPK_REQUANT_SEARCH) < 0.004);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(repacking_only_rounds_parameters),
        cmocka_unit_test(any_rows_of_a_band_can_be_read),
        cmocka_unit_test(padding_is_zero_bytes),
        cmocka_unit_test(q4_k_survives_a_trip_through_groups),
        cmocka_unit_test(q4_k_takes_a_group_that_lies_above_zero),
        cmocka_unit_test(parameters_that_are_not_finite_are_refused),
        cmocka_unit_test(the_search_beats_minmax_at_any_magnitude),
        cmocka_unit_test(no_awkward_group_is_worse_for_the_search),
        cmocka_unit_test(zeros_and_ternary_weights_stay_as_they_are),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
