/* A Hugging Face folder as a model. */
#ifndef NPK_SOURCE_HF_SOURCE_H
#define NPK_SOURCE_HF_SOURCE_H
#include "codec/floats.h"
#include "source/source.h"
#include "source/stores.h"

npk_float_type npk_hf_float_type(const npk_store *store); /* of one that npk_hf_store made */

/* experts.c. The pieces have one shape, and are borrowed. */
npk_status npk_hf_join(npk_arena *arena, const npk_store *const *pieces, uint32_t count,
                       const npk_store **store, npk_error *err);
npk_status npk_hf_transpose(npk_arena *arena, const npk_safetensors_entry *entry, uint32_t cols,
                            const npk_store **store, npk_error *err);
npk_status npk_hf_mxfp4(npk_arena *arena, const npk_safetensors_entry *codes,
                        const npk_safetensors_entry *exponents, const npk_store **store,
                        npk_error *err);

#endif
