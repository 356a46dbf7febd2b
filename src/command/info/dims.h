/* The nine sizes that `info` reports, from whatever states them. */
#ifndef NPK_COMMAND_INFO_DIMS_H
#define NPK_COMMAND_INFO_DIMS_H

#include "base/json.h"
#include "format/gguf.h"

/* Puts "dims", "dims_inferred" and "dims_missing". Each size comes from `stated`, or else from the
 * config's top level, text_config or rope_parameters. Both may be NULL. */
void npk_put_dims(npk_json *report, const npk_json *stated, const npk_json *config);

/* Those sizes as a GGUF's keys give them, for one that does not open as a model. */
npk_json *npk_gguf_stated_dims(const npk_gguf *gguf);

#endif
