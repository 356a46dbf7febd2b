/* Saying what a file is when it is not what was wanted. */
#ifndef NPK_FORMAT_FOREIGN_H
#define NPK_FORMAT_FOREIGN_H

#include "base/json.h"
#include "base/os.h"

/* Always fails. Recognises LFS pointers, error pages, archives and the like by their first bytes;
 * of anything else it says that it is not `expected`, as in "a GGUF". */
npk_status npk_refuse_foreign(const npk_file *file, const char *expected, npk_error *err);

/* In any case of letters; a hidden file, such as the "._" companion that macOS leaves, has none. */
bool npk_has_extension(const char *name, const char *extension);

/* A name from a file, fit for a message: quoted, escaped, and cut short if it is very long. */
typedef struct {
    char text[256];
} npk_quoted_name;

npk_quoted_name npk_quoted(const char *name);

/* Reads the text file `name` of a model's folder into `arena`; *text is NULL if there is none. What
 * a failed download leaves in its place is refused for what it is. */
npk_status npk_read_model_text(const char *dir, const char *name, size_t limit, npk_arena *arena,
                               char **text, size_t *size, npk_error *err);

/* The same for a file that holds a JSON object. */
npk_status npk_read_model_json(const char *dir, const char *name, npk_arena *arena, npk_json **tree,
                               npk_error *err);

/* The check alone, for a file that may be large or binary. */
npk_status npk_refuse_failed_download(const char *path, const char *expected, npk_error *err);

#endif
