#include "command/lab/device_check.h"

#include <inttypes.h>
#include <math.h>

#include "base/bytes.h"
#include "base/checked.h"

enum { PLANE_SHIFT = 21 };

static const char *name_of(const npk_device_tally *tally)
{
    return tally->planes ? "planes" : npk_item_types[tally->item].name;
}

static npk_status refuse_size(const npk_device_check *check, const npk_array *array,
                              const char *type, npk_error *err)
{
    const char *path = npk_file_path(array->file);
    uint64_t count = (uint64_t)check->rows * check->width;
    if (array->is_npy)
        return npk_refuse(err,
                          "%s is %s [%" PRIu64 "][%" PRIu64 "]; expected %s of M = %zu by N = %zu",
                          path, npk_item_types[array->item].name, array->rows, array->cols,
                          type ? type : "sums", check->rows, check->width);
    return npk_refuse(err,
                      "%s has %" PRIu64 " bytes; expected %" PRIu64 " as %s, or %" PRIu64
                      " as %s, for M = %zu, N = %zu",
                      path, array->size, (check->exact ? 8 : 4) * count,
                      check->exact ? "int64 or two planes" : "f32", (check->exact ? 4 : 2) * count,
                      check->exact ? "int32" : "bf16", check->rows, check->width);
}

static void consider(npk_device_check *check, const npk_array *array, const char *type,
                     npk_item item, bool planes)
{
    npk_device_tally tally = {.item = item, .planes = planes};
    uint64_t size = (uint64_t)check->rows * check->width * npk_item_types[item].bytes << planes;
    if (size == array->size && (!type || npk_equal(type, name_of(&tally))))
        check->tallies[check->count++] = tally;
}

npk_status npk_device_check_begin(npk_device_check *check, npk_arena *arena, const char *path,
                                  const char *type, npk_error *err)
{
    if (type && !npk_matches_any(type, check->exact ? "int64 int32 planes" : "f32 bf16"))
        return npk_fail(err, NPK_ERR_USAGE, "the type of the sums is '%s'; expected %s", type,
                        check->exact ? "int64, int32 or planes" : "f32 or bf16");
    npk_array array;
    NPK_TRY(npk_array_open(arena, path, check->exact ? NPK_ITEM_I64 : NPK_ITEM_F32, &array, err));
    consider(check, &array, type, array.item, false);
    if (check->exact && (!array.is_npy || array.item == NPK_ITEM_I32))
        consider(check, &array, type, NPK_ITEM_I32, true);
    if (!array.is_npy)
        consider(check, &array, type, check->exact ? NPK_ITEM_I32 : NPK_ITEM_BF16, false);
    if (!check->count)
        return refuse_size(check, &array, type, err);

    if (array.by_columns || array.big_endian) {
        NPK_TRY(npk_array_read(&array, 0, array.rows, &check->reordered, err));
        check->data = check->reordered.data;
        return NPK_OK;
    }
    NPK_TRY(npk_file_map(array.file, &check->data, err));
    check->data += array.offset;
    return NPK_OK;
}

/* Right sums stay below 2^44, so a double tells every other number from them. */
static double value_at(const npk_device_check *check, const npk_device_tally *tally, size_t index)
{
    if (!tally->planes)
        return npk_item_value(tally->item, check->data, index);
    size_t lo = index + index / check->width * check->width;
    return npk_item_value(NPK_ITEM_I32, check->data, lo + check->width) * (1 << PLANE_SHIFT) +
           npk_item_value(NPK_ITEM_I32, check->data, lo);
}

static void note_miss(npk_device_tally *tally, size_t m, size_t n, double expected)
{
    if (!tally->misses[NPK_READ_RIGHT]++) {
        tally->first_m = m;
        tally->first_n = tally->least_n = n;
        tally->first_expected = expected;
    }
    tally->last_m = m;
    tally->least_n = NPK_MIN(tally->least_n, n);
    tally->most_n = NPK_MAX(tally->most_n, n);
}

/* A NaN agrees with nothing. */
static bool agree(double found, double expected, double allowed)
{
    return fabs(found - expected) <= allowed;
}

static bool agree_but_for_wrap(const npk_device_check *check, double found, double expected,
                               double allowed)
{
    return agree(found, expected, allowed) || (check->exact && fmod(found - expected, 0x1p32) == 0);
}

