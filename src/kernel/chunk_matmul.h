/* y = x W^T, with W read in place from Q4NX chunks or from row-major bf16.
 *
 * For chunks, each group of 32 activations is first rounded to int8 with a scale of its own.
 * A row of y has the same bits whatever the thread count, the CPU level and the other rows. */
#ifndef NPK_KERNEL_CHUNK_MATMUL_H
#define NPK_KERNEL_CHUNK_MATMUL_H

#include "codec/chunks.h"
#include "kernel/workspace.h"

typedef struct {
    const npk_chunk_kind *kind; /* NULL for bf16 [rows][cols] */
    const void *data;           /* any alignment; chunks lie band after band */
    uint32_t rows, cols;        /* without padding; for chunks, cols is whole groups */
    uint32_t tiles;             /* chunks in a band, padding included */
} npk_chunk_matrix;

/* x is float [count][cols] and y is float [count][rows]. Fails only for want of memory. */
npk_status npk_chunk_matmul(npk_workspace *space, const npk_chunk_matrix *weights, const float *x,
                            uint32_t count, float *y, npk_error *err);

#endif
