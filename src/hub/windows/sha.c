#include "hub/sha.h"

#include <stdlib.h>

#include "base/windows/win32.h"

#include <bcrypt.h>

struct npk_sha {
    BCRYPT_ALG_HANDLE algorithm;
    BCRYPT_HASH_HANDLE hash;
};

npk_sha *npk_sha_begin(bool is_sha1)
{
    npk_sha *state = malloc(sizeof *state);
    const wchar_t *name = is_sha1 ? BCRYPT_SHA1_ALGORITHM : BCRYPT_SHA256_ALGORITHM;
    if (state && BCryptOpenAlgorithmProvider(&state->algorithm, name, NULL, 0) == 0) {
        if (BCryptCreateHash(state->algorithm, &state->hash, NULL, 0, NULL, 0, 0) == 0)
            return state;
        BCryptCloseAlgorithmProvider(state->algorithm, 0);
    }
    free(state);
    return NULL;
}

void npk_sha_add(npk_sha *state, const void *data, size_t size)
{
    BCryptHashData(state->hash, (UCHAR *)data, (ULONG)size, 0);
}

void npk_sha_end(npk_sha *state, uint8_t *digest, size_t digest_bytes)
{
    BCryptFinishHash(state->hash, digest, (ULONG)digest_bytes, 0);
    BCryptDestroyHash(state->hash);
    BCryptCloseAlgorithmProvider(state->algorithm, 0);
    free(state);
}
