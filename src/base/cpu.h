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

#endif
