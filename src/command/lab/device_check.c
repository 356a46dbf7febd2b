#include "command/lab/device_check.h"

#include <inttypes.h>

#include "base/bytes.h"
#include "base/checked.h"

enum { PLANE_SHIFT = 21 };

static const char *const type_names[NPK_SUMS_TYPES] = {"int64", "planes", "int32"};

npk_status npk_device_check_begin(npk_device_check *check, const char *path, const uint8_t *data,
                                  uint64_t size, const char *type, size_t rows, size_t width,
                                  npk_error *err)
{
    *check = (npk_device_check){.data = data, .rows = rows, .width = width};
    uint64_t count = (uint64_t)rows * width;
    bool known = !type, fits = false;
    for (npk_sums_type t = 0; t < NPK_SUMS_TYPES; t++) {
        bool allowed = !type || npk_equal(type, type_names[t]);
        check->tallies[t].possible = allowed && size == count * (t == NPK_SUMS_INT32 ? 4 : 8);
        known |= allowed;
        fits |= check->tallies[t].possible;
    }
    if (!known)
        return npk_fail(err, NPK_ERR_USAGE,
                        "the type of the sums is '%s'; expected int64, int32 or planes", type);
    if (!fits)
        return npk_refuse(err,
                          "%s has %" PRIu64 " bytes; expected %" PRIu64
                          " as int64 or two planes, or %" PRIu64 " as int32, for M = %zu, N = %zu",
                          path, size, 8 * count, 4 * count, rows, width);
    return NPK_OK;
}

static int64_t int32_at(const uint8_t *data, size_t index)
{
    return (int32_t)npk_load_u32(data + 4 * index);
}

static int64_t value_at(const npk_device_check *check, npk_sums_type type, size_t index)
{
    if (type == NPK_SUMS_INT64)
        return (int64_t)npk_load_u64(check->data + 8 * index);
    if (type == NPK_SUMS_INT32)
        return int32_at(check->data, index);
    size_t lo = index + index / check->width * check->width;
    return int32_at(check->data, lo + check->width) * (1 << PLANE_SHIFT) +
           int32_at(check->data, lo);
}

static void note_miss(npk_device_tally *tally, size_t m, size_t n, int64_t expected, int64_t found)
{
    if (!tally->misses[NPK_READ_EXACT]++) {
        tally->first_m = m;
        tally->first_n = tally->least_n = n;
        tally->first_expected = expected;
        tally->first_found = found;
    }
    tally->last_m = m;
    tally->least_n = NPK_MIN(tally->least_n, n);
    tally->most_n = NPK_MAX(tally->most_n, n);
}

void npk_device_check_row(npk_device_check *check, size_t m, const int64_t *sums,
                          const int64_t *other_order)
{
    for (npk_sums_type type = 0; type < NPK_SUMS_TYPES; type++) {
        npk_device_tally *tally = &check->tallies[type];
        for (size_t n = 0; tally->possible && n < check->width; n++) {
            int64_t found = value_at(check, type, m * check->width + n);
            if (found != sums[n])
                note_miss(tally, m, n, sums[n], found);
            tally->misses[NPK_READ_WRAPPED] += (uint32_t)found != (uint32_t)sums[n];
            tally->misses[NPK_READ_OTHER_ORDER] +=
                !other_order || (uint32_t)found != (uint32_t)other_order[n];
            /* One miss rules this out, and spares the scattered reads. */
            if (!tally->misses[NPK_READ_TRANSPOSED])
                tally->misses[NPK_READ_TRANSPOSED] =
                    value_at(check, type, n * check->rows + m) != sums[n];
        }
    }
}

/* An exact match comes first, then a difference that has a reason, then the fewest differences. */
static uint64_t badness(const npk_device_tally *tally)
{
    if (!tally->possible)
        return UINT64_MAX;
    for (npk_reading reading = 0; reading < NPK_READINGS; reading++)
        if (!tally->misses[reading])
            return reading;
    return NPK_READINGS + tally->misses[NPK_READ_EXACT];
}

static npk_json *range(size_t first, size_t last)
{
    return npk_json_counts((uint64_t[]){first, last}, 2);
}

npk_json *npk_device_check_report(const npk_device_check *check)
{
    npk_sums_type best = 0;
    for (npk_sums_type type = 1; type < NPK_SUMS_TYPES; type++)
        if (badness(&check->tallies[type]) < badness(&check->tallies[best]))
            best = type;
    const npk_device_tally *tally = &check->tallies[best];

    npk_json *report = npk_json_object();
    npk_json_put_string(report, "type", type_names[best]);
    npk_json_put_int(report, "sums", check->rows * check->width);
    npk_json_put_int(report, "differing", tally->misses[NPK_READ_EXACT]);
    npk_json_put_bool(report, "wrapped", badness(tally) == NPK_READ_WRAPPED);
    npk_json_put_bool(report, "other_order", badness(tally) == NPK_READ_OTHER_ORDER);
    npk_json_put_bool(report, "transposed", badness(tally) == NPK_READ_TRANSPOSED);
    if (!tally->misses[NPK_READ_EXACT]) {
        npk_json_put_null(report, "first");
        return report;
    }
    npk_json *first = npk_json_object();
    npk_json_put_int(first, "m", tally->first_m);
    npk_json_put_int(first, "n", tally->first_n);
    npk_json_put_int(first, "expected", tally->first_expected);
    npk_json_put_int(first, "found", tally->first_found);
    npk_json_put(report, "first", first);
    npk_json_put(report, "m_range", range(tally->first_m, tally->last_m));
    npk_json_put(report, "n_range", range(tally->least_n, tally->most_n));
    return report;
}