void npk_device_check_row(npk_device_check *check, size_t m, npk_right_sums right)
{
    for (npk_device_tally *tally = check->tallies; tally < check->tallies + check->count; tally++) {
        uint64_t *misses = tally->misses;
        for (size_t n = 0; n < check->width; n++) {
            double found = value_at(check, tally, m * check->width + n), expected = right.sums[n];
            double allowed = check->exact ? 0 : check->tolerance * right.sizes[n];
            if (!agree(found, expected, allowed))
                note_miss(tally, m, n, expected);
            if (!check->exact && found != expected)
                tally->worst =
                    fmax(tally->worst,
                         isnan(found) ? INFINITY : fabs(found - expected) / right.sizes[n]);
            /* One miss rules each of these out, and spares the work. */
            if (!misses[NPK_READ_WRAPPED])
                misses[NPK_READ_WRAPPED] = !agree_but_for_wrap(check, found, expected, allowed);
            if (!misses[NPK_READ_OTHER_ORDER])
                misses[NPK_READ_OTHER_ORDER] =
                    !right.other_order ||
                    !agree_but_for_wrap(
                        check, found, right.other_order[n],
                        fmax(allowed, check->tolerance * fabs(right.other_order[n])));
            if (!misses[NPK_READ_TRANSPOSED])
                misses[NPK_READ_TRANSPOSED] =
                    !agree(value_at(check, tally, n * check->rows + m), expected, allowed);
        }
    }
}

/* A match comes first, then a difference that has a reason, then the fewest differences. */
static uint64_t badness(const npk_device_tally *tally)
{
    for (npk_reading reading = 0; reading < NPK_READINGS; reading++)
        if (!tally->misses[reading])
            return reading;
    return NPK_READINGS + tally->misses[NPK_READ_RIGHT];
}

static void put_number(npk_json *object, const char *key, double value, bool whole, int digits)
{
    if (whole && value == floor(value) && fabs(value) < 0x1p63)
        npk_json_put_int(object, key, value);
    else if (isfinite(value))
        npk_json_put(object, key, npk_json_real(value, digits));
    else
        npk_json_put_null(object, key);
}

static npk_json *describe_first(const npk_device_check *check, const npk_device_tally *tally)
{
    size_t index = tally->first_m * check->width + tally->first_n;
    npk_json *first = npk_json_object();
    npk_json_put_int(first, "m", tally->first_m);
    npk_json_put_int(first, "n", tally->first_n);
    put_number(first, "expected", tally->first_expected, check->exact, 9);
    if (tally->item == NPK_ITEM_I64) /* all its bits, which a double would not keep */
        npk_json_put_int(first, "found", npk_load_u64(check->data + 8 * index));
    else
        put_number(first, "found", value_at(check, tally, index), check->exact, 9);
    return first;
}

static npk_json *range(size_t first, size_t last)
{
    return npk_json_counts((uint64_t[]){first, last}, 2);
}

npk_json *npk_device_check_report(const npk_device_check *check)
{
    const npk_device_tally *tally = check->tallies;
    for (size_t i = 1; i < check->count; i++)
        if (badness(&check->tallies[i]) < badness(tally))
            tally = &check->tallies[i];

    npk_json *report = npk_json_object();
    npk_json_put_string(report, "type", name_of(tally));
    npk_json_put_int(report, "sums", check->rows * check->width);
    npk_json_put_int(report, "differing", tally->misses[NPK_READ_RIGHT]);
    npk_json_put_bool(report, "wrapped", badness(tally) == NPK_READ_WRAPPED);
    npk_json_put_bool(report, "other_order", badness(tally) == NPK_READ_OTHER_ORDER);
    npk_json_put_bool(report, "transposed", badness(tally) == NPK_READ_TRANSPOSED);
    if (!check->exact) {
        put_number(report, "tolerance", check->tolerance, false, 6);
        put_number(report, "worst", tally->worst, false, 3);
    }
    if (!tally->misses[NPK_READ_RIGHT]) {
        npk_json_put_null(report, "first");
        return report;
    }
    npk_json_put(report, "first", describe_first(check, tally));
    npk_json_put(report, "m_range", range(tally->first_m, tally->last_m));
    npk_json_put(report, "n_range", range(tally->least_n, tally->most_n));
    return report;
}
