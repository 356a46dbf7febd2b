/* How the two AVX-512 ternary kernels turn the sums of groups into totals.
 *
 * Both multiply codes as unsigned bytes with their stored bias, and reach a vector of "pairs": its
 * int32 j has two groups' sums for row j of half a tile, each plus RAISE, which makes it a uint16.
 */
#ifndef NPK_KERNEL_X86_TILE_AVX512_H
#define NPK_KERNEL_X86_TILE_AVX512_H

#include "kernel/x86/common_avx512.h"

enum { HALF = 16, BLOCK_K = 16, RAISE = 32767 };

/* A tile's worth of one activation row. */
typedef struct {
    int16_t starts[32]; /* for each of the tile's 2 or 8 groups: RAISE, less what the bias adds */
    int8_t a[NPK_T2_COLS];
} prepared;

/* Half a tile's totals until they are finished: their low 32 bits, and a count of units of 2^16
 * that errs by less than 1 a step. */
typedef struct {
    int32x16 low, coarse;
} totals;

void npk_prepare_t2s_avx512(const int8_t *a, void *memory);
void npk_prepare_pb16i_avx512(const int8_t *a, void *memory);
void npk_finish_avx512(int64_t *sums);

NPK_INLINE void set_starts(const int8_t *a, size_t group, int bias, prepared *out)
{
    sum_groups(a, group, bias, out->starts);
    for (size_t g = 0; g < NPK_T2_COLS / group; g++)
        out->starts[g] = (int16_t)(RAISE - out->starts[g]);
}

/* Flipping the top bit of a pb16i nibble gives code + 8. */
NPK_INLINE __m512i flip_nibbles(__m512i bytes)
{
    return _mm512_xor_si512(bytes, _mm512_set1_epi8((char)0x88));
}

/* Lane l of each t2 byte. The middle ones are looked up, with its low six bits as the index. */
NPK_INLINE __m512i t2_lane(__m512i bytes, size_t l)
{
#define LANE_1(j) BYTES((j) % 4)
#define LANE_2(j) BYTES((j) / 4)
    if (l == 1 || l == 2)
        return _mm512_permutexvar_epi8(bytes,
                                       l == 1 ? FOR_EACH_INT32(LANE_1) : FOR_EACH_INT32(LANE_2));
    return keep_bits(l ? _mm512_srli_epi32(bytes, 6) : bytes, 3);
}

/* Eight rows' two multipliers, as int32. */
NPK_INLINE __m512i t2_whole_scales(const npk_tile_step *step, size_t n)
{
    __m512 scales = _mm512_cvtph_ps(load(step->tile + NPK_T2_CODE_BYTES + 4 * n));
    return (__m512i) __builtin_convertvector(
        (float32x16)scales * (float32x16)_mm512_loadu_ps(step->to_ms + 2 * n), int32x16);
}

/* The multipliers of groups g and g + 1 for half a tile, each row's two in one int32. */
NPK_INLINE __m512i multiplier_pairs(const npk_tile_step *step, npk_tiling tiling, size_t g,
                                    size_t nb)
{
#define EVEN_WORDS(j) (0x00040004 * (j) + 0x00020000)
#define MS_PAIR(j)    (BYTES(2 * (j)) + 0x21200100)
    if (tiling == NPK_TILING_T2)
        return _mm512_permutex2var_epi16(t2_whole_scales(step, HALF * nb),
                                         FOR_EACH_INT32(EVEN_WORDS),
                                         t2_whole_scales(step, HALF * nb + 8));
    size_t at = tiling == NPK_TILING_PB16I ? NPK_PB16I_CODE_BYTES + 256 * nb + 32 * g
                                           : NPK_T2_CODE_BYTES + 64 * nb;
    return pick(_mm512_loadu_si512(step->tile + at), FOR_EACH_INT32(MS_PAIR), 0);
}

/* pb16i's sums go through negated, as they reach +32768 and their product with ms +2^31. */
NPK_INLINE void settle(__m512i pairs, __m512i ms, npk_tiling tiling, int64_t *sums)
{
    __m512i raise = _mm512_set1_epi16(RAISE);
    __m512i scaled = tiling == NPK_TILING_PB16I
                         ? _mm512_sub_epi32(_mm512_setzero_si512(),
                                            _mm512_madd_epi16(_mm512_sub_epi16(raise, pairs), ms))
                         : _mm512_madd_epi16(_mm512_sub_epi16(pairs, raise), ms);
    totals *to = (totals *)sums;
    to->low = (int32x16)_mm512_add_epi32((__m512i)to->low, scaled);
    to->coarse += (int32x16)scaled >> 16;
}

#endif
