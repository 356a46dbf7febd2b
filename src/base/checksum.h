/* Checksums that can be made in any order.
 *
 * Data is cut into pieces of a fixed size (the last may be short), and
 *
 *     checksum = sum over pieces i of XXH3_64(the 8 bytes of XXH3_64(piece i), seed i)  mod 2^64
 *
 * so threads add up what they wrote and no list of hashes is kept. */
#ifndef NPK_BASE_CHECKSUM_H
#define NPK_BASE_CHECKSUM_H

#include "base/cpu.h"

/* What the pieces in `data`, numbered from `first_piece`, add to the checksum. */
uint64_t npk_checksum(npk_cpu cpu, const void *data, size_t size, size_t piece_bytes,
                      uint64_t first_piece);

/* XXH3_64. */
uint64_t npk_hash(const void *data, size_t size);

typedef struct {
    uint64_t (*hash)(const void *data, size_t size);
} npk_hash_ops;

extern const npk_hash_ops npk_hash_ops_avx2;

#endif
