/* LoRA adapters, merged into a model as its rows are read. */
#ifndef NPK_SOURCE_ADAPTER_H
#define NPK_SOURCE_ADAPTER_H

#include "model/model.h"

/* `name` is a PEFT folder or its weights, one of llama.cpp's GGUF adapters, or a name of either. */
npk_status npk_adapter_merge(npk_job *job, npk_model *model, const char *name, npk_error *err);

/* Refuses the adapter in `dir`, which was given, as `name`, where a model should be. */
#define npk_refuse_adapter_alone(name, dir, err) (npk_advise_merging(name, dir, err), NPK_ERR_INPUT)
void npk_advise_merging(const char *name, const char *dir, npk_error *err);

#endif
