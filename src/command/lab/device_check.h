/* A device's output held against the right sums, and the usual reasons for a difference. */
#ifndef NPK_COMMAND_LAB_DEVICE_CHECK_H
#define NPK_COMMAND_LAB_DEVICE_CHECK_H

#include "base/json.h"
#include "format/bare/array.h"

typedef enum {
    NPK_READ_RIGHT,
    NPK_READ_WRAPPED,     /* right in the low 32 bits */
    NPK_READ_OTHER_ORDER, /* the same, for the weights read in their other order */
    NPK_READ_TRANSPOSED,  /* [N][M] */
    NPK_READINGS
} npk_reading;

/* One type that the file may hold. Two planes: for each activation row, N int32 `lo` and then N
 * `hi`; S = hi * 2^21 + lo. */
typedef struct {
    npk_item item;
    bool planes;
    uint64_t misses[NPK_READINGS]; /* sums that differ */
    size_t first_m, first_n, last_m, least_n, most_n;
    double first_expected;
    double worst; /* the least tolerance that would pass */
} npk_device_tally;

/* Set the first four, and zero the rest. */
typedef struct {
    size_t rows, width; /* M and N */
    bool exact;         /* the sums are whole numbers, and there is no tolerance */
    double tolerance;

    const uint8_t *data;
    npk_buffer reordered;
    npk_device_tally tallies[3];
    size_t count;
} npk_device_check;

/* `type` is an item's name, "planes", or NULL for whichever fits best. The file goes with `arena`,
 * and `reordered` is the caller's to free. */
npk_status npk_device_check_begin(npk_device_check *check, npk_arena *arena, const char *path,
                                  const char *type, npk_error *err);

/* One activation row's results. A sum may be off by the tolerance times its size. */
typedef struct {
    double *sums, *sizes; /* `sizes` is not used if the sums are exact */
    double *other_order;  /* may be NULL */
} npk_right_sums;

/* Takes activation rows in order. */
void npk_device_check_row(npk_device_check *check, size_t m, npk_right_sums right);

/* {type, sums, differing, wrapped, other_order, transposed}, and if any differ, `first` as
 * {m, n, expected, found} and the bounds `m_range` and `n_range` of all that do. Unless the sums
 * are exact, also `tolerance` and `worst`. What is not finite is null. */
npk_json *npk_device_check_report(const npk_device_check *check);

#endif
