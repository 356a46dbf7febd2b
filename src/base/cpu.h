/* Instruction-set levels. Each includes those below it. */
#ifndef NPK_BASE_CPU_H
#define NPK_BASE_CPU_H

#include "base/error.h"

typedef enum {
    NPK_CPU_SCALAR,
    NPK_CPU_AVX2,  /* with FMA, F16C and BMI2 */
    NPK_CPU_AVX512 /* F, BW, VL, DQ, VBMI and VNNI: Zen 4, Ice Lake and later */
} npk_cpu;

npk_cpu npk_cpu_native(void);

/* The native level, capped by the environment variable NPK_CPU. */
npk_status npk_cpu_choose(npk_cpu *cpu, npk_error *err);

const char *npk_cpu_name(npk_cpu cpu);

/* A module with vector code has a table of functions for each level, in which plain C defines the
 * results. These pick one. */
#ifdef NPK_X86
#define NPK_UP_TO_AVX2(cpu, plain, avx2) ((cpu) >= NPK_CPU_AVX2 ? (avx2) : (plain))
#define NPK_UP_TO_AVX512(cpu, plain, avx2, avx512)                                                 \
    ((cpu) >= NPK_CPU_AVX512 ? (avx512) : NPK_UP_TO_AVX2(cpu, plain, avx2))
#define npk_cpu_pause() __builtin_ia32_pause()
#else
#define NPK_UP_TO_AVX2(cpu, plain, avx2)           ((void)(cpu), (plain))
#define NPK_UP_TO_AVX512(cpu, plain, avx2, avx512) ((void)(cpu), (plain))
#define npk_cpu_pause()                            ((void)0)
#endif

#endif
