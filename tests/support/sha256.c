#include "support/sha256.h"

#include <math.h>
#include <stdio.h>

#include "base/bytes.h"

static uint32_t fraction_bits(double root)
{
    return (uint32_t)((root - floor(root)) * 0x1p32);
}

/* The standard defines its constants by the square and cube roots of the first primes. */
static void derive_constants(uint32_t state[8], uint32_t rounds[64])
{
    for (unsigned number = 2, found = 0; found < 64; number++) {
        unsigned divisor = 2;
        while (number % divisor)
            divisor++;
        if (divisor < number)
            continue;
        if (found < 8)
            state[found] = fraction_bits(sqrt(number));
        rounds[found++] = fraction_bits(cbrt(number));
    }
}

static inline __attribute__((always_inline)) uint32_t rotate(uint32_t word, unsigned bits)
{
    return word >> bits | word << (32 - bits);
}

/* Not instrumented: the largest case is a third of a gigabyte. */
__attribute__((no_sanitize("address", "undefined"))) static void
compress(uint32_t state[8], const uint32_t rounds[64], const uint8_t *block)
{
    uint32_t w[64];
    memcpy(w, block, 64);
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
    uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
#pragma GCC unroll 64
    for (size_t i = 0; i < 64; i++) {
        if (i < 16)
            w[i] = __builtin_bswap32(w[i]);
        else
            w[i] = w[i - 16] + (rotate(w[i - 15], 7) ^ rotate(w[i - 15], 18) ^ w[i - 15] >> 3) +
                   w[i - 7] + (rotate(w[i - 2], 17) ^ rotate(w[i - 2], 19) ^ w[i - 2] >> 10);
        uint32_t first = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + (g ^ (e & (f ^ g))) +
                         rounds[i] + w[i];
        uint32_t second =
            (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + (b ^ ((a ^ b) & (b ^ c)));
        h = g, g = f, f = e, e = d + first;
        d = c, c = b, b = a, a = first + second;
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d;
    state[4] += e, state[5] += f, state[6] += g, state[7] += h;
}

sha256_digest sha256(const void *data, size_t size)
{
    uint32_t state[8], rounds[64];
    derive_constants(state, rounds);
    size_t rest = size % 64, tail_size = rest < 56 ? 64 : 128;
    for (size_t at = 0; at < size - rest; at += 64)
        compress(state, rounds, (const uint8_t *)data + at);

    uint8_t tail[128] = {0};
    memcpy(tail, (const uint8_t *)data + size - rest, rest);
    tail[rest] = 0x80;
    npk_store_u64(tail + tail_size - 8, __builtin_bswap64(8 * (uint64_t)size));
    for (size_t at = 0; at < tail_size; at += 64)
        compress(state, rounds, tail + at);

    sha256_digest digest;
    for (size_t i = 0; i < 8; i++)
        snprintf(digest.hex + 8 * i, 9, "%08x", (unsigned)state[i]);
    return digest;
}
