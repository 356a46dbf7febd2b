/* No part of a name on the hub may lead out of the cache. */
#include "harness.h"
#include "hub/repository.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    npk_repository r = {0};
    npk_error err;
    r.given = npk_arena_copy(&r.arena, (const char *)data, size);
    if (npk_is_hub_name(r.given) && npk_repository_parse(&r, &err) == NPK_OK)
        fuzz_require(npk_is_repository_name(r.id) && npk_path_stays_inside(r.id) &&
                     npk_path_stays_inside(r.revision) &&
                     (!r.inner || npk_path_stays_inside(r.inner)));
    npk_arena_free(&r.arena);
    return 0;
}
