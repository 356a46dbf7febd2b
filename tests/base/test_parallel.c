/* The parallel-for, and the job that goes with it. */
#include "support/test.h"

#include <unistd.h>

#include "base/job.h"
#include "base/os.h"
#include "base/parallel.h"

enum { ITEMS = 2000, FIRST_BAD = 700 };

static npk_pool pool; /* one for all loops, as a job has */

static npk_status count_visit(void *visits, size_t item, int worker, npk_error *err)
{
    atomic_fetch_add((atomic_int *)visits + item, 1);
    return worker < 5 ? NPK_OK : npk_refuse(err, "worker %d", worker);
}

static void every_item_runs_once(void **state)
{
    (void)state;
    static atomic_int visits[ITEMS];
    npk_error err;
    for (int threads = 1; threads <= 5; threads++) {
        assert_ok(npk_parallel_for(&pool, threads, 0, count_visit, visits, &err));
        assert_ok(npk_parallel_for(&pool, threads, ITEMS, count_visit, visits, &err));
        for (size_t i = 0; i < ITEMS; i++)
            assert_int_equal(visits[i], threads);
    }
}

/* Each item waits until all have begun, which takes as many threads. */
static npk_status meet(void *begun, size_t item, int worker, npk_error *err)
{
    (void)item;
    atomic_uint *workers = begun;
    *workers |= 1u << worker;
    for (double deadline = npk_os_seconds() + 30; *workers != 7;)
        if (npk_os_seconds() > deadline)
            return npk_refuse(err, "only the workers %#x came", *workers);
    return NPK_OK;
}

static void threads_that_fell_asleep_are_woken(void **state)
{
    (void)state;
    npk_error err;
    for (int round = 0; round < 3; round++) {
        atomic_uint arrived = 0;
        assert_ok(npk_parallel_for(&pool, 3, 3, meet, &arrived, &err));
        usleep(20000);
    }
}

/* The first bad item waits for a later one to fail, if another thread can run one. */
static npk_status fail_late(void *others_failed, size_t item, int worker, npk_error *err)
{
    (void)worker;
    if (item < FIRST_BAD)
        return NPK_OK;
    for (int spin = 0; item == FIRST_BAD && spin < 20000000; spin++)
        if (atomic_load((atomic_bool *)others_failed))
            break;
    atomic_store((atomic_bool *)others_failed, true);
    return npk_fail(err, item == FIRST_BAD ? NPK_ERR_INPUT : NPK_ERR_SYSTEM, "item %zu", item);
}

static void the_lowest_failure_is_reported(void **state)
{
    (void)state;
    npk_error err;
    for (int threads = 1; threads <= 4; threads++) {
        atomic_bool others_failed = false;
        assert_fails(npk_parallel_for(&pool, threads, ITEMS, fail_late, &others_failed, &err),
                     NPK_ERR_INPUT, "item 700");
    }
}

static bool stop_halfway(void *user, const char *stage, uint64_t done, uint64_t total)
{
    (void)user;
    return npk_equal(stage, "writing") && 2 * done < total;
}

static void progress_can_cancel(void **state)
{
    (void)state;
    npk_error err;
    npk_job job;
    npk_options options = NPK_OPTIONS_INIT;
    options.progress = stop_halfway;
    assert_ok(npk_job_init(&job, &options, &err));
    npk_job_begin(&job, "writing", 100);
    assert_ok(npk_job_advance(&job, 49, 0, &err));
    assert_ok(npk_job_advance(&job, 10, 1, &err)); /* only worker 0 calls back */
    assert_fails(npk_job_advance(&job, 0, 0, &err), NPK_ERR_CANCELLED, "cancelled");
    npk_job_free(&job);
}

static void options_from_an_older_release(void **state)
{
    (void)state;
    npk_error err;
    npk_job job;
    npk_options options = {.size = offsetof(npk_options, force), .threads = 64, .force = true};
    assert_ok(npk_job_init(&job, &options, &err));
    assert_false(job.options.force);
    assert_int_equal(npk_job_threads(&job, 1 << 10), 64);
    assert_in_range(npk_job_threads(&job, 32 << 20), 2, 4);
    assert_int_equal(npk_job_threads(&job, 1 << 30), 1);
    options.size = 0;
    assert_fails(npk_job_init(&job, &options, &err), NPK_ERR_USAGE, "NPK_OPTIONS_INIT");
    npk_job_free(&job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_item_runs_once),
        cmocka_unit_test(threads_that_fell_asleep_are_woken),
        cmocka_unit_test(the_lowest_failure_is_reported),
        cmocka_unit_test(progress_can_cancel),
        cmocka_unit_test(options_from_an_older_release),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    npk_pool_free(&pool);
    return failures;
}
