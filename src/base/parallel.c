#include "base/parallel.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/cpu.h"
#include "base/os.h"

/* Decoding a token takes hundreds of loops of some microseconds each, and waking a sleeping thread
 * takes longer than such a loop. So a thread polls this many times, for about half a millisecond,
 * before it sleeps. */
enum { SPINS = 20000 };

typedef struct {
    npk_work_fn work;
    void *context;
    size_t count;
    int threads;
    atomic_size_t next;
    size_t failed_item; /* these three are guarded by the monitor */
    npk_status status;
    npk_error *err;
} loop;

typedef struct {
    struct npk_crew *crew;
    npk_thread *thread;
} helper;

/* A helper counts itself `inside` before it looks at `open`, and the caller clears `open` before
 * it waits for `inside` to be 0. So no helper meets a loop that has ended, and no loop waits for
 * a helper that is still asleep. */
typedef struct npk_crew {
    npk_monitor *monitor;
    loop *_Atomic open;
    atomic_uint round; /* grows with each loop, and at the end */
    atomic_uint inside, sleepers;
    atomic_int spins; /* 0 once there are more threads than cores */
    atomic_bool ending;
    int started;
    bool refused;                    /* the system would not start one */
    helper helpers[NPK_MAX_THREADS]; /* by worker; the first is not used */
} crew;

/* Returns once *value equals `mark`, or with `equal` false, once it does not. */
static void await(crew *c, const atomic_uint *value, unsigned mark, bool equal)
{
    for (int spin = c->spins; spin > 0; spin--) {
        if ((*value == mark) == equal)
            return;
        npk_cpu_pause();
    }
    npk_monitor_enter(c->monitor);
    c->sleepers++;
    while ((*value == mark) != equal)
        npk_monitor_wait(c->monitor);
    c->sleepers--;
    npk_monitor_leave(c->monitor);
}

static void wake(crew *c)
{
    if (!c->sleepers)
        return;
    npk_monitor_enter(c->monitor);
    npk_monitor_wake_all(c->monitor);
    npk_monitor_leave(c->monitor);
}

static void take_items(crew *c, loop *l, int worker)
{
    npk_error own;
    for (size_t item; (item = l->next++) < l->count;) {
        npk_status status = l->work(l->context, item, worker, &own);
        if (status == NPK_OK)
            continue;
        l->next = l->count;
        npk_monitor_enter(c->monitor);
        if (item < l->failed_item) {
            l->failed_item = item;
            l->status = npk_fail(l->err, status, "%s", own.message);
        }
        npk_monitor_leave(c->monitor);
    }
}

static void help(void *self)
{
    crew *c = ((helper *)self)->crew;
    int worker = (int)((helper *)self - c->helpers);
    for (unsigned round = c->round; !c->ending; round = c->round) {
        c->inside++;
        loop *l = c->open;
        if (l && worker < l->threads)
            take_items(c, l, worker);
        if (--c->inside == 0)
            wake(c);
        await(c, &c->round, round, false);
    }
}

/* NULL if there is no memory for it. */
static crew *muster(npk_pool *pool, int threads)
{
    if (!pool->crew)
        pool->crew = calloc(1, sizeof *pool->crew);
    crew *c = pool->crew;
    if (c && !c->monitor)
        c->monitor = npk_monitor_new();
    if (!c || !c->monitor)
        return NULL;
    while (c->started + 1 < threads && !c->refused) {
        helper *next = &c->helpers[c->started + 1];
        c->spins = threads <= npk_os_core_count() ? SPINS : 0;
        next->crew = c;
        next->thread = npk_thread_start(help, next);
        c->refused = !next->thread;
        c->started += !c->refused;
    }
    return c;
}

static npk_status share_out(npk_pool *pool, loop *l)
{
    crew *c = l->threads > 1 ? muster(pool, l->threads) : NULL;
    if (!c) {
        for (size_t item = 0; item < l->count; item++)
            NPK_TRY(l->work(l->context, item, 0, l->err));
        return NPK_OK;
    }
    c->open = l;
    c->round++;
    wake(c);
    take_items(c, l, 0);
    c->open = NULL;
    await(c, &c->inside, 0, true);
    return l->status;
}

npk_status npk_parallel_for(npk_pool *pool, int threads, size_t count, npk_work_fn work,
                            void *context, npk_error *err)
{
    npk_pool own = {0};
    loop l = {work,      context, count, (int)NPK_MIN((size_t)threads, count), .failed_item = count,
              .err = err};
    npk_status status = share_out(pool ? pool : &own, &l);
    npk_pool_free(&own);
    return status;
}

void npk_pool_free(npk_pool *pool)
{
    crew *c = pool->crew;
    if (c && c->monitor) {
        c->ending = true;
        c->round++;
        wake(c);
        for (int worker = 1; worker <= c->started; worker++)
            npk_thread_join(c->helpers[worker].thread);
        npk_monitor_free(c->monitor);
    }
    free(c);
    pool->crew = NULL;
}
