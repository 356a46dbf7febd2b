/* The innermost step of a product: one tile of 32 rows by 256 k, times some activation rows. */
#ifndef NPK_KERNEL_TILE_H
#define NPK_KERNEL_TILE_H

#include "kernel/weights.h"

enum { NPK_STREAMS = 4 };

typedef struct {
    const uint8_t *tile;
    const float *to_ms;      /* t2: the factors of its 64 scales */
    const uint8_t *prepared; /* this tile's activations, row after row */
    int64_t *sums;           /* [rows][32], added to; they start as zero bytes, aligned to 64 */

    /* To prefetch along the way. Each starts 1 / NPK_STREAMS of a tile that is needed soon. If the
     * kernel has `streams`, only the first is set, and starts a whole tile. */
    const uint8_t *ahead[NPK_STREAMS];
} npk_tile_step;

typedef struct {
    size_t prepared_bytes;
    size_t most_rows; /* `multiply` takes any power of two up to this */
    void (*prepare)(const int8_t *a, void *prepared); /* 256 activations of one row */
    void (*multiply)(const npk_tile_step *step, size_t rows);

    /* NULL, or turns one row's 32 sums from a form of the kernel's own into int64. */
    void (*finish)(int64_t *sums);

    /* 0 if NPK_STREAMS streams take turns. Otherwise there are this many, 1 or 2, and `multiply`
     * takes an array with a step for each. */
    size_t streams;
} npk_tile_kernel;

/* For a panel of `rows` activation rows. Only prefetches reach past a tile. */
const npk_tile_kernel *npk_tile_kernel_for(npk_cpu cpu, npk_tiling tiling, size_t rows);

extern const npk_tile_kernel npk_tile_kernels_avx2[NPK_TILINGS];
extern const npk_tile_kernel npk_tile_kernels_avx512[NPK_TILINGS];
extern const npk_tile_kernel npk_one_row_kernels_avx512[NPK_TILINGS];

#endif
