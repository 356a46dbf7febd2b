/* Little-endian numbers at any alignment, and runs of zero bytes. */
#ifndef NPK_BASE_BYTES_H
#define NPK_BASE_BYTES_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "big-endian hosts are not supported");

#define NPK_DEFINE_ACCESS(suffix, type)                                                            \
    static inline type npk_load_##suffix(const void *from)                                         \
    {                                                                                              \
        type value;                                                                                \
        memcpy(&value, from, sizeof value);                                                        \
        return value;                                                                              \
    }                                                                                              \
    static inline void npk_store_##suffix(void *to, type value)                                    \
    {                                                                                              \
        memcpy(to, &value, sizeof value);                                                          \
    }

NPK_DEFINE_ACCESS(u16, uint16_t)
NPK_DEFINE_ACCESS(i16, int16_t)
NPK_DEFINE_ACCESS(u32, uint32_t)
NPK_DEFINE_ACCESS(u64, uint64_t)
NPK_DEFINE_ACCESS(f32, float)

#undef NPK_DEFINE_ACCESS

static inline bool npk_all_zero(const void *data, size_t size)
{
    const uint8_t *bytes = data;
    return !size || (!bytes[0] && memcmp(bytes, bytes + 1, size - 1) == 0);
}

#endif
