/* llama.cpp's importance files: for each matrix, the sum of the squares of each of its inputs.
 *
 * The newer kind is a GGUF with the F32 tensors NAME.in_sum2 [experts][cols] and NAME.counts. The
 * older is, in 32-bit numbers:
 *
 *     entries | for each: length, NAME, calls, count, floats[count] | a trailer that we skip */
#ifndef NPK_FORMAT_IMATRIX_H
#define NPK_FORMAT_IMATRIX_H

#include "base/collections.h"
#include "base/os.h"

typedef struct {
    const char *name;
    const npk_file *file;
    uint64_t offset, count; /* of its floats */
} npk_imatrix_entry;

/* Fills `entries` by name. Everything lives in `arena`. */
npk_status npk_imatrix_open(npk_arena *arena, const char *path, npk_index *entries, npk_error *err);

/* Floats [first, first + count) of an entry. Each is finite and not negative. */
npk_status npk_imatrix_read(const npk_imatrix_entry *entry, uint64_t first, size_t count, float *to,
                            npk_error *err);

#endif
