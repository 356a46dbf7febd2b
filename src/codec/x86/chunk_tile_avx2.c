#include "codec/chunk_tile.h"
#include "codec/x86/lanes_avx2.h"

/* Interleaving rows i and i + 8 rotates the bits of (row, column) by one place, so four rounds
 * transpose 16 x 16 bytes. Rows 16 to 31 go through it at the same time, in the upper halves. */
static void transpose_codes(const uint8_t *from, size_t from_stride, uint8_t *to, size_t to_stride)
{
    for (size_t first = 0; first < 32; first += 16) {
        __m256i rows[16], mixed[16];
        for (size_t r = 0; r < 16; r++) {
            const uint8_t *row = from + r * from_stride + first;
            rows[r] = _mm256_loadu2_m128i((const __m128i *)(row + 16 * from_stride),
                                          (const __m128i *)row);
        }
        for (int round = 0; round < 4; round++) {
            for (size_t i = 0; i < 8; i++) {
                mixed[2 * i] = _mm256_unpacklo_epi8(rows[i], rows[i + 8]);
                mixed[2 * i + 1] = _mm256_unpackhi_epi8(rows[i], rows[i + 8]);
            }
            for (size_t i = 0; i < 16; i++)
                rows[i] = mixed[i];
        }
        for (size_t c = 0; c < 16; c++)
            _mm256_storeu_si256((__m256i *)(to + (first + c) * to_stride), rows[c]);
    }
}

/* One column's nibbles as 16-bit numbers, those of rows 0-15 in the low half. */
static inline __m256i pair_nibbles(const uint8_t *column)
{
    __m256i codes = _mm256_loadu_si256((const __m256i *)column);
    return _mm256_maddubs_epi16(_mm256_and_si256(codes, _mm256_set1_epi8(15)),
                                _mm256_set1_epi16(0x1001));
}

static void store_codes(const npk_chunk_kind *kind, const uint8_t *codes, uint8_t *to)
{
    if (kind->codes == NPK_CODES_S8 || kind->rows != NPK_CHUNK_ROWS) {
        npk_chunk_ops_for(NPK_CPU_SCALAR)->store_codes(kind, codes, to);
        return;
    }
    bool split = kind->order == NPK_CHUNK_SPLIT;
    for (size_t c = 0, cols = kind->cols; c < cols; c += 2, codes += 2 * NPK_CHUNK_ROWS) {
        __m256i halves =
            _mm256_packus_epi16(pair_nibbles(codes), pair_nibbles(codes + NPK_CHUNK_ROWS));
        if (split)
            _mm256_storeu2_m128i((__m128i *)(to + 8 * (cols + c)), (__m128i *)(to + 8 * c), halves);
        else
            _mm256_storeu_si256((__m256i *)(to + 16 * c), _mm256_permute4x64_epi64(halves, 0xD8));
    }
}

static inline __m256i load_widened(const uint8_t *codes)
{
    return _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)codes));
}

static void sum_codes(const uint8_t *columns, npk_code_sums *sums)
{
    for (size_t r = 0; r < NPK_CHUNK_ROWS; r += 16) {
        __m256i sum = _mm256_setzero_si256(), low = sum, high = sum;
        for (size_t c = 0; c < NPK_GROUP; c += 2) {
            __m256i even = load_widened(columns + c * NPK_CHUNK_ROWS + r);
            __m256i odd = load_widened(columns + (c + 1) * NPK_CHUNK_ROWS + r);
            __m256i low_pairs = _mm256_unpacklo_epi16(even, odd);
            __m256i high_pairs = _mm256_unpackhi_epi16(even, odd);
            sum = _mm256_add_epi16(sum, _mm256_add_epi16(even, odd));
            low = _mm256_add_epi32(low, _mm256_madd_epi16(low_pairs, low_pairs));
            high = _mm256_add_epi32(high, _mm256_madd_epi16(high_pairs, high_pairs));
        }
        __m256i *codes = (__m256i *)(sums->codes + r), *squared = (__m256i *)(sums->squares + r);
        _mm256_storeu_si256(codes, _mm256_cvtepi16_epi32(_mm256_castsi256_si128(sum)));
        _mm256_storeu_si256(codes + 1, _mm256_cvtepi16_epi32(_mm256_extracti128_si256(sum, 1)));
        _mm256_storeu_si256(squared, _mm256_permute2x128_si256(low, high, 0x20));
        _mm256_storeu_si256(squared + 1, _mm256_permute2x128_si256(low, high, 0x31));
    }
}

static float group_to_int8(const float *from, float least_scale, uint8_t *codes)
{
    lanes reach = lanes_of(0);
    for (size_t c = 0; c < NPK_GROUP; c += LANES)
        reach = lanes_max(lanes_abs(lanes_load(from + c)), reach);
    reach = lanes_max(reach, _mm256_permute2f128_ps(reach, reach, 1));
    reach = lanes_max(reach, _mm256_shuffle_ps(reach, reach, 0x4E));
    reach = lanes_max(reach, _mm256_shuffle_ps(reach, reach, 0xB1));

    lanes scale = lanes_max(reach / 127.0f, lanes_of(least_scale));
    for (size_t c = 0; c < NPK_GROUP; c += LANES) {
        lanes steps = lanes_max(lanes_load(from + c) / scale, lanes_of(-127));
        lanes_store_bytes(codes + c, lanes_nearest(lanes_min(steps, lanes_of(127))));
    }
    return _mm256_cvtss_f32(scale);
}

const npk_chunk_ops npk_chunk_ops_avx2 = {store_codes, transpose_codes, sum_codes, group_to_int8};
