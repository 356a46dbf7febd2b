/* Encodings: which chunk kind a runtime expects for each class of tensor. */
#ifndef NPK_TARGET_ENCODING_H
#define NPK_TARGET_ENCODING_H

#include "codec/chunks.h"

typedef enum {
    NPK_TABLE_PLAIN,
    NPK_TABLE_UNLESS_TIED, /* plain; a tied model has the head alone */
    NPK_TABLE_INT8,
    NPK_TABLE_CHUNKS /* of the head's kind */
} npk_table_form;

/* A gated delta net's alpha and beta. */
typedef enum { NPK_GATES_CHUNKS, NPK_GATES_CHUNKS_AND_PLAIN, NPK_GATES_TRANSPOSED } npk_gates_form;

typedef struct npk_encoding {
    const char *name;
    const struct npk_target *target;
    const char *only_for; /* a family, or NULL */
    uint32_t rank;        /* of a chunked shape: 2 or 3, or 4 for bands of tile rows */
    npk_chunk_id matrix, experts, delta_out, head, gates;
    npk_chunk_id other_q4_1; /* the order of any Q4_1 chunks that other converters mix in */
    npk_table_form embedding;
    npk_gates_form gates_form;
    uint32_t head_multiple; /* the head's rows are padded to this, if it is not 0 */
    bool ternary;           /* ternary matrices are t2, and the kinds above serve the rest */
    bool doubles_head; /* beside a folded t2 head there is an unfolded one, unless it is tied */
    bool keeps_draft;  /* the multi-token-prediction block */
    bool read_only;
    const char *caveat; /* a notice for those who write it; or NULL */
} npk_encoding;

/* For the targets' tables. */
#define NPK_KINDS(matrices, of_experts, of_delta_out, of_head, of_gates)                           \
    .matrix = NPK_CHUNK_##matrices, .experts = NPK_CHUNK_##of_experts,                             \
    .delta_out = NPK_CHUNK_##of_delta_out, .head = NPK_CHUNK_##of_head,                            \
    .gates = NPK_CHUNK_##of_gates
#define NPK_ALL(kind, of_gates) NPK_KINDS(kind, kind, kind, kind, of_gates)
#define NPK_Q4_K_KINDS          NPK_KINDS(Q4_K, Q4_K, Q4_K, Q8_COL, Q8_COL)

#endif
