/* Records of the files that we wrote into a directory: checksums by path. By these, never by its
 * name, a file is known to be ours and unchanged. */
#ifndef NPK_Q4NX_RECORDS_H
#define NPK_Q4NX_RECORDS_H

#include "base/json.h"

/* Puts a checksum into `records` for each file and link of `dir` and its subfolders, but for the
 * file `except`, which may be NULL. */
npk_status npk_records_make(npk_json *records, const char *dir, const char *except, npk_error *err);

/* Whether the entry at `name` in `dir` is what `records` has under `recorded_as`. */
bool npk_record_matches(const npk_json *records, const char *recorded_as, const char *dir,
                        const char *name);

#endif
