/* What a sample holds: its metadata, tokenizer and list of tensors. */
#ifndef NPK_COMMAND_LAB_SAMPLE_MODEL_H
#define NPK_COMMAND_LAB_SAMPLE_MODEL_H

#include "codec/ternary_sources.h"
#include "command/lab/sample.h"
#include "format/gguf_writer.h"

typedef enum { NPK_SAMPLE_TERNARY, NPK_SAMPLE_F32, NPK_SAMPLE_BF16 } npk_sample_kind;

typedef struct {
    char name[48];
    npk_sample_kind kind;
    uint32_t rows, cols;
    float centre, spread; /* floats are uniform in centre +- spread; scales lie around centre */
    uint64_t offset;      /* from the end of the header */
} npk_sample_tensor;

typedef struct {
    const char *name, *architecture;
    uint32_t layers, hidden, ffn, heads, kv_heads, head_dim, vocab;
    uint32_t key_heads, value_heads; /* gated delta net */
    bool tied, folded;
} npk_sample_shape;

typedef struct {
    npk_sample_shape shape;
    const npk_ternary_type *type;
    uint64_t seed;
    npk_sample_tensor *tensors;
    size_t tensor_count;
    npk_text header;
    uint64_t data_bytes;
} npk_sample_model;

/* The streams of npk_draw. */
enum { NPK_DRAW_CODES, NPK_DRAW_TENSORS, NPK_DRAW_SIGNS };

/* `model` starts zeroed, and the caller frees its header whatever this returns. */
npk_status npk_sample_describe(const npk_sample_request *request, npk_arena *arena,
                               npk_sample_model *model, npk_error *err);

/* A byte-level BPE tokenizer of `count` tokens, at least 260, with a chat template. */
void npk_sample_put_tokenizer(npk_gguf_writer *writer, uint32_t count);

size_t npk_sample_row_bytes(const npk_sample_model *model, const npk_sample_tensor *tensor);

#endif
