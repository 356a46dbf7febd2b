/* An input's tensors as its files hold them, whether or not it opens as a model. */
#ifndef NPK_SOURCE_LISTING_H
#define NPK_SOURCE_LISTING_H

#include "format/safetensors.h"
#include "model/model.h"

typedef struct {
    npk_safetensors_entry stored; /* of a GGUF: its type as dtype, and the outermost length first */
    const char *role;             /* or NULL */
    const char *kind;             /* "q4_1", "Q4_K", "BF16"; NULL for chunks of an unknown width */
    uint64_t weights;             /* 0 if unknown */
    uint64_t rows, cols; /* the logical shape, where it is known and is not the stored one */
    uint32_t block_weights, block_bytes; /* of a GGUF's type */
    bool is_chunked;
    bool is_assumed; /* kind, weights and shape are what the chunk width suggests, with padding */
} npk_listed;

/* Starts with `job` set and the rest zero. All that it holds goes with the arena. */
typedef struct {
    npk_job *job;
    npk_arena arena;
    npk_listed *items;
    size_t count;
    const npk_list *files; /* of npk_file */

    const char *section_key; /* the report's part for this format */
    npk_json *section;
    const npk_json *stated, *config; /* where the sizes are, the first before the second; or NULL */
    const char *geometry; /* if not NULL, the section gets a note that names this origin of them */
    bool has_side_files;  /* its config and tokenizer are files of the folder */
} npk_listing;

/* Makes `items` and an empty section. */
npk_status npk_listing_reserve(npk_listing *listing, size_t count, npk_error *err);

/* The same, filled with the entries of a safetensors header and the config beside it. */
npk_status npk_list_framed(npk_listing *listing, const npk_input *input, const npk_safetensors *set,
                           const char *(*role_of)(const char *name), npk_error *err);

#endif
