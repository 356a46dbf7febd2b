/* What the name of a bare file says about its format. */
#ifndef NPK_FORMAT_BARE_EXTENSION_H
#define NPK_FORMAT_BARE_EXTENSION_H

#include "format/foreign.h"

/* The one format that `path` can be in by its extension, or NULL. Two t2s orders share .t2s. */
const char *npk_format_by_name(const char *path);

/* The format of an output, one of `choices`, which stand between spaces. On entry *format is what
 * `flag` asked for, or NULL; it stays NULL if the extension is none of ours. An extension that
 * contradicts the flag, or is for none of the choices, is wrong usage. */
npk_status npk_output_format(const char *path, const char *choices, const char *flag,
                             const char **format, npk_error *err);

#endif
