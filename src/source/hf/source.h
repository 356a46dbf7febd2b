/* A Hugging Face folder as a model. */
#ifndef NPK_SOURCE_HF_SOURCE_H
#define NPK_SOURCE_HF_SOURCE_H
#include "source/source.h"

/* store.c: a tensor of floats as a matrix. Refuses any other dtype. */
npk_status npk_hf_store(npk_arena *arena, const npk_safetensors_entry *entry,
                        const npk_store **store, npk_error *err);

#endif
