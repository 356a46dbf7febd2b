#include "base/cpu.h"

#include <string.h>

#include "base/checked.h"
#include "base/os.h"

npk_cpu npk_cpu_native(void)
{
#ifdef NPK_X86
    /* Every CPU with these three has F16C too. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi2"))
        return NPK_CPU_SCALAR;
    bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vbmi") &&
                  __builtin_cpu_supports("avx512vnni");
    return avx512 ? NPK_CPU_AVX512 : NPK_CPU_AVX2;
#else
    return NPK_CPU_SCALAR;
#endif
}

npk_status npk_cpu_choose(npk_cpu *cpu, npk_error *err)
{
    const char *cap = npk_os_env("NPK_CPU");
    *cpu = npk_cpu_native();
    if (!cap)
        return NPK_OK;
    for (npk_cpu level = NPK_CPU_SCALAR; level <= NPK_CPU_AVX512; level++) {
        if (strcmp(cap, npk_cpu_name(level)) == 0) {
            *cpu = NPK_MIN(*cpu, level);
            return NPK_OK;
        }
    }
    return npk_fail(err, NPK_ERR_USAGE, "NPK_CPU is '%s'; expected scalar, avx2 or avx512", cap);
}

const char *npk_cpu_name(npk_cpu cpu)
{
    static const char *const names[] = {"scalar", "avx2", "avx512"};
    return names[cpu];
}
