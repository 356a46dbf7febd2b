/* From a Hugging Face config.json to a model's flat config. */
#ifndef NPK_SOURCE_HF_CONFIG_H
#define NPK_SOURCE_HF_CONFIG_H

#include "model/model.h"

#define NPK_HF_USE_THE_ORIGINAL "use the BF16 or F16 model that it was made from, or a GGUF of that"

/* Reads `model->dir`'s config, finds the family and calls npk_model_set_config. */
npk_status npk_hf_read_config(npk_model *model, npk_job *job, npk_error *err);

#endif
