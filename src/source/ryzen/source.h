/* AMD Ryzen AI packs: folders for ONNX Runtime GenAI, with the weights in the graph or in a
 * headerless .fconst file. A path may be the folder or its graph. */
#ifndef NPK_SOURCE_RYZEN_SOURCE_H
#define NPK_SOURCE_RYZEN_SOURCE_H

#include "base/os.h"
#include "format/fconst_order.h"
#include "model/model.h"

/* An npk_model_loader. It takes extra rows for the shape gate from job->options.rules. */
npk_status npk_ryzen_load(npk_model *model, npk_job *job, npk_error *err);

/* What `info` prints; the caller frees *report. A pack that is whole but cannot be imported is
 * described too, with `importable` false and the reason in `refusal`. A damaged one is refused. */
npk_status npk_ryzen_describe(npk_job *job, const char *path, npk_json **report, npk_error *err);

/* Opens only the Token file of the pack in `dir`. If `key` is given, it gets the pack's hidden,
 * heads and layers. */
npk_status npk_ryzen_open_token(const char *dir, npk_arena *arena, npk_file **token,
                                npk_twin_rule *key, npk_error *err);

#endif
