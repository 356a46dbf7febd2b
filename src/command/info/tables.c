/* The tables of `info`: tensors that are alike as one row, and on request each on its own. */
#include <inttypes.h>

#include "base/checked.h"
#include "source/listing.h"

/* A row costs over a kilobyte as a tree, so these bound the report's memory. */
enum { MAX_GROUPS = 2000, MAX_LISTED = 50000 };

typedef struct {
    npk_arena arena;
    npk_text key;
    npk_index by_key;
    npk_json *groups;
} grouper;

static void put_shapes(npk_json *row, const npk_listed *item)
{
    npk_safetensors_entry stored = item->stored;
    if (item->rows)
        npk_json_put(row, "shape", npk_json_counts((uint64_t[]){item->rows, item->cols}, 2));
    else if (item->is_chunked)
        npk_json_put_null(row, "shape");
    else
        npk_json_put(row, "shape", npk_json_counts(stored.shape, stored.rank));

    /* A GGUF's row is stored as so many blocks of so many bytes. */
    if (item->block_weights > 1 && stored.rank &&
        stored.shape[stored.rank - 1] % item->block_weights == 0) {
        stored.shape[stored.rank - 1] /= item->block_weights;
        stored.shape[stored.rank++] = item->block_bytes;
    }
    npk_json_put(row, "stored_shape", npk_json_counts(stored.shape, stored.rank));
}

static void put_bits(npk_json *object, double bytes, double weights)
{
    if (weights > 0)
        npk_json_put(object, "bits_per_weight", npk_json_real(8 * bytes / weights, 5));
    else
        npk_json_put_null(object, "bits_per_weight");
}

static npk_json *describe(const npk_listed *item)
{
    npk_json *row = npk_json_object();
    npk_json_put_string(row, "role", item->role ? item->role : "unassigned");
    npk_json_put_string(row, "kind", item->kind ? item->kind : "unknown");
    npk_json_put_bool(row, "assumed", item->is_assumed);
    put_shapes(row, item);
    put_bits(row, (double)item->stored.size, (double)item->weights);
    return row;
}

/* *group is NULL if there are too many to add one. */
static npk_status find_group(grouper *g, const npk_listed *item, npk_json **group, npk_error *err)
{
    g->key.length = 0;
    npk_text_printf(&g->key, "%s %s %d %" PRIu64 " %" PRIu64 " %" PRIu64,
                    item->role ? item->role : "", item->kind ? item->kind : "", item->is_assumed,
                    item->rows, item->cols, item->stored.size);
    npk_safetensors_shape_text(&g->key, &item->stored);
    NPK_TRY(npk_text_check(&g->key, err));
    *group = npk_index_get(&g->by_key, g->key.data);
    size_t count = npk_json_length(g->groups);
    if (*group || count == MAX_GROUPS)
        return NPK_OK;
    npk_json_push(g->groups, describe(item));
    *group = npk_json_at(g->groups, count);
    char *key = npk_arena_copy(&g->arena, g->key.data, g->key.length);
    return *group && key ? npk_index_put(&g->by_key, &g->arena, key, *group, err)
                         : npk_no_memory(err);
}

/* Shares what it has in common with its group. */
static npk_json *list_tensor(const npk_listed *item, const npk_json *group)
{
    npk_json *row = npk_json_object();
    npk_json_put_string(row, "name", item->stored.name);
    for (npk_json_member m = {0}; npk_json_next(group, &m) && !npk_equal(m.key, "tensors");)
        npk_json_put_shared(row, m.key, m.value);
    npk_json_put_int(row, "offset", item->stored.offset);
    npk_json_put_int(row, "bytes", item->stored.size);
    return row;
}

static npk_status put_rows(npk_json *report, npk_job *job, const npk_listing *listing, grouper *g,
                           npk_error *err)
{
    npk_json *tensors = npk_json_get(report, "tensors");
    size_t omitted = 0;
    for (size_t i = 0; i < listing->count; i++) {
        const npk_listed *item = &listing->items[i];
        npk_json *group;
        NPK_TRY(find_group(g, item, &group, err));
        omitted += !group || (tensors && i >= MAX_LISTED);
        if (!group)
            continue;
        npk_tally(group, "tensors", 1);
        npk_tally(group, "bytes", item->stored.size);
        if (tensors && i < MAX_LISTED)
            npk_json_push(tensors, list_tensor(item, group));
    }
    if (omitted)
        npk_notice(job, "the tables leave out %zu tensors; they hold at most %d, of %d shapes",
                   omitted, MAX_LISTED, MAX_GROUPS);
    return NPK_OK;
}

static void put_totals(npk_json *report, const npk_listing *listing)
{
    npk_json *by_role = npk_json_object();
    double bytes = 0;
    bool all_known = true;
    npk_json_put_int(report, "weights", 0);
    for (const npk_listed *item = listing->items; item < listing->items + listing->count; item++) {
        npk_tally(by_role, item->role ? item->role : "unassigned", item->stored.size);
        npk_tally(report, "weights", item->weights);
        bytes += (double)item->stored.size;
        all_known &= item->kind != NULL;
    }
    if (!all_known)
        npk_json_put_null(report, "weights");
    put_bits(report, bytes, npk_json_get_real(report, "weights", 0));
    npk_json_put(report, "bytes_by_role", by_role);
}

npk_status npk_put_tables(npk_json *report, npk_job *job, const npk_listing *listing,
                          npk_error *err)
{
    put_totals(report, listing);
    npk_json_put(report, "groups", npk_json_array());
    if (job->options.list_tensors)
        npk_json_put(report, "tensors", npk_json_array());
    grouper g = {.groups = npk_json_get(report, "groups")};
    npk_status status = put_rows(report, job, listing, &g, err);
    npk_text_free(&g.key);
    npk_arena_free(&g.arena);
    return status;
}
