/* What the fuzz targets share. A broken promise aborts, which libFuzzer reports. */
#ifndef NPK_TESTS_FUZZ_HARNESS_H
#define NPK_TESTS_FUZZ_HARNESS_H

#include <stdlib.h>
#include <string.h>

#include "base/job.h"
#include "base/path.h"
#include "model/model.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define fuzz_require(condition) ((condition) ? (void)0 : abort())

/* True on success. A failure must be a refusal of the input, and must say something. */
bool fuzz_accepted(npk_status status, const npk_error *err);

/* Cuts the input at each "\n--file--\n" and writes the pieces into a scratch folder under `names`,
 * which end with NULL. An empty piece makes no file. One that ends in "--hole--" is followed by 8
 * MiB of zeros, so that a header alone can stand for a model. Returns the folder. */
const char *fuzz_write_files(const uint8_t *data, size_t size, const char *const *names);

npk_path fuzz_path(const char *name); /* in that folder */

/* Reads from its tensors, and plans an import. */
void fuzz_use_model(npk_job *job, npk_model *model);

/* Describes `path`, and if it opens as a model, does that. */
void fuzz_model(const char *path);

#endif
