#include <immintrin.h>

#include "codec/float_ops.h"

/* Q4_0 for signed codes, else Q4_1. */
size_t npk_unpack_q4_avx2(const uint8_t *blocks, size_t count, const npk_groups *to)
{
    const __m256i shifts = _mm256_setr_epi64x(0, 0, 4, 4);
    const npk_groups groups = *to;
    bool has_zeros = groups.type != NPK_CODES_S4;
    size_t head = has_zeros ? 4 : 2;
    for (size_t g = 0; g < count / NPK_GROUP; g++, blocks += head + 16) {
        __m128 halves = _mm_cvtph_ps(_mm_cvtsi32_si128((int32_t)npk_load_u32(blocks)));
        groups.scale[g] = halves[0];
        groups.zero[g] = has_zeros ? halves[1] : -8 * halves[0];
        __m256i twice =
            _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(blocks + head)));
        __m256i codes = _mm256_and_si256(_mm256_srlv_epi64(twice, shifts), _mm256_set1_epi8(15));
        _mm256_storeu_si256((__m256i *)(groups.codes + g * NPK_GROUP), codes);
    }
    return count;
}
