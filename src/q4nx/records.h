/* Records of the files that we wrote into a directory: checksums by path. By these, never by its
 * name, a file is known to be ours and unchanged. */
#ifndef NPK_Q4NX_RECORDS_H
#define NPK_Q4NX_RECORDS_H

#include "base/carry.h"
#include "base/json.h"

/* Puts a checksum into `records` for each file and link of `dir` and its subfolders, but for the
 * file `except`, which may be NULL. */
npk_status npk_records_make(npk_json *records, const char *dir, const char *except, npk_error *err);

/* The name under which `records` has the bytes that are now at `name` in `dir`, or NULL. */
npk_status npk_record_find(const npk_json *records, const char *dir, const char *name,
                           const char **recorded_as, npk_error *err);

/* Adds the records of `dir` to `receipt`, as "file_checksums", and saves that there as `name`. */
npk_status npk_records_save(npk_json *receipt, const char *dir, const char *name, npk_error *err);

/* A judge for npk_carry. `records` may be NULL. */
npk_status npk_judge_by_records(void *records, const char *dir, const char *name, npk_owner *owner,
                                npk_error *err);

/* Whether a runtime would take a file of this name for a part of the model beside it. */
bool npk_is_model_text(const char *name);

#endif
