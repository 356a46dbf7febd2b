/* The tables of `info`: tensors that are alike as one row, and on request each on its own. */
#include <inttypes.h>

#include "base/checked.h"
#include "command/info/parts.h"

/* A row costs over a kilobyte as a tree, so these bound the report's memory. */
enum { MAX_GROUPS = 2000, MAX_LISTED = 50000 };

/* Tensors that are alike. */
typedef struct {
    npk_json *row; /* what they have in common; the report owns it */
    uint64_t tensors, bytes;
} group;

typedef struct {
    npk_arena arena;
    npk_text key;
    npk_index by_key;
    npk_list groups;
    npk_json *rows;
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

/* *found is NULL if there are too many to add one. */
static npk_status find_group(grouper *g, const npk_listed *item, group **found, npk_error *err)
{
    g->key.length = 0;
    npk_text_printf(&g->key, "%s %s %d %" PRIu64 " %" PRIu64 " %" PRIu64,
                    item->role ? item->role : "", item->kind ? item->kind : "", item->is_assumed,
                    item->rows, item->cols, item->stored.size);
    npk_safetensors_shape_text(&g->key, &item->stored);
    NPK_TRY(npk_text_check(&g->key, err));
    *found = npk_index_get(&g->by_key, g->key.data);
    if (*found || g->groups.count == MAX_GROUPS)
        return NPK_OK;
    npk_json_push(g->rows, describe(item));
    group *made = *found = npk_arena_alloc(&g->arena, 1, sizeof *made);
    char *key = npk_arena_copy(&g->arena, g->key.data, g->key.length);
    if (!made || !key || !(made->row = npk_json_at(g->rows, g->groups.count)))
        return npk_no_memory(err);
    NPK_TRY(npk_list_push(&g->groups, &g->arena, made, err));
    return npk_index_put(&g->by_key, &g->arena, key, made, err);
}

/* Shares what it has in common with its group. */
static npk_json *list_tensor(const npk_listed *item, const npk_json *common)
{
    npk_json *row = npk_json_object();
    npk_json_put_string(row, "name", item->stored.name);
    for (npk_json_member m = {0}; npk_json_next(common, &m);)
        npk_json_put_shared(row, m.key, m.value);
    npk_json_put_int(row, "offset", item->stored.offset);
    npk_json_put_int(row, "bytes", item->stored.size);
    return row;
}

static npk_status put_rows(npk_json *report, const npk_listing *listing, grouper *g, npk_error *err)
{
    npk_json *tensors = npk_json_get(report, "tensors");
    size_t omitted = 0;
    for (size_t i = 0; i < listing->count; i++) {
        const npk_listed *item = &listing->items[i];
        group *alike;
        NPK_TRY(find_group(g, item, &alike, err));
        omitted += !alike || (tensors && i >= MAX_LISTED);
        if (!alike)
            continue;
        alike->tensors++;
        alike->bytes = npk_saturated_sum(alike->bytes, item->stored.size);
        if (tensors && i < MAX_LISTED)
            npk_json_push(tensors, list_tensor(item, alike->row));
    }
    for (size_t i = 0; i < g->groups.count; i++) {
        const group *alike = g->groups.items[i];
        npk_json_put_int(alike->row, "tensors", alike->tensors);
        npk_json_put_int(alike->row, "bytes", alike->bytes);
    }
    if (omitted)
        npk_notice(listing->job,
                   "the tables leave out %zu tensors; they hold at most %d, of %d shapes", omitted,
                   MAX_LISTED, MAX_GROUPS);
    return NPK_OK;
}

static npk_status put_totals(npk_json *report, const npk_listing *listing, npk_arena *arena,
                             npk_error *err)
{
    npk_tally by_role = {0};
    uint64_t weights = 0;
    double bytes = 0;
    bool all_known = true;
    for (const npk_listed *item = listing->items; item < listing->items + listing->count; item++) {
        NPK_TRY(npk_tally_add(&by_role, arena, item->role ? item->role : "unassigned",
                              item->stored.size, err));
        weights = npk_saturated_sum(weights, item->weights);
        bytes += (double)item->stored.size;
        all_known &= item->kind != NULL;
    }
    if (all_known)
        npk_json_put_int(report, "weights", weights);
    else
        npk_json_put_null(report, "weights");
    put_bits(report, bytes, all_known ? (double)weights : 0);
    npk_json_put(report, "bytes_by_role", npk_tally_json(&by_role));
    return NPK_OK;
}

npk_status npk_put_tables(npk_json *report, const npk_listing *listing, npk_error *err)
{
    grouper g = {0};
    npk_status status = put_totals(report, listing, &g.arena, err);
    npk_json_put(report, "groups", npk_json_array());
    if (listing->job->options.list_tensors)
        npk_json_put(report, "tensors", npk_json_array());
    g.rows = npk_json_get(report, "groups");
    if (status == NPK_OK)
        status = put_rows(report, listing, &g, err);
    npk_text_free(&g.key);
    npk_arena_free(&g.arena);
    return status;
}
