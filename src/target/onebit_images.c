#include "target/onebit_images.h"

#define KEYS(name, NAME)                                                                           \
    name, "q4nx_" name "_dir", "Q4NX_" NAME "_DIR",                                                \
    {                                                                                              \
        "q4nx_" name "_sealed_elf", "q4nx_" name "_sealed_wide_elf",                               \
            "q4nx_" name "_sealed_narrow_elf"                                                      \
    }

const npk_engine_names *npk_engine(const npk_layout *layout)
{
    static const npk_engine_names names[NPK_LAYOUTS] = {
        [NPK_T2S1] = {KEYS("t2s", "T2S"), "_t2s", "_t2s_m16.elf"},
        [NPK_T2S2] = {KEYS("t2s", "T2S"), "_t2s2", "_t2s2_m16.elf"},
        [NPK_PB16I] = {KEYS("pb16i", "PB16I"), "_pb16i", "_pb16i.elf"},
    };
    return &names[layout->id];
}
