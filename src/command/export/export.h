/* A Q4NX model back out as a Hugging Face folder that transformers loads. */
#ifndef NPK_COMMAND_EXPORT_EXPORT_H
#define NPK_COMMAND_EXPORT_EXPORT_H

#include "codec/floats.h"
#include "model/hf_names.h"
#include "model/model.h"
#include "npupack/pack.h"

/*  On success the caller frees *report. */
npk_status npk_export_folder(npk_job *job, const npk_export_request *request, npk_json **report,
                             npk_error *err);

/* config.c: a config with which transformers loads the language model alone. The caller frees it.
 */
npk_status npk_export_config(const npk_model *model, npk_json **out, npk_error *err);

/* weights.c: the safetensors file. */

typedef struct {
    npk_tensor tensor; /* unfolded */
    npk_hf_place place;
    npk_float_type type;
    uint64_t offset; /* of their whole tensor, from the end of the header */
} npk_export_part;

typedef struct {
    npk_export_part *parts;
    size_t part_count, entry_count;
    npk_text header; /* the caller frees it, whatever npk_export_lay_out returns */
    uint64_t data_bytes;
    bool has_head; /* or else it is the embedding */
} npk_export_weights;

npk_status npk_export_lay_out(npk_export_weights *weights, const npk_model *model,
                              npk_float_type type, npk_arena *arena, npk_error *err);

/* Makes a new, flushed file. *loss gets what rounding to bf16 cost. */
npk_status npk_export_write(const npk_export_weights *weights, npk_job *job, const char *path,
                            npk_loss *loss, npk_error *err);

#endif
