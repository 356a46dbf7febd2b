#include "command/lab/trials.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/os.h"

/* A trial's allowance for each round. A slower one sits rounds out, but never more than this many.
 */
#define TURN_SECONDS 0.004
enum { MOST_ROUNDS_OUT = 12 };

npk_status npk_trials_add(npk_trials *trials, const npk_trial *trial, npk_error *err)
{
    npk_trial *copy = npk_arena_alloc(&trials->arena, 1, sizeof *copy);
    if (copy)
        *copy = *trial;
    return npk_list_push(&trials->list, &trials->arena, copy, err);
}

static npk_status time_once(npk_trial *trial, npk_error *err)
{
    double start = npk_os_seconds();
    NPK_TRY(trial->run(trial, err));
    double seconds = npk_os_seconds() - start;
    npk_text_add(&trial->times, &seconds, sizeof seconds);
    NPK_TRY(npk_text_check(&trial->times, err));
    trial->seconds = (double *)trial->times.data;
    trial->runs++;
    trial->spent += NPK_MIN(seconds, MOST_ROUNDS_OUT * TURN_SECONDS);
    if (trial->check(trial))
        return NPK_OK;
    return npk_fail(err, NPK_ERR_CHECK,
                    "%s %s gave a wrong result with M = %u on %d threads; try NPK_CPU=scalar, and "
                    "please report this",
                    trial->name, trial->format ? trial->format : "of memory", trial->m,
                    trial->threads);
}

static npk_status take_turns(const npk_list *list, npk_job *job, double deadline, npk_error *err)
{
    for (size_t round = 0;; round++) {
        for (size_t i = 0; i < list->count; i++) {
            npk_trial *trial = list->items[i];
            if (trial->spent > (double)round * TURN_SECONDS)
                continue;
            if (round && npk_os_seconds() + trial->seconds[trial->runs - 1] > deadline)
                return NPK_OK;
            NPK_TRY(time_once(trial, err));
            NPK_TRY(npk_job_advance(job, 0, 0, err)); /* a meter would disturb; this cancels */
        }
    }
}

static int compare_seconds(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static double median_of(const npk_trial *sorted)
{
    return (sorted->seconds[(sorted->runs - 1) / 2] + sorted->seconds[sorted->runs / 2]) / 2;
}

static bool is_beaten(const npk_list *list, size_t index)
{
    const npk_trial *trial = list->items[index];
    for (size_t i = 0; i < list->count; i++) {
        const npk_trial *other = list->items[i];
        bool same = npk_equal(trial->name, other->name) && trial->m == other->m &&
                    trial->threads == other->threads &&
                    (trial->format == other->format || npk_equal(trial->format, other->format));
        if (same && (median_of(other) < median_of(trial) ||
                     (median_of(other) == median_of(trial) && i < index)))
            return true;
    }
    return false;
}

static npk_json *describe(const npk_trial *trial)
{
    npk_json *row = npk_json_object();
    npk_json_put_string(row, "name", trial->name);
    if (trial->format)
        npk_json_put_string(row, "format", trial->format);
    else
        npk_json_put_null(row, "format");
    if (trial->m)
        npk_json_put_int(row, "m", trial->m);
    else
        npk_json_put_null(row, "m");
    npk_json_put_int(row, "threads", trial->threads);
    npk_json_put_int(row, "runs", trial->runs);
    npk_json_put(row, "median_ms", npk_json_real(1e3 * median_of(trial), 4));
    npk_json_put(row, "min_ms", npk_json_real(1e3 * trial->seconds[0], 4));
    npk_json_put(row, "gb_per_s", npk_json_real((double)trial->bytes / median_of(trial) / 1e9, 4));
    return row;
}

npk_status npk_trials_time(npk_trials *trials, npk_job *job, double deadline, npk_json *results,
                           npk_error *err)
{
    const npk_list *list = &trials->list;
    if (!list->count)
        return NPK_OK;
    npk_job_begin(job, "timing", 0);
    NPK_TRY(take_turns(list, job, deadline, err));
    for (size_t i = 0; i < list->count; i++) {
        npk_trial *trial = list->items[i];
        qsort(trial->seconds, trial->runs, sizeof *trial->seconds, compare_seconds);
    }
    for (size_t i = 0; i < list->count; i++)
        if (!is_beaten(list, i))
            npk_json_push(results, describe(list->items[i]));
    return NPK_OK;
}

void npk_trials_free(npk_trials *trials)
{
    for (size_t i = 0; i < trials->list.count; i++)
        npk_text_free(&((npk_trial *)trials->list.items[i])->times);
    npk_arena_free(&trials->arena);
    *trials = (npk_trials){0};
}
