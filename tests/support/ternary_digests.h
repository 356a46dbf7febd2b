/* SHA-256 of each ternary case in each format, from other implementations. */
#ifndef NPK_TESTS_TERNARY_DIGESTS_H
#define NPK_TESTS_TERNARY_DIGESTS_H

#include "codec/image.h"
#include "support/sha256.h"
#include "support/ternary_cases.h"

typedef struct {
    const char *codes, *scales;             /* int8 [N][K] and fp16 [N][K / 128], not padded */
    const char *sources[NPK_TERNARY_TYPES]; /* NULL where the case has none */
    const char *t2, *floats;
    const char *refusal; /* words of it, if the case has no image */
    const char *images[NPK_LAYOUTS], *ref;
    const char *t2_from_image; /* NULL if that is `t2` */
    bool mode_1;
} ternary_digests;

extern const ternary_digests ternary_case_digests[TERNARY_CASES];

/* SHA-256 is slow, so bytes that have passed once are recognised by a faster hash. Starts zeroed.
 */
typedef struct {
    size_t count;
    struct {
        const char *digest;
        uint64_t hash;
    } seen[16];
} digest_memory;

void assert_digest(digest_memory *memory, const void *data, size_t size, const char *expected);

#endif
