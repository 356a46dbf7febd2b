/* A device's output held against the exact sums, and the usual reasons for a difference. */
#ifndef NPK_COMMAND_LAB_DEVICE_CHECK_H
#define NPK_COMMAND_LAB_DEVICE_CHECK_H

#include "base/json.h"

/* Two planes: for each activation row, N int32 `lo` and then N `hi`; S = hi * 2^21 + lo. */
typedef enum { NPK_SUMS_INT64, NPK_SUMS_PLANES, NPK_SUMS_INT32, NPK_SUMS_TYPES } npk_sums_type;

typedef enum {
    NPK_READ_EXACT,
    NPK_READ_WRAPPED,     /* right in the low 32 bits */
    NPK_READ_OTHER_ORDER, /* the same, for the weights read in the other t2s order */
    NPK_READ_TRANSPOSED,  /* [N][M] */
    NPK_READINGS
} npk_reading;

typedef struct {
    bool possible;                 /* the file's size, and the user, allow this type */
    uint64_t misses[NPK_READINGS]; /* sums that differ */
    size_t first_m, first_n, last_m, least_n, most_n;
    int64_t first_expected, first_found;
} npk_device_tally;

typedef struct {
    const uint8_t *data;
    size_t rows, width; /* M and N */
    npk_device_tally tallies[NPK_SUMS_TYPES];
} npk_device_check;

/* `type` is "int64", "int32", "planes", or NULL for whichever fits best. */
npk_status npk_device_check_begin(npk_device_check *check, const char *path, const uint8_t *data,
                                  uint64_t size, const char *type, size_t rows, size_t width,
                                  npk_error *err);

/* Takes activation rows in order. `other_order` may be NULL. */
void npk_device_check_row(npk_device_check *check, size_t m, const int64_t *sums,
                          const int64_t *other_order);

/* {type, sums, differing, wrapped, other_order, transposed}, and if any differ, `first` as
 * {m, n, expected, found} and the bounds `m_range` and `n_range` of all that do. */
npk_json *npk_device_check_report(const npk_device_check *check);

#endif
