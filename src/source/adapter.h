/* LoRA adapters, merged into a model as its rows are read. */
#ifndef NPK_SOURCE_ADAPTER_H
#define NPK_SOURCE_ADAPTER_H

#include "model/model.h"

/* `name` is a PEFT folder or its weights, one of llama.cpp's GGUF adapters, or a name of either. */
npk_status npk_adapter_merge(npk_job *job, npk_model *model, const char *name, npk_error *err);

/* Always fails: the adapter in `dir` was given, as `name`, where a model should be. */
npk_status npk_refuse_adapter_alone(const char *name, const char *dir, npk_error *err);

#endif
