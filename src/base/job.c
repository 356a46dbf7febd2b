#include "base/job.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/os.h"

/* Of the 256 MiB that a conversion may hold, the share for all threads' scratch. */
#define SCRATCH_BUDGET ((size_t)128 << 20)

/* Copies a caller's struct that starts with its size, which may be another release's, into ours. */
static npk_status copy_sized(void *ours, size_t our_size, const void *theirs, const char *name,
                             npk_error *err)
{
    enum { LARGEST = 4096 };
    size_t size = theirs ? *(const size_t *)theirs : 0;
    memset(ours, 0, our_size);
    if (size < sizeof size || size > LARGEST)
        return npk_fail(err, NPK_ERR_USAGE, "%s is NULL, or its size is not set", name);
    memcpy(ours, theirs, NPK_MIN(size, our_size));
    for (size_t at = our_size; at < size; at++)
        if (((const char *)theirs)[at])
            return npk_fail(err, NPK_ERR_USAGE,
                            "%s sets a field that libnpupack " NPK_VERSION
                            " does not have; upgrade the library",
                            name);
    return NPK_OK;
}

npk_status npk_job_init(npk_job *job, const npk_options *options, npk_error *err)
{
    memset(job, 0, sizeof *job);
    if (options && options->size < offsetof(npk_options, progress))
        return npk_fail(err, NPK_ERR_USAGE, "options.size is not set; use NPK_OPTIONS_INIT");
    if (options)
        NPK_TRY(copy_sized(&job->options, sizeof job->options, options, "options", err));
    job->options.size = sizeof job->options;

    int threads = job->options.threads;
    if (threads < 0 || threads > NPK_MAX_THREADS)
        return npk_fail(err, NPK_ERR_USAGE, "%d threads asked for; expected 0 to %d", threads,
                        NPK_MAX_THREADS);
    int group = job->options.q2_0_group;
    if (group && group != 64 && group != 128)
        return npk_fail(err, NPK_ERR_USAGE, "the Q2_0 group is %d; expected 64 or 128", group);
    for (size_t i = 0; i < job->options.adapter_count; i++)
        if (!job->options.adapters || !job->options.adapters[i])
            return npk_fail(err, NPK_ERR_USAGE, "adapter %zu is NULL", i);
    if (!threads)
        job->options.threads = NPK_MIN(npk_os_core_count(), NPK_MAX_THREADS);
    return npk_cpu_choose(&job->cpu, err);
}

npk_status npk_job_init_for(npk_job *job, const npk_options *options, void *ours, size_t our_size,
                            const void *request, npk_error *err)
{
    NPK_TRY(npk_job_init(job, options, err));
    return copy_sized(ours, our_size, request, "the request", err);
}

void npk_job_free(npk_job *job)
{
    npk_pool_free(&job->pool);
    npk_buffer_free(&job->scratch);
    npk_notes_free(&job->notices);
    npk_arena_free(&job->arena);
}

void npk_job_deliver_notices(npk_job *job)
{
    for (; job->options.notice && job->delivered < npk_notes_count(&job->notices); job->delivered++)
        job->options.notice(job->options.notice_user,
                            npk_notes_at(&job->notices, job->delivered)->message);
}

int npk_job_threads(const npk_job *job, size_t scratch_bytes)
{
    size_t affordable = SCRATCH_BUDGET / (scratch_bytes + 1);
    if (affordable >= (size_t)job->options.threads)
        return job->options.threads;
    return affordable ? (int)affordable : 1;
}

void npk_job_begin(npk_job *job, const char *stage, uint64_t total_bytes)
{
    job->stage = stage;
    job->total = total_bytes;
    atomic_store(&job->done, 0);
}

npk_status npk_job_advance(npk_job *job, uint64_t bytes, int worker, npk_error *err)
{
    uint64_t done = atomic_fetch_add(&job->done, bytes) + bytes;
    npk_progress_fn progress = job->options.progress;
    if (worker != 0 || !progress ||
        progress(job->options.progress_user, job->stage, NPK_MIN(done, job->total), job->total))
        return NPK_OK;
    return npk_fail(err, NPK_ERR_CANCELLED, "cancelled");
}

npk_status npk_job_report(const npk_job *job, npk_json *report, npk_text *text, npk_error *err)
{
    npk_json *notices = npk_json_array();
    for (size_t i = 0; i < npk_notes_count(&job->notices); i++)
        npk_json_push(notices, npk_json_string(npk_notes_at(&job->notices, i)->message));
    npk_json_put(report, "notices", notices);
    npk_json_print(text, report, NPK_JSON_INDENTED);
    text->failed |= !report || job->notices.failed;
    return npk_text_check(text, err);
}

npk_status npk_job_finish(npk_job *job, npk_status status, npk_json *tree, char **report,
                          npk_error *err)
{
    npk_text text = {0};
    if (report && tree && npk_job_report(job, tree, &text, err) != NPK_OK) {
        npk_text_free(&text);
        status = NPK_ERR_SYSTEM;
    }
    if (report)
        *report = text.data;
    npk_job_deliver_notices(job);
    npk_json_free(tree);
    npk_job_free(job);
    return status;
}
