/* Builds the header of a GGUF, version 3. The caller writes the tensors' data after it. */
#ifndef NPK_FORMAT_GGUF_WRITER_H
#define NPK_FORMAT_GGUF_WRITER_H

#include "base/text.h"
#include "format/gguf.h"

enum { NPK_GGUF_WRITER_ALIGNMENT = 32 };

/* Starts zeroed. Running out of memory is remembered until npk_gguf_writer_finish. */
typedef struct {
    npk_text values, table;
    uint64_t value_count, tensor_count;
    uint64_t data_bytes; /* with the padding after the last tensor */
} npk_gguf_writer;

void npk_gguf_put_u32(npk_gguf_writer *writer, const char *key, uint32_t value);
void npk_gguf_put_f32(npk_gguf_writer *writer, const char *key, float value);
void npk_gguf_put_bool(npk_gguf_writer *writer, const char *key, bool value);
void npk_gguf_put_string(npk_gguf_writer *writer, const char *key, const char *value);

/* Starts an array; exactly `count` items of its kind must be pushed next. */
void npk_gguf_put_array(npk_gguf_writer *writer, const char *key, npk_gguf_kind kind, size_t count);
void npk_gguf_push_i32(npk_gguf_writer *writer, int32_t value);
void npk_gguf_push_string(npk_gguf_writer *writer, const char *value);

/* Lists a matrix, or a vector if `rows` is 0. Returns its offset from the end of the header. */
uint64_t npk_gguf_put_tensor(npk_gguf_writer *writer, const char *name, uint32_t type_id,
                             uint32_t rows, uint32_t cols, uint64_t size);

/* Fills the empty `header`, padding included, and frees the writer's memory. */
npk_status npk_gguf_writer_finish(npk_gguf_writer *writer, npk_text *header, npk_error *err);

#endif
