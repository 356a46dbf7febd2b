#include "source/listing.h"

#include "q4nx/container.h"

npk_status npk_listing_reserve(npk_listing *listing, size_t count, npk_error *err)
{
    listing->items = npk_arena_alloc(&listing->arena, count, sizeof *listing->items);
    listing->count = count;
    listing->section = npk_json_object();
    NPK_TRY(npk_json_own(&listing->arena, listing->section, err));
    return listing->items ? NPK_OK : npk_no_memory(err);
}

npk_status npk_list_framed(npk_listing *listing, const npk_input *input, const npk_safetensors *set,
                           const char *(*role_of)(const char *name), npk_error *err)
{
    /* Beside a lone file a damaged config may be anybody's, and is left to the refusal. */
    npk_json *config = NULL;
    npk_status status =
        npk_json_load_in(input->dir.text, NPK_CONFIG_FILE, &listing->arena, &config, err);
    if (status != NPK_ERR_INPUT || input->is_folder)
        NPK_TRY(status);
    listing->config = config;
    listing->has_side_files = true;
    listing->files = &set->files;

    NPK_TRY(npk_listing_reserve(listing, set->entries.count, err));
    for (size_t i = 0; i < listing->count; i++) {
        const npk_safetensors_entry *entry = set->entries.items[i];
        npk_listed *item = &listing->items[i];
        *item = (npk_listed){
            .stored = *entry, .role = role_of(entry->name), .kind = entry->dtype, .weights = 1};
        for (uint32_t axis = 0; axis < entry->rank; axis++)
            item->weights *= entry->shape[axis];
    }
    return NPK_OK;
}
