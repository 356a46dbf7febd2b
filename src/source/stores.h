/* The stores that adapters share with the sources that define them. */
#ifndef NPK_SOURCE_STORES_H
#define NPK_SOURCE_STORES_H

#include "format/gguf.h"
#include "format/safetensors.h"
#include "model/tensor.h"

/* hf/store.c: a tensor of floats as a matrix. Refuses any other dtype. */
npk_status npk_hf_store(npk_arena *arena, const npk_safetensors_entry *entry,
                        const npk_store **store, npk_error *err);

/* The same for the transpose of a matrix. */
npk_status npk_hf_store_transposed(npk_arena *arena, const npk_safetensors_entry *entry,
                                   const npk_store **store, npk_error *err);

/* gguf/store.c: a tensor's rows in the file's order. Refuses a type that we cannot decode. */
npk_status npk_gguf_store(npk_arena *arena, const npk_gguf_tensor *tensor, bool round_scale,
                          const npk_store **store, npk_error *err);

#endif
