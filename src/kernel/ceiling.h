/* The fastest plain reads and copies we know, against which kernels and converters are judged. */
#ifndef NPK_KERNEL_CEILING_H
#define NPK_KERNEL_CEILING_H

#include "base/cpu.h"

/* `size` is a multiple of 64, and the buffers are aligned to 64. */

/* Returns the sum of the data's uint64, read as `streams` parts side by side. Four or more
 * are left to the CPU's prefetcher; fewer are prefetched, which Zen 5 needs. */
uint64_t npk_ceiling_read(npk_cpu cpu, const uint8_t *data, size_t size, size_t streams);

/* Writes past the cache where the CPU can. */
void npk_ceiling_copy(npk_cpu cpu, uint8_t *to, const uint8_t *from, size_t size);

typedef struct {
    uint64_t (*read)(const uint8_t *data, size_t stream_bytes, size_t streams);
    void (*copy)(uint8_t *to, const uint8_t *from, size_t size);
} npk_ceiling_ops;

extern const npk_ceiling_ops npk_ceiling_ops_avx2;

#endif
