/* A GGUF as a model. */
#ifndef NPK_SOURCE_GGUF_SOURCE_H
#define NPK_SOURCE_GGUF_SOURCE_H

#include "format/gguf.h"
#include "source/source.h"
#include "source/stores.h"

/* probe.c and list.c: hooks of npk_gguf_source. */
bool npk_gguf_takes_file(const npk_file_probe *file);
npk_status npk_gguf_find_models(const npk_folder_probe *folder, npk_list *models, npk_error *err);
npk_status npk_gguf_list(npk_listing *listing, const npk_input *input, const npk_model *model,
                         npk_error *err);

double npk_gguf_store_rounding(const npk_store *store); /* what `round_scale` cost */

/* config.c: finds the family and calls npk_model_set_config. */
npk_status npk_gguf_read_config(npk_model *model, npk_job *job, npk_error *err);

/* fold.c: reads the prism.hadamard keys, once the tensors have been added. */
npk_status npk_gguf_read_fold(npk_model *model, npk_error *err);

#endif
