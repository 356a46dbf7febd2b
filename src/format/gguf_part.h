/* The syntax of one GGUF file, for gguf.c, which joins the parts and sizes the tensors. */
#ifndef NPK_FORMAT_GGUF_PART_H
#define NPK_FORMAT_GGUF_PART_H

#include "format/gguf.h"

/* What the parts of one model have used of the limits so far. Starts zeroed. */
typedef struct {
    uint64_t header_bytes, tensors, keys, strings;
} npk_gguf_budget;

/* Fills `part` with one file's keys, and with its tensors' names, dims, type ids and offsets. */
npk_status npk_gguf_read_part(npk_arena *arena, const char *path, npk_gguf_budget *budget,
                              npk_gguf *part, npk_error *err);

/* The bytes of one item, or 0 for strings, arrays and unknown kinds. */
size_t npk_gguf_item_size(npk_gguf_kind kind);

#endif
