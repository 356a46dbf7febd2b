/* AMD Ryzen AI packs: folders for ONNX Runtime GenAI, with the weights in the graph or in a
 * headerless .fconst file. A path may be the folder or its graph. */
#ifndef NPK_SOURCE_RYZEN_SOURCE_H
#define NPK_SOURCE_RYZEN_SOURCE_H

#include "base/os.h"
#include "format/fconst_order.h"
#include "source/source.h"

/* Opens only the Token file of the pack in `dir`. If `key` is given, it gets the pack's hidden,
 * heads and layers. */
npk_status npk_ryzen_open_token(const char *dir, npk_arena *arena, npk_file **token,
                                npk_fconst_order *key, npk_error *err);

#endif
