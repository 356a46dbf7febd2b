/* What the files of this folder share. */
#ifndef NPK_TOWER_PARTS_H
#define NPK_TOWER_PARTS_H

#include "format/gguf.h"
#include "format/safetensors.h"
#include "model/tensor.h"
#include "tower/tower.h"

enum {
    NPK_TOWER_TILE_ROWS = 64,

    /* These keep a block of floats to 64 MiB. */
    NPK_TOWER_MAX_TILE = 1024,
    NPK_TOWER_MAX_SIZE = 16384,
    NPK_TOWER_MAX_PATCH = 64
};

static inline bool npk_tower_is_tile(uint64_t width)
{
    return width && width % NPK_TOWER_TILE_ROWS == 0 && width <= NPK_TOWER_MAX_TILE;
}

/* One of the source's tensors. */
typedef struct {
    const char *name; /* as the source has it */
    uint32_t rank;
    uint64_t shape[NPK_MAX_RANK]; /* the length of a row comes last */
    const npk_gguf_tensor *gguf;  /* one of these two */
    const npk_safetensors_entry *entry;
    bool used;
} npk_tower_found;

typedef struct {
    npk_list all;      /* of npk_tower_found */
    npk_index by_name; /* as the rules spell it */
} npk_tower_inventory;

/* One of the file's tensors. Its source is read as `stack` matrices of `rows` by `cols`. */
typedef struct {
    npk_safetensors_entry entry; /* its offset counts from the end of the header */
    uint32_t stack, rows, cols;
    bool tiled, transposed;
    bool is_bound;        /* and so may be infinite */
    npk_tensor frames[2]; /* one, or two for a kernel split in time; none for the identity */
} npk_tower_tensor;

/* source.c: lists the tower's tensors, if there are any, and then sets the family and those sizes
 * that the source states. */
npk_status npk_tower_read_source(npk_job *job, npk_tower *tower, npk_tower_inventory *inventory,
                                 npk_error *err);

/* match.c: makes the file's tensors by the family's rules, and learns the other sizes. */
npk_status npk_tower_match(npk_tower *tower, const npk_tower_inventory *inventory, npk_error *err);

/* blocks.c: rows of a source's matrix, as many as fill whole tiles. */
typedef struct {
    const npk_tower_tensor *tensor;
    size_t index;           /* of that among the tower's */
    uint32_t matrix, first; /* in the stack; and the first row in that */
    uint32_t rows;          /* fewer at the matrix's end, and none in its padding */
    const float *values;    /* [rows][cols] */
    uint16_t *halves;       /* scratch for as many */
    uint16_t *tiles;        /* scratch for the tiles of one band that the block fills */
} npk_tower_block;

/* What a block adds to its tensor's. Starts zeroed. */
typedef struct {
    npk_loss loss;
    uint64_t wrong, first_wrong; /* values; and which of the file's tensor was the first */
    float found, expected;       /* there */
} npk_tower_tally;

typedef npk_status (*npk_tower_block_fn)(const void *context, const npk_tower_block *block,
                                         npk_tower_tally *tally, npk_error *err);

/* Calls `use` on every block, in parallel. *tallies has one for each tensor, and lives in `arena`.
 */
npk_status npk_tower_each_block(npk_job *job, const npk_tower *tower, const char *stage,
                                npk_tower_block_fn use, const void *context, npk_arena *arena,
                                const npk_tower_tally **tallies, npk_error *err);

#endif
