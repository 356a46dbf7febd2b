/* Encodings: which chunk kind a runtime expects for each class of tensor. */
#ifndef NPK_TARGET_ENCODING_H
#define NPK_TARGET_ENCODING_H

#include "codec/chunks.h"
#include "model/family.h"
#include "model/model.h"

typedef enum {
    NPK_TABLE_PLAIN,
    NPK_TABLE_UNLESS_TIED, /* plain; a tied model has the head alone */
    NPK_TABLE_INT8,
    NPK_TABLE_CHUNKS /* of the head's kind */
} npk_table_form;

/* A gated delta net's alpha and beta. */
typedef enum { NPK_GATES_CHUNKS, NPK_GATES_CHUNKS_AND_PLAIN, NPK_GATES_TRANSPOSED } npk_gates_form;

typedef struct {
    const char *name;
    npk_target target;
    const char *only_for; /* a family, or NULL */
    uint32_t rank;        /* of a chunked shape: 2 or 3, or 4 for bands of tile rows */
    npk_chunk_id matrix, experts, delta_out, head, gates;
    npk_table_form embedding;
    npk_gates_form gates_form;
    bool ternary;     /* ternary matrices are t2, and the kinds above serve the rest */
    bool keeps_draft; /* the multi-token-prediction block */
    bool read_only;
} npk_encoding;

/* The names that a family has for a target, newest first, then NULL. */
const char *const *npk_encoding_names(const npk_family *family, npk_target target);

/* FastFlowLM's encoding for a model type that departs from its family's newest, or NULL. */
const char *npk_encoding_implied(const npk_json *config);

/* With a NULL name, the newest. NULL if the family has no such encoding. */
const npk_encoding *npk_encoding_find(const npk_family *family, npk_target target,
                                      const char *name);

/* The same, with an error that lists the choices. */
npk_status npk_encoding_choose(const npk_family *family, npk_target target, const char *name,
                               const npk_encoding **encoding, npk_error *err);

#endif
