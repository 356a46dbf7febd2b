#include <immintrin.h>

#include "kernel/ceiling.h"
#include "kernel/x86/common.h"

enum { LINE = 64, LEAD = 4096 };

static uint64_t ceiling_read(const uint8_t *data, size_t stream_bytes, size_t streams)
{
    __m256i sum = _mm256_setzero_si256();
    for (size_t at = 0; at < stream_bytes; at += LINE) {
        const uint8_t *line = data + at;
        for (size_t stream = 0; stream < streams; stream++, line += stream_bytes) {
            if (streams < 4)
                __builtin_prefetch(line + LEAD);
            sum = _mm256_add_epi64(sum, _mm256_add_epi64(load(line), load(line + 32)));
        }
    }
    uint64_t parts[4];
    store(parts, sum);
    return parts[0] + parts[1] + parts[2] + parts[3];
}

static void ceiling_copy(uint8_t *to, const uint8_t *from, size_t size)
{
    for (size_t at = 0; at < size; at += LINE) {
        _mm256_stream_si256((__m256i *)(to + at), load(from + at));
        _mm256_stream_si256((__m256i *)(to + at + 32), load(from + at + 32));
    }
    _mm_sfence();
}

const npk_ceiling_ops npk_ceiling_ops_avx2 = {ceiling_read, ceiling_copy};
