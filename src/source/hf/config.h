/* A checkpoint's config.json. */
#ifndef NPK_SOURCE_HF_CONFIG_H
#define NPK_SOURCE_HF_CONFIG_H

#include "source/hf/quantised.h"

/* Reads it from model->dir, finds the family, and calls npk_model_set_config. */
npk_status npk_hf_read_config(npk_model *model, npk_job *job, npk_quant_scheme *scheme,
                              npk_error *err);

#endif
