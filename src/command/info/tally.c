#include "base/checked.h"
#include "command/info/parts.h"

typedef struct {
    const char *name;
    uint64_t amount;
} sum;

uint64_t npk_saturated_sum(uint64_t a, uint64_t b)
{
    return NPK_MIN(a + NPK_MIN(b, INT64_MAX), INT64_MAX);
}

npk_status npk_tally_add(npk_tally *tally, npk_arena *arena, const char *name, uint64_t amount,
                         npk_error *err)
{
    sum *found = npk_index_get(&tally->by_name, name);
    if (!found) {
        found = npk_arena_alloc(arena, 1, sizeof *found);
        if (!found || !(found->name = npk_arena_printf(arena, "%s", name)))
            return npk_no_memory(err);
        NPK_TRY(npk_list_push(&tally->sums, arena, found, err));
        NPK_TRY(npk_index_put(&tally->by_name, arena, found->name, found, err));
    }
    found->amount = npk_saturated_sum(found->amount, amount);
    return NPK_OK;
}

npk_json *npk_tally_json(const npk_tally *tally)
{
    npk_json *object = npk_json_object();
    for (size_t i = 0; i < tally->sums.count; i++) {
        const sum *each = tally->sums.items[i];
        npk_json_put_int(object, each->name, each->amount);
    }
    return object;
}
