/* The counts of the 1bit engine's report. A payload tensor is I8 with a shape [a, b, c]: a bands
 * of 32 rows, each of b chunks of c bytes. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "source/listing.h"
#include "source/roles.h"

enum { MAX_SPAN_NAMES = 8 };

typedef struct {
    npk_arena arena;
    npk_text text;
    npk_error *err;
} scratch;

void npk_tally(npk_json *object, const char *key, uint64_t amount)
{
    /* A tensor without bytes may claim any number of rows, so the sum saturates. */
    uint64_t sum = (uint64_t)npk_json_get_int(object, key, 0) + NPK_MIN(amount, INT64_MAX);
    npk_json_put_int(object, key, NPK_MIN(sum, INT64_MAX));
}

static npk_json *member_object(npk_json *object, const char *key)
{
    if (!npk_json_get(object, key))
        npk_json_put(object, key, npk_json_object());
    return npk_json_get(object, key);
}

static void count_tensor(npk_json *section, const npk_listed *item, npk_text *text)
{
    const npk_safetensors_entry *entry = &item->stored;
    npk_tally(section, "payload_bytes", entry->size);
    npk_tally(npk_json_get(section, "dtypes"), entry->dtype, 1);
    if (npk_equal(entry->dtype, "I8") && entry->rank == 3) {
        char width[24];
        snprintf(width, sizeof width, "%" PRIu64, entry->shape[2]);
        npk_tally(npk_json_get(section, "payload_tensors"), width, 1);
        npk_tally(npk_json_get(section, "payload_rows"), width, entry->shape[0]);
    }
    if (!item->role)
        return;
    text->length = 0;
    npk_safetensors_shape_text(text, entry);
    npk_tally(member_object(npk_json_get(section, "role_shapes"), item->role), npk_text_get(text),
              1);
    npk_tally(npk_json_get(section, "roles"), item->role, 1);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static npk_status put_unassigned(npk_json *section, const npk_listing *listing, scratch *s)
{
    const char **names = npk_arena_alloc(&s->arena, listing->count, sizeof *names);
    size_t count = 0;
    if (!names)
        return npk_no_memory(s->err);
    for (size_t i = 0; i < listing->count; i++)
        if (!listing->items[i].role)
            names[count++] = listing->items[i].stored.name;
    qsort(names, count, sizeof *names, compare_names);
    npk_json *unassigned = npk_json_array();
    for (size_t i = 0; i < count; i++)
        npk_json_push(unassigned, npk_json_string(names[i]));
    npk_json_put(section, "unassigned", unassigned);
    return NPK_OK;
}

/* The tensors with one stem in the layers of one type. */
typedef struct {
    const char *label; /* "model.layer.N.mlp.up_proj.weight in full_attention" */
    size_t shapes;
} stem_group;

typedef struct {
    npk_list groups;
    npk_index by_label, seen; /* the second by label and shape */
    size_t out_of_range;
} stem_groups;

static npk_status add_to_group(stem_groups *all, const npk_listed *item,
                               const npk_layer_number *layer, const char *type, scratch *s)
{
    const char *name = item->stored.name;
    s->text.length = 0;
    npk_text_printf(&s->text, "%.*sN%s in %.64s", (int)layer->start, name,
                    name + layer->start + layer->length, type);
    NPK_TRY(npk_text_check(&s->text, s->err));
    stem_group *group = npk_index_get(&all->by_label, s->text.data);
    if (!group) {
        group = npk_arena_alloc(&s->arena, 1, sizeof *group);
        char *label = npk_arena_copy(&s->arena, s->text.data, s->text.length);
        if (!group || !label)
            return npk_no_memory(s->err);
        group->label = label;
        NPK_TRY(npk_list_push(&all->groups, &s->arena, group, s->err));
        NPK_TRY(npk_index_put(&all->by_label, &s->arena, label, group, s->err));
    }
    s->text.length = 0;
    npk_text_printf(&s->text, "%p", (void *)group);
    npk_safetensors_shape_text(&s->text, &item->stored);
    NPK_TRY(npk_text_check(&s->text, s->err));
    if (npk_index_get(&all->seen, s->text.data))
        return NPK_OK;
    group->shapes++;
    char *key = npk_arena_copy(&s->arena, s->text.data, s->text.length);
    return key ? npk_index_put(&all->seen, &s->arena, key, group, s->err) : npk_no_memory(s->err);
}

static npk_status put_role_layer_types(npk_json *section, const npk_listing *listing,
                                       const npk_json *layer_types, scratch *s)
{
    stem_groups all = {0};
    for (const npk_listed *item = listing->items; item < listing->items + listing->count; item++) {
        npk_layer_number layer;
        if (!item->role || !npk_find_layer_number(item->stored.name, &layer))
            continue;
        const char *type = npk_json_as_string(npk_json_at(layer_types, layer.number), "");
        if (layer.number < npk_json_length(layer_types))
            NPK_TRY(add_to_group(&all, item, &layer, type, s));
        else
            all.out_of_range++;
    }
    npk_json *counts = npk_json_object(), *names = npk_json_array();
    size_t spans = 0;
    for (size_t i = 0; i < all.groups.count; i++) {
        const stem_group *group = all.groups.items[i];
        if (group->shapes > 1 && spans++ < MAX_SPAN_NAMES)
            npk_json_push(
                names, npk_json_stringf("%s appears in %zu shapes", group->label, group->shapes));
    }
    npk_json_put_int(counts, "keys", all.groups.count - spans);
    npk_json_put_int(counts, "spans", spans);
    if (spans)
        npk_json_put(counts, "span_names", names);
    else
        npk_json_free(names);
    npk_json_put_int(counts, "out_of_range", all.out_of_range);
    npk_json_put(section, "role_layer_types", counts);
    return NPK_OK;
}

npk_status npk_put_census(npk_json *section, const npk_listing *listing,
                          const npk_json *layer_types, npk_error *err)
{
    static const char *const maps[] = {"dtypes", "payload_tensors", "payload_rows", "role_shapes",
                                       "roles"};
    npk_json_put_int(section, "tensors", listing->count);
    npk_json_put_int(section, "payload_bytes", 0);
    for (size_t i = 0; i < NPK_COUNT(maps); i++)
        npk_json_put(section, maps[i], npk_json_object());

    scratch s = {.err = err};
    for (size_t i = 0; i < listing->count; i++)
        count_tensor(section, &listing->items[i], &s.text);
    npk_status status = npk_text_check(&s.text, err);
    if (status == NPK_OK)
        status = put_unassigned(section, listing, &s);
    if (status == NPK_OK && npk_json_type_of(layer_types) == NPK_JSON_ARRAY)
        status = put_role_layer_types(section, listing, layer_types, &s);
    npk_text_free(&s.text);
    npk_arena_free(&s.arena);
    return status;
}
