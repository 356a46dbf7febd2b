/* What one call carries through the library: options, CPU level, threads, progress and notices. */
#ifndef NPK_BASE_JOB_H
#define NPK_BASE_JOB_H

#include <stdatomic.h>

#include "base/cpu.h"
#include "base/json.h"
#include "base/notes.h"
#include "base/parallel.h"

/* How much of a model on the hub a call needs. Whatever it leaves out reads as zeros. */
typedef enum { NPK_NEEDS_ALL, NPK_NEEDS_ALL_BUT_WEIGHTS, NPK_NEEDS_HEADERS } npk_need;

typedef struct {
    npk_options options; /* complete, with `threads` at least 1 */
    npk_cpu cpu;
    npk_pool pool;
    npk_buffer scratch; /* kept from loop to loop, since fresh pages are slow */
    npk_notes notices;  /* for the user; added on the calling thread only */
    size_t delivered;   /* how many of those the caller has had */

    npk_need need;
    npk_arena arena;   /* holds what lasts as long as the call */
    npk_index located; /* the path for each model's name that has been looked up */

    const char *stage;
    uint64_t total;
    _Atomic uint64_t done;
} npk_job;

/* `options` may be NULL, or from another release. Call npk_job_free whatever this returns. */
npk_status npk_job_init(npk_job *job, const npk_options *options, npk_error *err);
void npk_job_free(npk_job *job);

/* The same for a call with a request, which is copied into `ours` as the options are. */
npk_status npk_job_init_for(npk_job *job, const npk_options *options, void *ours, size_t our_size,
                            const void *request, npk_error *err);

#define npk_notice(job, ...) npk_notes_add(&(job)->notices, NULL, __VA_ARGS__)

/* Gives the caller the notices so far, rather than at the end. For the start of long work. */
void npk_job_deliver_notices(npk_job *job);

/* The threads to use when each needs this much scratch, so that memory stays bounded. */
int npk_job_threads(const npk_job *job, size_t scratch_bytes);

void npk_job_begin(npk_job *job, const char *stage, uint64_t total_bytes);

/* Any worker may count bytes; worker 0 reports them, and fails if the user cancels. */
npk_status npk_job_advance(npk_job *job, uint64_t bytes, int worker, npk_error *err);

/* Adds the key "notices" to `report` and appends it to `text` as JSON. */
npk_status npk_job_report(const npk_job *job, npk_json *report, npk_text *text, npk_error *err);

/* Ends a public call: delivers the notices, frees the job and `tree`, and gives the tree's text to
 * *report if that is wanted.
 * Returns `status`, unless memory runs out. */
npk_status npk_job_finish(npk_job *job, npk_status status, npk_json *tree, char **report,
                          npk_error *err);

#endif
