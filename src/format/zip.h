/* The directory of a ZIP archive whose members are stored, not compressed. */
#ifndef NPK_FORMAT_ZIP_H
#define NPK_FORMAT_ZIP_H

#include "base/collections.h"
#include "base/os.h"

typedef struct {
    uint64_t offset, size; /* of its bytes, which are known to lie in the file */
} npk_zip_member;

/* Fills `members` by name, without the folder that they are all in. */
npk_status npk_zip_read(npk_arena *arena, const npk_file *file, npk_index *members, npk_error *err);

#endif
