/* Timing several things against each other. They take turns for the whole time, so that a
 * machine's drift falls on all alike, and every run's result is checked. */
#ifndef NPK_COMMAND_LAB_TRIALS_H
#define NPK_COMMAND_LAB_TRIALS_H

#include "base/job.h"

typedef struct npk_trial npk_trial;

struct npk_trial {
    const char *name, *format; /* `format` may be NULL */
    uint32_t m;                /* activation rows, or 0 */
    int threads;
    uint64_t bytes; /* that a run moves */

    npk_status (*run)(const npk_trial *trial, npk_error *err);
    bool (*check)(const npk_trial *trial); /* not timed; it should also spoil the result */
    void *context;

    npk_text times;  /* the bytes of `seconds` */
    double *seconds; /* of each run */
    size_t runs;
    double spent;
};

/* Starts zeroed. */
typedef struct {
    npk_arena arena; /* contexts may live here too */
    npk_list list;
} npk_trials;

/* Copies `trial`. Trials that agree in name, format, m and threads are ways to do one thing, and
 * only the one with the best median is reported. */
npk_status npk_trials_add(npk_trials *trials, const npk_trial *trial, npk_error *err);

/* Runs until npk_os_seconds() nears `deadline`, but everything at least once. `results` gets
 * {name, format, m, threads, runs, median_ms, min_ms, gb_per_s} for each. */
npk_status npk_trials_time(npk_trials *trials, npk_job *job, double deadline, npk_json *results,
                           npk_error *err);

void npk_trials_free(npk_trials *trials);

#endif
