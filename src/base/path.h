/* Paths as text. Nothing here touches the file system. */
#ifndef NPK_BASE_PATH_H
#define NPK_BASE_PATH_H

#include "base/error.h"

typedef struct {
    char text[4096];
} npk_path;

/* Each fails if the result is too long. An argument may point into `path`. */
npk_status npk_path_printf(npk_path *path, npk_error *err, const char *format, ...)
    NPK_PRINTF(3, 4);
npk_status npk_path_join(npk_path *path, const char *dir, const char *name, npk_error *err);

/* `name` itself if it is absolute, or else as npk_path_join. */
npk_status npk_path_from(npk_path *path, const char *dir, const char *name, npk_error *err);

/* The last component, and what comes before it ("." if nothing). Trailing slashes are ignored. */
npk_status npk_path_name(npk_path *path, const char *of, npk_error *err);
npk_status npk_path_parent(npk_path *path, const char *of, npk_error *err);

/* The last component of the path of a file, as a pointer into it. */
const char *npk_path_file_name(const char *path);

bool npk_path_is_absolute(const char *path);
bool npk_path_goes_up(const char *path); /* some component is ".." */

/* Whether `name` is one component, and neither "." nor "..". */
bool npk_path_is_entry_name(const char *name);

/* Whether a name taken from a file stays inside its directory: relative, and with no "..". */
bool npk_path_stays_inside(const char *name);

/* Whether the resolved path `inner` is `outer` or lies below it. */
bool npk_path_contains(const char *outer, const char *inner);

#endif
