/* Sources: the kinds of input that open as a model. Each is a folder here, and a row of the table
 * in sniff.c. */
#ifndef NPK_SOURCE_SOURCE_H
#define NPK_SOURCE_SOURCE_H

#include "format/safetensors.h"
#include "model/model.h"
#include "source/listing.h"

/* What a file is judged by. */
typedef struct {
    const char *path;
    uint64_t size;
    uint8_t head[NPK_SAFETENSORS_HEAD_BYTES]; /* its first bytes, padded with zeros */
    const npk_safetensors *framed;            /* its header, if it is framed as safetensors are */
} npk_file_probe;

/* What a folder is judged by. */
typedef struct {
    const char *dir;
    npk_list names; /* sorted */
    npk_arena *arena;
} npk_folder_probe;

typedef struct npk_source {
    const char *name; /* the "format" of reports and manifests */

    bool (*takes_file)(const npk_file_probe *file);
    /* Appends a file's name for each model in the folder, or "" if the whole folder is one. */
    npk_status (*find_models)(const npk_folder_probe *folder, npk_list *models, npk_error *err);

    /* Gets a model with `input` and `options`. Calls npk_model_set_config, and adds tensors. */
    npk_status (*load)(npk_model *model, npk_job *job, npk_error *err);
    /* How the source would name a tensor. NULL if `load` reports the missing ones itself. */
    npk_name (*tensor_name)(const npk_model *model, const npk_rule *rule, int layer);
    /* Refuses files that end in zeros. NULL if `load` does that. */
    npk_status (*check_tail)(const npk_model *model, npk_error *err);

    /* For `info`, one of the two: the tensors as the files hold them, where `model` is NULL if the
     * input did not open as one; or a whole report of its own, which the caller frees. */
    npk_status (*list)(npk_listing *listing, const npk_input *input, const npk_model *model,
                       npk_error *err);
    npk_status (*describe)(npk_job *job, const char *path, const npk_input *input,
                           npk_json **report, npk_error *err);
} npk_source;

extern const npk_source npk_gguf_source, npk_hf_source, npk_q4nx_source, npk_ryzen_source;

/* sniff.c: the first of a folder's files with this extension that is not hidden or an adapter, or
 * NULL; and whether the folder has a checkpoint's weights. */
const char *npk_first_with_extension(const npk_folder_probe *folder, const char *extension);
bool npk_has_safetensors(const npk_folder_probe *folder);

/* open.c: a model that is ready for `load`. Free it whatever this returns. */
npk_status npk_model_begin(const char *path, const npk_input *input,
                           const npk_open_options *options, npk_model **out, npk_error *err);

/* match.c: after `load`. Ties the head, matches the tensors with the family's rules, refuses what
 * is missing, unknown or misshapen, and reads the arithmetic. */
npk_status npk_model_finish(npk_model *model, npk_error *err);

#endif
