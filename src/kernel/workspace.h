/* How to multiply, and memory kept from one product to the next. */
#ifndef NPK_KERNEL_WORKSPACE_H
#define NPK_KERNEL_WORKSPACE_H

#include "base/job.h"

/* Start from npk_workspace_of, or set the first two and zero the rest. One call at a time may use
 * it. */
typedef struct {
    npk_cpu cpu;
    int threads;
    npk_pool *pool;
    npk_buffer scratch;
} npk_workspace;

static inline npk_workspace npk_workspace_of(npk_job *job)
{
    return (npk_workspace){.cpu = job->cpu, .threads = job->options.threads, .pool = &job->pool};
}

static inline void npk_workspace_free(npk_workspace *space)
{
    npk_buffer_free(&space->scratch);
}

#endif
