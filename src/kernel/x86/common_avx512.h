/* What the AVX-512 matmul kernels share. */
#ifndef NPK_KERNEL_X86_COMMON_AVX512_H
#define NPK_KERNEL_X86_COMMON_AVX512_H

#include "kernel/x86/common.h"

/* These loops are too long for clang to unroll unasked. With a sanitizer's checks in them, that
 * would take it many minutes. */
#if defined(__clang__) && defined(__OPTIMIZE__) && !defined(NPK_EMULATE_AVX512)
#if !__has_feature(address_sanitizer) && !__has_feature(undefined_behavior_sanitizer)
#undef NPK_UNROLL
#define NPK_UNROLL _Pragma("clang loop unroll(full)")
#endif
#endif

enum { LINE = 64 };

/* For running sums. Held as __m512i, gcc 12 copies each of them around every loop. */
typedef int32_t int32x16 __attribute__((vector_size(64)));
typedef float float32x16 __attribute__((vector_size(64)));

/* A vector whose int32 j is f(j). */
#define FOR_EACH_INT32(f)                                                                          \
    _mm512_set_epi32(f(15), f(14), f(13), f(12), f(11), f(10), f(9), f(8), f(7), f(6), f(5), f(4), \
                     f(3), f(2), f(1), f(0))

/* An int32 of four equal bytes. */
#define BYTES(value) ((int)(0x01010101u * (value)))

/* Adds to each int32 the products of its four unsigned `codes` and its four signed `a`. */
NPK_INLINE int32x16 add_dots(int32x16 sums, __m512i codes, __m512i a)
{
    return (int32x16)_mm512_dpbusd_epi32((__m512i)sums, codes, a);
}

/* As in_order, for 512 bits. */
NPK_INLINE int32x16 kept_in_order(int32x16 value)
{
#ifndef NPK_EMULATE_AVX512
    __asm__ volatile("" : "+v"(value));
#endif
    return value;
}

NPK_INLINE int32x16 add_dots_in_order(int32x16 sums, __m512i codes, __m512i a)
{
    return kept_in_order(add_dots(sums, codes, a));
}

NPK_INLINE __m512i repeat_int32(const void *from)
{
    return _mm512_set1_epi32((int)npk_load_u32(from));
}

NPK_INLINE __m512i join(__m256i low, __m256i high)
{
    return _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

/* Byte i is bytes[index[i] + further]. */
NPK_INLINE __m512i pick(__m512i bytes, __m512i index, size_t further)
{
    return _mm512_permutexvar_epi8(_mm512_add_epi8(index, _mm512_set1_epi8((char)further)), bytes);
}

NPK_INLINE __m512i keep_bits(__m512i bytes, int mask)
{
    return _mm512_and_si512(bytes, _mm512_set1_epi8((char)mask));
}

/* Into the second-level cache only. */
NPK_INLINE void fetch_far(const uint8_t *line)
{
    __builtin_prefetch(line, 0, 2);
}

/* How many bytes ahead of a stream to prefetch, into each level of cache. */
typedef struct {
    size_t first, second;
} leads;

/* With one activation row, memory sets the pace. It is fastest on two streams of loads, each in the
 * order of its addresses. On Zen 4, most lines come through the CPU's own prefetcher, and long
 * leads lose up to a fifth. On Zen 5, short ones lose half. */
NPK_INLINE leads one_row_leads(void)
{
    return __builtin_cpu_is("amdfam19h") ? (leads){384, 1024} : (leads){4096, 4096};
}

#endif
