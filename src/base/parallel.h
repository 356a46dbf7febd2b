/* The one way in which work is spread over threads. */
#ifndef NPK_BASE_PARALLEL_H
#define NPK_BASE_PARALLEL_H

#include "base/error.h"

enum { NPK_MAX_THREADS = 1024 };

/* Threads that wait between loops. A pool starts zeroed, starts threads as its loops need them, and
 * serves one loop at a time. No thread outlives it, so a process may fork between two pools. */
typedef struct {
    struct npk_crew *crew;
} npk_pool;

void npk_pool_free(npk_pool *pool);

/* `worker` is below the thread count and picks per-thread scratch; 0 is the calling thread. */
typedef npk_status (*npk_work_fn)(void *context, size_t item, int worker, npk_error *err);

/* Hands out items 0 to count - 1 in order and stops at a failure. The failure of the lowest item
 * is the one reported, so that errors do not depend on the thread count either. If threads cannot
 * be started, the others do their share. With a NULL pool, they last for this loop alone. */
npk_status npk_parallel_for(npk_pool *pool, int threads, size_t count, npk_work_fn work,
                            void *context, npk_error *err);

#endif
