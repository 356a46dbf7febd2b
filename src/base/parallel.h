/* The one way in which work is spread over threads. */
#ifndef NPK_BASE_PARALLEL_H
#define NPK_BASE_PARALLEL_H

#include "base/error.h"

/* `worker` is below the thread count and picks per-thread scratch; 0 is the calling thread. */
typedef npk_status (*npk_work_fn)(void *context, size_t item, int worker, npk_error *err);

/* Hands out items 0 to count - 1 in order and stops at a failure. The failure of the lowest item
 * is the one reported, so that errors do not depend on the thread count either. */
npk_status npk_parallel_for(int threads, size_t count, npk_work_fn work, void *context,
                            npk_error *err);

int npk_core_count(void);

#endif
