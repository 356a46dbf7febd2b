#include <immintrin.h>

#include "kernel/ceiling.h"
#include "kernel/x86/common.h"

enum { LINE = 64 };

uint64_t npk_ceiling_read_avx2(const uint8_t *data, size_t run_bytes, size_t streams)
{
    __m256i sum = _mm256_setzero_si256();
    for (size_t at = 0; at < run_bytes; at += LINE) {
        const uint8_t *line = data + at;
        for (size_t stream = 0; stream < streams; stream++, line += run_bytes)
            sum = _mm256_add_epi64(sum, _mm256_add_epi64(load(line), load(line + 32)));
    }
    uint64_t parts[4];
    store(parts, sum);
    return parts[0] + parts[1] + parts[2] + parts[3];
}

void npk_ceiling_copy_avx2(uint8_t *to, const uint8_t *from, size_t size)
{
    for (size_t at = 0; at < size; at += LINE) {
        _mm256_stream_si256((__m256i *)(to + at), load(from + at));
        _mm256_stream_si256((__m256i *)(to + at + 32), load(from + at + 32));
    }
    _mm_sfence();
}
