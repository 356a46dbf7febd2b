/* A checksum in our JSON files is a string of 16 lower-case hex digits, since many readers round
 * numbers that large. */
#ifndef NPK_FORMAT_JSON_CHECKSUM_H
#define NPK_FORMAT_JSON_CHECKSUM_H

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"

/* False if the member is missing or spelt in any other way. */
static inline bool npk_json_get_checksum(const npk_json *object, const char *key,
                                         uint64_t *checksum)
{
    const char *hex = npk_json_get_string(object, key, "");
    *checksum = strtoull(hex, NULL, 16);
    return strlen(hex) == 16 && strspn(hex, "0123456789abcdef") == 16;
}

static inline void npk_json_put_checksum(npk_json *object, const char *key, uint64_t checksum)
{
    npk_json_put(object, key, npk_json_stringf("%016" PRIx64, checksum));
}

#endif
