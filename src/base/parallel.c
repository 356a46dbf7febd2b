#include "base/parallel.h"

#include <omp.h>
#include <stdatomic.h>

npk_status npk_parallel_for(int threads, size_t count, npk_work_fn work, void *context,
                            npk_error *err)
{
    if (threads <= 1 || count <= 1) {
        for (size_t item = 0; item < count; item++)
            NPK_TRY(work(context, item, 0, err));
        return NPK_OK;
    }

    atomic_size_t next = 0;
    size_t failed_item = count;
    npk_status status = NPK_OK;
#pragma omp parallel num_threads(threads)
    {
        npk_error own;
        for (size_t item; (item = atomic_fetch_add(&next, 1)) < count;) {
            npk_status result = work(context, item, omp_get_thread_num(), &own);
            if (result == NPK_OK)
                continue;
            atomic_store(&next, count);
#pragma omp critical(npk_failure)
            if (item < failed_item) {
                failed_item = item;
                status = npk_fail(err, result, "%s", own.message);
            }
        }
    }
    return status;
}

int npk_core_count(void)
{
    return omp_get_num_procs();
}
