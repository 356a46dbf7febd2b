/* Adds the NPU's images to a ternary model directory. The layout is job->options.layout. */
#ifndef NPK_COMMAND_STREAM_STREAM_H
#define NPK_COMMAND_STREAM_STREAM_H

#include "q4nx/image_plan.h"

/* Existing images to restream. */
typedef struct {
    const char *dir;
    const char *layout; /* NULL, unless nothing records whether they are t2s1 or t2s2 */
} npk_stream_source;

/* Finishes DIR/<layout>/ and then replaces config.json. `from` is NULL to read the container's t2
 * chunks. On success the caller frees *report. */
npk_status npk_stream_dir(npk_job *job, const char *dir, const npk_stream_source *from,
                          npk_json **report, npk_error *err);

/* The three steps of `import --stream`. */

/* Before anything is written: adds to `refusals` what stands against streaming `model`, a source
 * of any kind, into `dir`, which need not exist. *bytes is the space that its images take. */
npk_status npk_stream_check(const npk_job *job, const npk_model *model, const char *dir,
                            npk_notes *refusals, uint64_t *bytes, npk_error *err);

/* Streams a directory that is complete but still under its work name, and takes no lock on it.
 * `final_dir` is the absolute path that it will get. */
npk_status npk_stream_built(npk_job *job, const char *work_dir, const char *final_dir,
                            npk_json **report, npk_error *err);

#endif
