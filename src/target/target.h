/* Targets: the runtimes that read a model directory. Each is a file, and a row of npk_targets. */
#ifndef NPK_TARGET_TARGET_H
#define NPK_TARGET_TARGET_H

#include "format/manifest.h"
#include "format/safetensors.h"
#include "model/model.h"
#include "target/encoding.h"

enum { NPK_FFN_MULTIPLE = 512 };

/* What a target has for one family. */
typedef struct {
    const char *family;
    const char *encodings[5]; /* newest first */
    bool pads_ffn;            /* to a multiple of NPK_FFN_MULTIPLE */
} npk_support;

/* Where a runtime that needs its models installed keeps them. Its folders bear its name. */
typedef struct {
    const char *models_variable, *list_variable, *kernels_variable;
    const char *linux_share;    /* has the stock list */
    const char *windows_folder; /* the user's, below their home */
    bool finds_own_list;        /* and kernels, in the user's folder, without being told */
} npk_places;

/* Any hook but `configure` and `judge` may be NULL. */
typedef struct npk_target {
    const char *name;              /* for --target and the manifest */
    const char *verdict_key;       /* of what `judge` says, in a report */
    const char *label;             /* for people */
    const npk_support *families;   /* ends with a zeroed row */
    const npk_encoding *encodings; /* so does this; one for a single family precedes its namesake */
    const npk_places *places;      /* NULL if it runs a directory where that lies */
    const char *no_fold_reason;    /* why its encodings, other than a ternary one, take no fold */
    uint32_t header_multiple;      /* a container's header is padded to so many bytes */
    bool labels_header;            /* with __metadata__ */
    bool builds_kernels;           /* so a model needs no base */
    bool reads_towers;
    bool reads_tied_head; /* it is known to use the stored head even of a tied model */
    bool needs_token_ids; /* in tokenizer_config.json */
    bool guesses_signs;   /* it takes a q4_1 matrix for signed if its first zeros are all 0x0000 */
    bool counts_tokens;   /* its kernels depend on the tokenizer's last id */

    /* Whether a container without a manifest is surely this target's. */
    bool (*recognise)(const npk_model *model, const npk_safetensors *header);
    /* Whether a source is best served here, though an earlier target has its family too. */
    bool (*claims)(const npk_model *model);
    /* The encoding that suits a model better than the family's newest, or NULL. */
    const char *(*prefer)(const npk_model *model);
    /* Fails if the runtime cannot compute the model, whatever kernels it gets. */
    npk_status (*admit)(const npk_model *model, npk_error *err);
    /* Turns a source's tensors into those that the runtime wants, and which compute the same. */
    npk_status (*adapt)(npk_job *job, npk_model *model, npk_error *err);
    /* Makes a container's tensors undo that as they are read. `manifest` may be NULL. */
    npk_status (*restore)(npk_model *model, const npk_manifest *manifest, npk_error *err);
    /* Whether the kernels of `like` take the model's vocabulary and depth, though these differ. */
    bool (*stretches)(const npk_model *model, const npk_model *like);
    /* Raises `sizes` to those of the kernels that could run it. `like` may be NULL. */
    void (*fit)(const npk_model *model, const npk_model *like, npk_sizes *sizes);
    /* An object whose "summary" says whether the runtime can run the model; NULL without memory. */
    npk_json *(*judge)(npk_job *job, const npk_model *model);
    /* Adds the runtime's own keys to the config of an import, and says what it will not do. */
    void (*configure)(npk_job *job, const npk_model *model, const npk_encoding *encoding,
                      npk_json *config);
    /* Adds a fault for each thing in a directory that the runtime would refuse or misread. */
    void (*check)(npk_job *job, const npk_model *model, npk_notes *faults);
} npk_target;

extern const npk_target npk_flm, npk_oflm, npk_onebit;
extern const npk_target *const npk_targets[]; /* the usual one first; ends with NULL */

const npk_target *npk_target_named(const char *name); /* or NULL */

/* Leaves *target as it is if `name` is NULL. */
npk_status npk_target_parse(const char *name, const npk_target **target, npk_error *err);

/* Never NULL: a family that the target lacks has no encodings. */
const npk_support *npk_target_support(const npk_target *target, const char *family);

/* Where a model goes unless the user says otherwise. */
const npk_target *npk_default_target(const npk_model *model);

/* Whose a container without a manifest seems to be. */
const npk_target *npk_likely_target(const npk_model *model, const npk_safetensors *header);

/* With a NULL name, the newest. NULL if the family has no such encoding. */
const npk_encoding *npk_encoding_find(const npk_family *family, const npk_target *target,
                                      const char *name);

/* The one place where an encoding is chosen. A name that the user gave comes first; then the
 * encoding of `like`, which may be NULL; then the target's preference; then its newest. */
npk_status npk_encoding_choose(const npk_model *model, const npk_target *target, const char *name,
                               const npk_model *like, const npk_encoding **encoding,
                               npk_error *err);

/* Fails if the encoding cannot be written for the model at all. */
npk_status npk_encoding_check(const npk_encoding *encoding, const npk_model *model, npk_error *err);

/* A model's sizes with the padding that the target's converters add; and as its kernels need them,
 * which are those of `like` if that is not NULL. */
npk_sizes npk_padded_sizes(const npk_model *model, const npk_target *target);
npk_sizes npk_fitted_sizes(const npk_model *model, const npk_target *target, const npk_model *like);

/* For the `check` of a runtime that takes RoPE from the config. */
void npk_check_rope_is_stated(const npk_model *model, npk_notes *faults);

/* The bytes in each of an entry's chunks, going by its dtype and shape; 0 if it has none. */
uint64_t npk_chunk_width(const npk_safetensors_entry *entry);

#endif
