/* Every source as one model: a config, named tensors, and where the tokenizer comes from.
 * source/open.h opens one. An open model may be read by many threads. */
#ifndef NPK_MODEL_MODEL_H
#define NPK_MODEL_MODEL_H

#include "base/job.h"
#include "base/path.h"
#include "model/arch.h"
#include "model/tensor.h"

#define NPK_EMBEDDING  "model.embed_tokens.weight"
#define NPK_HEAD       "lm_head.weight"
#define NPK_FINAL_NORM "model.norm.weight"

/* Config keys: a Granite's multipliers, once they are in its weights; and what is left of a
 * Hadamard fold, once its signs are. */
#define NPK_FOLDED_MULTIPLIERS "q4nx_folded_multipliers"
#define NPK_FOLDED_SIGNS       "prism_hadamard"

/* The engine rotates the input of a head's images with this block, whatever the config says. */
enum { NPK_HEAD_FOLD_BLOCK = 1024 };

/* What a path turned out to hold. */
typedef struct {
    const struct npk_source *source;
    bool is_folder;
    npk_path file; /* the GGUF, safetensors file, container or graph; "" for a folder without one */
    npk_path dir;  /* the folder given, or else the file's, found without following links */
} npk_input;

/* How one model is to be read. Zero is the default; the first six are as in npk_options. */
typedef struct {
    const char *target, *encoding; /* of a container without a manifest */
    const char *rules;
    int q2_0_group;
    bool round_scale, clamp;
    bool takes_adapters;              /* those of the job are merged into it */
    const struct npk_model *geometry; /* stands in for the config.json of a bare container */
} npk_open_options;

typedef struct npk_model {
    npk_arena arena;    /* owns everything below, open files included */
    const char *path;   /* as given */
    const char *name;   /* its last component */
    const char *format; /* "gguf", "safetensors", "q4nx" or "ryzen-ai" */

    const struct npk_family *family;
    npk_json *config; /* flat; true sizes, before any padding */
    npk_dims dims;
    npk_arch arch;

    bool balanced;    /* calibration has rescaled its norms against the matrices that read them */
    bool tied;        /* the head is the embedding */
    npk_list tensors; /* of npk_tensor. A tied model has a head too: a view of the embedding. */
    npk_index by_name;
    npk_notes refusals; /* tensors that cannot be had, each with its reason */

    npk_list dropped; /* names of source tensors that are left out on purpose */

    npk_list adapters; /* the names of those that are merged in */

    bool ternary;                /* its layer matrices are */
    const struct npk_had1 *fold; /* the sign table of a folded model, or NULL */
    uint32_t fold_block;
    bool has_f32_scales; /* its codes come with scales that bf16 would round */

    npk_input input;
    npk_open_options options;
    const struct npk_safetensors *safetensors; /* a checkpoint's header */
    const struct npk_gguf *gguf;               /* a GGUF source, which holds its tokenizer */
    const char *dir;                           /* or else the folder with the tokenizer files */
    const char *adapter_dir;                   /* has tokenizer files that replace those; or NULL */
    const struct npk_container *container;     /* a Q4NX source */
    const struct npk_encoding *encoding;       /* and what that is stored as, */
    npk_sizes stated;                          /* and the sizes that its config.json gives */
} npk_model;

void npk_model_free(npk_model *model); /* NULL is allowed */

/* The GGUF that its tokenizer comes from, or NULL. */
static inline const struct npk_gguf *npk_model_text_gguf(const npk_model *model)
{
    return model->adapter_dir ? NULL : model->gguf;
}

/* Borrowed, or NULL. `suffix` follows "model.layers.<layer>.". */
const npk_tensor *npk_model_find(const npk_model *model, const char *name);
const npk_tensor *npk_model_find_in_layer(const npk_model *model, uint32_t layer,
                                          const char *suffix);

/* A folded model's ternary matrices expect a rotated input. This view of one expects a plain input.
 */
npk_tensor npk_model_unfolded(const npk_model *model, const npk_tensor *tensor);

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
