/* SHA-256, in which reference values from other implementations are given. */
#ifndef NPK_TESTS_SHA256_H
#define NPK_TESTS_SHA256_H

#include "support/test.h"

typedef struct {
    char hex[65];
} sha256_digest;

sha256_digest sha256(const void *data, size_t size);

#define assert_sha256(data, size, expected) assert_string_equal(sha256(data, size).hex, expected)

#endif
