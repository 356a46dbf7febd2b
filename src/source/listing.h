/* The tensors of a GGUF, safetensors model or container in one form, and the tables made of it. */
#ifndef NPK_SOURCE_LISTING_H
#define NPK_SOURCE_LISTING_H

#include "base/job.h"
#include "format/gguf.h"
#include "format/safetensors.h"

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

typedef struct {
    npk_listed *items;
    size_t count;
} npk_listing;

struct npk_container;

/* info_listing.c */
npk_status npk_list_gguf(npk_listing *listing, npk_arena *arena, const npk_gguf *gguf,
                         npk_error *err);
npk_status npk_list_checkpoint(npk_listing *listing, npk_arena *arena, const npk_safetensors *set,
                               npk_error *err);

/* `container` is NULL if the file did not open as a model. */
npk_status npk_list_container(npk_listing *listing, npk_arena *arena, npk_job *job,
                              const npk_safetensors *set, const struct npk_container *container,
                              npk_error *err);

/* info_census.c: puts the counts of the 1bit engine's report into `section`. `layer_types` is the
 * config's list, or NULL. */
npk_status npk_put_census(npk_json *section, const npk_listing *listing,
                          const npk_json *layer_types, npk_error *err);

/* info_tables.c: puts "weights", "bits_per_weight", "bytes_by_role" and "groups" into `report`,
 * and with options.list_tensors "tensors". */
npk_status npk_put_tables(npk_json *report, npk_job *job, const npk_listing *listing,
                          npk_error *err);

/* Adds `amount` to the number under `key`, which starts at 0. */
void npk_tally(npk_json *object, const char *key, uint64_t amount);

#endif
