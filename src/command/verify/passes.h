/* What the passes of a verification share. */
#ifndef NPK_COMMAND_VERIFY_PASSES_H
#define NPK_COMMAND_VERIFY_PASSES_H

#include "q4nx/container.h"

typedef struct {
    npk_job *job;
    npk_arena arena;
    const npk_safetensors *header;
    const npk_manifest *manifest; /* or NULL */
    npk_model *model;             /* NULL if nothing says what the tensors are */
    npk_model *source;            /* or NULL */
    bool will_be_decoded;         /* NaN is then left to the reader, which names its row */
    bool will_be_installed;       /* install mends the tokenizer's settings, so those pass */
    npk_notes problems;
    /* For faults that an import with a manifest of version 1 could write, and that so are only
     * notices in its directories. In any other this is `problems`. */
    npk_notes *faults, old_faults;
    npk_index explained; /* entries for which the bytes pass has reported a problem */
} npk_verifier;

/* bytes.c: checksums, reserved codes, NaN, padding, and what chunks give away. */
npk_status npk_verify_bytes(npk_verifier *v, npk_error *err);

/* balance.c: rescales the source as calibration did, by the ratios of the two models' norms. A
 * wrong norm then shows in the matrices that read it. */
npk_status npk_balance_source(npk_verifier *v, npk_error *err);

/* values.c: every weight against the source. Adds "errors" to `report`, worst first. */
npk_status npk_verify_values(npk_verifier *v, npk_json *report, npk_error *err);

/* diagnose.c: appends why a part of a slot differs from `want` around `row`. */
npk_status npk_diagnose(npk_reader *reader, const npk_slot *slot, uint32_t part,
                        const npk_tensor *want, uint32_t row, npk_text *why, npk_error *err);

/* Without a source, a tied head can still be held against the embedding. */
npk_status npk_diagnose_head(npk_verifier *v, npk_error *err);

/* config.c: config.json against its target, the tensors, and any source. */
npk_status npk_verify_config(npk_verifier *v, npk_error *err);

/* Of those, the sizes and the arithmetic. */
npk_status npk_compare_configs(npk_verifier *v, npk_error *err);

/* text.c: the tokenizer files and templates against each other, the config, and any source. */
npk_status npk_verify_text(npk_verifier *v, npk_error *err);

/* tower.c: the vision tower that the config names, against --tower or else the source's. Sets
 * "tower" in `report` if it was compared. */
npk_status npk_verify_tower(npk_verifier *v, const char *dir, npk_json *report, npk_error *err);

#endif
