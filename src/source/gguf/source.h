/* A GGUF as a model. */
#ifndef NPK_SOURCE_GGUF_SOURCE_H
#define NPK_SOURCE_GGUF_SOURCE_H

#include "format/gguf.h"
#include "model/family.h"
#include "model/model.h"

npk_status npk_gguf_load(npk_model *model, npk_job *job, npk_error *err);

npk_name npk_gguf_tensor_name(const npk_rule *rule, int layer);

/* gguf_store.c: a tensor's rows in the file's order. Refuses a type that we cannot decode. */
npk_status npk_gguf_store(npk_arena *arena, const npk_gguf_tensor *tensor, bool round_scale,
                          const npk_store **store, npk_error *err);
double npk_gguf_store_rounding(const npk_store *store); /* what `round_scale` cost */

/* gguf_config.c: finds the family and calls npk_model_set_config. */
npk_status npk_gguf_read_config(npk_model *model, npk_job *job, npk_error *err);

/* gguf_fold.c: reads the prism.hadamard keys, once the tensors have been added. */
npk_status npk_gguf_read_fold(npk_model *model, npk_error *err);

#endif
