/* Opening any input as a model. */
#ifndef NPK_SOURCE_OPEN_H
#define NPK_SOURCE_OPEN_H

#include "format/manifest.h"
#include "source/source.h"

/* A path as it is; or else the one for a name on the hub or in Ollama's store, or an installed tag.
 * It may download. */
npk_status npk_locate(npk_job *job, const char *name, bool as_adapter, npk_path *path,
                      npk_error *err);

/* Locates a model, and judges it by its bytes, not by its extension. One that does not exist is
 * NPK_ERR_SYSTEM. What we cannot read is refused with a sentence that says what it is instead, and
 * what to use. */
npk_status npk_sniff(npk_job *job, const char *name, npk_input *input, npk_error *err);

/* The job's options, for the model that a command is about. */
npk_open_options npk_open_options_of(const npk_job *job);

/* The same for a model beside that one, which the target and encoding do not describe. With the
 * manifest of an import from it, it is read as that import read it. */
npk_open_options npk_source_options(const npk_job *job, const npk_manifest *manifest);

/* Either, for the model that the job's adapters belong to. */
npk_open_options npk_with_adapters(npk_open_options options, const npk_job *job);

/* Says so if the import merged adapters, and the job has none. `manifest` may be NULL. */
void npk_notice_missing_adapters(npk_job *job, const npk_manifest *manifest);

/* Reads headers only. What makes the whole unreadable fails, and *out is then NULL; what concerns
 * single tensors is left in the model's `refusals`, for the caller to report together. */
npk_status npk_source_open(npk_job *job, const char *path, npk_open_options options,
                           npk_model **out, npk_error *err);

/* Refuses a source that ends in zeros, as an unfinished download does. Reads a little data. */
npk_status npk_model_check_tail(const npk_model *model, npk_error *err);

/* Refuses a matrix that is all zeros, as a download in several streams can leave one. Under
 * `allow_incomplete` that is a notice. */
npk_status npk_model_check_holes(npk_job *job, const npk_model *model, npk_error *err);

#endif
