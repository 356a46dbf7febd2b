/* SHA-256 and SHA-1, from OpenSSL or from Windows. */
#ifndef NPK_HUB_SHA_H
#define NPK_HUB_SHA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct npk_sha npk_sha;

npk_sha *npk_sha_begin(bool is_sha1); /* NULL if memory runs out */
void npk_sha_add(npk_sha *state, const void *data, size_t size);
void npk_sha_end(npk_sha *state, uint8_t *digest, size_t digest_bytes); /* frees the state */

#endif
