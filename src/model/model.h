/* Every source as one model: a config, named tensors, and where the tokenizer comes from. */
#ifndef NPK_MODEL_MODEL_H
#define NPK_MODEL_MODEL_H

#include "base/job.h"
#include "model/arch.h"
#include "model/tensor.h"
#include "source/sniff.h"

#define NPK_EMBEDDING "model.embed_tokens.weight"
#define NPK_HEAD      "lm_head.weight"

/* The engine rotates the input of a head's images with this block, whatever the config says. */
enum { NPK_HEAD_FOLD_BLOCK = 1024 };

typedef struct npk_model {
    npk_arena arena;    /* owns everything below, open files included */
    const char *path;   /* as given */
    const char *name;   /* its last component */
    const char *format; /* "gguf", "safetensors", "q4nx" or "ryzen-ai" */

    const struct npk_family *family;
    npk_json *config; /* flat; true sizes, before any padding */
    npk_dims dims;
    npk_arch arch;

    bool tied;        /* the head is the embedding */
    npk_list tensors; /* of npk_tensor. A tied model has a head too: a view of the embedding. */
    npk_index by_name;
    npk_notes refusals; /* tensors that cannot be had, each with its reason */

    npk_list dropped; /* names of source tensors that are left out on purpose */

    bool ternary;                /* its layer matrices are */
    const struct npk_had1 *fold; /* the sign table of a folded model, or NULL */
    uint32_t fold_block;
    bool has_f32_scales; /* its codes come with scales that bf16 would round */
    const struct npk_encoding
        *encoding; /* of a container: its manifest's, the one asked for, or a guess */

    const npk_input *input;                    /* what `path` turned out to be */
    const struct npk_model *source;            /* as given to npk_model_open_against */
    const struct npk_safetensors *safetensors; /* the header of a source in that framing */
    const struct npk_gguf *gguf;               /* a GGUF source, which holds its tokenizer */
    const char *dir;                           /* or else the folder with the tokenizer files */
    const struct npk_container *container;     /* a Q4NX source */
} npk_model;

/* Reads headers only. What makes the whole unreadable fails; what concerns single tensors is left
 * in `refusals`, for the caller to report together. An open model may be read by many threads. */
npk_status npk_model_open(npk_job *job, const char *path, npk_model **model, npk_error *err);

/* The same for a model beside the one that the job's target and encoding describe. */
npk_status npk_model_open_source(npk_job *job, const char *path, npk_model **model, npk_error *err);

/* The same, but a bare container that has no config.json takes the geometry of `source`. */
npk_status npk_model_open_against(npk_job *job, const char *path, const npk_model *source,
                                  npk_model **out, npk_error *err);

void npk_model_close(npk_model *model); /* NULL is allowed */

/* Refuses a source that ends in zeros, as an unfinished download does. Reads a little data. */
npk_status npk_model_check_tail(const npk_model *model, npk_error *err);

/* Borrowed, or NULL. `suffix` follows "model.layers.<layer>.". */
const npk_tensor *npk_model_find(const npk_model *model, const char *name);
const npk_tensor *npk_model_find_in_layer(const npk_model *model, uint32_t layer,
                                          const char *suffix);

/* For sources. A loader gets a model with `path`, `name` and `input` set. It sets `format`, calls
 * npk_model_set_config, and adds tensors. npk_model_open then matches them with the family's
 * table, checks their shapes, refuses what is missing or unknown, and ties the head. */
typedef npk_status (*npk_model_loader)(npk_model *model, npk_job *job, npk_error *err);

/* What npk_model_open does to a zeroed model before its loader, and after it. */
npk_status npk_model_begin(npk_model *model, const char *path, npk_error *err);
npk_status npk_model_finish(npk_model *model, npk_error *err);

/* Takes over `config` and reads `dims` from it. `origin` names its file in errors. */
npk_status npk_model_set_config(npk_model *model, const struct npk_family *family, npk_json *config,
                                const char *origin, npk_error *err);

/* Adds a view of all of `store`, for the caller to adjust if `out` is given. Copies `name`. */
npk_status npk_model_add(npk_model *model, const char *name, const npk_store *store,
                         npk_tensor **out, npk_error *err);

/* Gives a model without a head a view of its embedding, unless the config says it is untied. */
npk_status npk_model_tie_head(npk_model *model, npk_error *err);

/* Always fails. `vocab` counts the ids that may be used. */
npk_status npk_refuse_token_id(const npk_model *model, unsigned long long id, uint32_t vocab,
                               npk_error *err);

#endif
