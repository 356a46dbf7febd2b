/* The counts of the 1bit engine's report. A payload tensor is I8 with a shape [a, b, c]: a bands
 * of 32 rows, each of b chunks of c bytes. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "command/info/parts.h"
#include "format/foreign.h"
#include "source/roles.h"

enum { MAX_SPAN_NAMES = 8 };

typedef struct {
    npk_arena arena;
    npk_text text;
    npk_error *err;
} scratch;

typedef struct {
    uint64_t bytes;
    npk_tally dtypes, payload_tensors, payload_rows, roles;
    npk_index shapes; /* a tally for each role */
} counts;

static npk_status count_tensor(counts *c, const npk_listed *item, scratch *s)
{
    const npk_safetensors_entry *entry = &item->stored;
    c->bytes = npk_saturated_sum(c->bytes, entry->size);
    NPK_TRY(npk_tally_add(&c->dtypes, &s->arena, entry->dtype, 1, s->err));
    if (npk_equal(entry->dtype, "I8") && entry->rank == 3) {
        char width[24];
        snprintf(width, sizeof width, "%" PRIu64, entry->shape[2]);
        NPK_TRY(npk_tally_add(&c->payload_tensors, &s->arena, width, 1, s->err));
        NPK_TRY(npk_tally_add(&c->payload_rows, &s->arena, width, entry->shape[0], s->err));
    }
    if (!item->role)
        return NPK_OK;
    npk_tally *shapes = npk_index_get(&c->shapes, item->role);
    if (!shapes && !(shapes = npk_arena_alloc(&s->arena, 1, sizeof *shapes)))
        return npk_no_memory(s->err);
    NPK_TRY(npk_index_put(&c->shapes, &s->arena, item->role, shapes, s->err));
    s->text.length = 0;
    npk_safetensors_shape_text(&s->text, entry);
    NPK_TRY(npk_text_check(&s->text, s->err));
    NPK_TRY(npk_tally_add(shapes, &s->arena, s->text.data, 1, s->err));
    return npk_tally_add(&c->roles, &s->arena, item->role, 1, s->err);
}

static npk_status put_counts(const npk_listing *listing, counts *c, scratch *s)
{
    for (size_t i = 0; i < listing->count; i++)
        NPK_TRY(count_tensor(c, &listing->items[i], s));
    npk_json *section = listing->section, *roles = npk_tally_json(&c->roles),
             *shapes = npk_json_object();
    for (npk_json_member m = {0}; npk_json_next(roles, &m);)
        npk_json_put(shapes, m.key, npk_tally_json(npk_index_get(&c->shapes, m.key)));
    npk_json_put_int(section, "tensors", listing->count);
    npk_json_put_int(section, "payload_bytes", c->bytes);
    npk_json_put(section, "dtypes", npk_tally_json(&c->dtypes));
    npk_json_put(section, "payload_tensors", npk_tally_json(&c->payload_tensors));
    npk_json_put(section, "payload_rows", npk_tally_json(&c->payload_rows));
    npk_json_put(section, "role_shapes", shapes);
    npk_json_put(section, "roles", roles);
    return NPK_OK;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

/* The names without a role, sorted and ending with NULL; or NULL. */
static const char **find_unassigned(const npk_listing *listing, npk_arena *arena, size_t *count)
{
    const char **names = npk_arena_alloc(arena, listing->count + 1, sizeof *names);
    if (!names)
        return NULL;
    for (size_t i = 0; i < listing->count; i++)
        if (!listing->items[i].role)
            names[(*count)++] = listing->items[i].stored.name;
    qsort(names, *count, sizeof *names, compare_names);
    return names;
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
    npk_json *summary = npk_json_object(), *names = npk_json_array();
    size_t spans = 0;
    for (size_t i = 0; i < all.groups.count; i++) {
        const stem_group *group = all.groups.items[i];
        if (group->shapes > 1 && spans++ < MAX_SPAN_NAMES)
            npk_json_push(
                names, npk_json_stringf("%s appears in %zu shapes", group->label, group->shapes));
    }
    npk_json_put_int(summary, "keys", all.groups.count - spans);
    npk_json_put_int(summary, "spans", spans);
    if (spans)
        npk_json_put(summary, "span_names", names);
    else
        npk_json_free(names);
    npk_json_put_int(summary, "out_of_range", all.out_of_range);
    npk_json_put(section, "role_layer_types", summary);
    return NPK_OK;
}

static npk_status take_census(const npk_listing *listing, scratch *s)
{
    counts c = {0};
    size_t count = 0;
    NPK_TRY(put_counts(listing, &c, s));
    const char **names = find_unassigned(listing, &s->arena, &count);
    if (!names)
        return npk_no_memory(s->err);
    npk_json *section = listing->section, *unassigned = npk_json_array();
    for (size_t i = 0; i < count; i++)
        npk_json_push(unassigned, npk_json_string(names[i]));
    npk_json_put(section, "unassigned", unassigned);

    const npk_json *types = npk_json_get(listing->config, "layer_types");
    if (!types)
        types = npk_json_get(npk_json_get(listing->config, "text_config"), "layer_types");
    if (listing->has_side_files && npk_json_type_of(types) == NPK_JSON_ARRAY)
        NPK_TRY(put_role_layer_types(section, listing, types, s));
    if (listing->geometry)
        npk_json_put(section, "note",
                     npk_json_stringf("%zu tensors in %" PRIu64
                                      " bytes; geometry from %s; %zu unassigned%s%s",
                                      listing->count, c.bytes, listing->geometry, count,
                                      count ? ", the first being " : "",
                                      count ? npk_quoted(names[0]).text : ""));
    return NPK_OK;
}

npk_status npk_put_census(const npk_listing *listing, npk_error *err)
{
    scratch s = {.err = err};
    npk_status status = take_census(listing, &s);
    npk_text_free(&s.text);
    npk_arena_free(&s.arena);
    return status;
}
