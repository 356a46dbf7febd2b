#include "hub/sha.h"

#include <openssl/evp.h>

npk_sha *npk_sha_begin(bool is_sha1)
{
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    if (state && EVP_DigestInit_ex(state, is_sha1 ? EVP_sha1() : EVP_sha256(), NULL))
        return (npk_sha *)state;
    EVP_MD_CTX_free(state);
    return NULL;
}

void npk_sha_add(npk_sha *state, const void *data, size_t size)
{
    EVP_DigestUpdate((EVP_MD_CTX *)state, data, size);
}

void npk_sha_end(npk_sha *state, uint8_t *digest, size_t digest_bytes)
{
    (void)digest_bytes;
    EVP_DigestFinal_ex((EVP_MD_CTX *)state, digest, NULL);
    EVP_MD_CTX_free((EVP_MD_CTX *)state);
}
