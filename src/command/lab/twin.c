/* The measurement uses the markers and the two files' bytes alone. It knows nothing of units or
 * envelopes, so that it is evidence for the layout and not a consequence of it. */
#include "command/lab/twin.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/parallel.h"
#include "format/fconst.h"
#include "source/ryzen/source.h"

enum {
    PIECE = 128 << 10, /* two of them stay in a core's cache */
    PROBE = 4096,      /* bytes that identify a place; also the smallest shift and tile */
    MAX_ROT = 8,
    MAX_BACK = 4,
    TOLERANCE = 100000 /* two builds of one model may differ in one byte of so many */
};

typedef struct {
    npk_job *job;
    npk_arena arena;
    npk_error *err;
    npk_file *plain, *marked;
    npk_fconst_map unordered; /* the marked file without its markers */
    uint8_t *scratch;         /* two pieces for each thread */
    int threads;

    npk_fconst_order order; /* the best so far, if it has tiles */
    uint64_t layer_residual, tail_residual, surplus;
} pair;

/* Comparing */

typedef struct {
    const pair *pair;
    npk_fconst_map map;
    uint64_t start, end;
    _Atomic uint64_t differing;
} tally;

static npk_status count_piece(void *context, size_t item, int worker, npk_error *err)
{
    tally *t = context;
    uint8_t *a = t->pair->scratch + (size_t)worker * 2 * PIECE, *b = a + PIECE;
    uint64_t at = t->start + (uint64_t)item * PIECE;
    size_t size = (size_t)NPK_MIN(PIECE, t->end - at);
    NPK_TRY(npk_file_read(t->pair->plain, at, a, size, err));
    NPK_TRY(npk_fconst_read(&t->map, at, b, size, err));
    if (memcmp(a, b, size) != 0) {
        uint32_t differing = 0;
        for (size_t i = 0; i < size; i++)
            differing += a[i] != b[i];
        atomic_fetch_add(&t->differing, differing);
    }
    return npk_job_advance(t->pair->job, size, worker, err);
}

/* The bytes from `start` to `end` of the plain file that the marked one, read by `order`, lacks. */
static npk_status count_residual(pair *p, const npk_fconst_order *order, uint64_t start,
                                 uint64_t end, uint64_t *residual)
{
    tally t = {p, p->unordered, start, end, 0};
    t.map.prefix = order->prefix;
    t.map.shift = npk_fconst_shift(order);
    t.map.span = npk_fconst_span(order);
    npk_job_begin(p->job, "comparing", end - start);
    NPK_TRY(npk_parallel_for(&p->job->pool, p->threads, NPK_DIV_UP(end - start, PIECE), count_piece,
                             &t, p->err));
    *residual = t.differing;
    return NPK_OK;
}

/* *length gets how many of `size` bytes agree before the first that does not. */
static npk_status match(pair *p, uint64_t in_plain, uint64_t in_marked, uint64_t size,
                        uint64_t *length)
{
    uint8_t *a = p->scratch, *b = a + PIECE;
    for (*length = 0; *length < size;) {
        size_t piece = (size_t)NPK_MIN(*length ? PIECE : PROBE, size - *length), same = 0;
        NPK_TRY(npk_file_read(p->plain, in_plain + *length, a, piece, p->err));
        NPK_TRY(npk_file_read(p->marked, in_marked + *length, b, piece, p->err));
        if (memcmp(a, b, piece) == 0)
            same = piece;
        while (same < piece && a[same] == b[same])
            same++;
        *length += same;
        NPK_TRY(npk_job_advance(p->job, 0, 0, p->err));
        if (same < piece)
            break;
    }
    return NPK_OK;
}

/* The steps */

static npk_status refuse_unmarked(pair *p, uint64_t found)
{
    npk_fconst_markers markers;
    NPK_TRY(npk_fconst_find_markers(p->job, p->plain, (uint32_t)p->order.heads, &markers, p->err));
    return npk_refuse(
        p->err,
        "%s has %" PRIu64 " markers; a marked pack has one in each of its %" PRIu64 " layers%s",
        npk_file_path(p->marked), found, p->order.layers,
        markers.count == p->order.layers ? ". The other pack has them: exchange the two"
        : found                          ? ", and at least two. The file may be cut short"
                                         : ". An unmarked pack needs no twin");
}

static npk_status find_blocks(pair *p)
{
    npk_fconst_markers markers;
    uint64_t layers = p->order.layers, marker_bytes = NPK_FCONST_MARK * p->order.heads;
    NPK_TRY(npk_fconst_find_markers(p->job, p->marked, (uint32_t)p->order.heads, &markers, p->err));
    if (markers.count != layers || layers < 2)
        return refuse_unmarked(p, markers.count);
    if (markers.min_gap != markers.max_gap)
        return npk_refuse(p->err,
                          "%s has a variable stride: its markers are from %" PRIu64 " to %" PRIu64
                          " bytes apart, and no row can describe that",
                          npk_file_path(p->marked), markers.min_gap, markers.max_gap);
    uint64_t stride = markers.min_gap - marker_bytes;
    if (!stride || markers.first > stride)
        return npk_refuse(p->err,
                          "%s: the first marker, at %" PRIu64
                          ", is not inside a first block of %" PRIu64 " bytes",
                          npk_file_path(p->marked), markers.first, markers.min_gap);
    p->unordered = (npk_fconst_map){.file = p->marked,
                                    .layers = layers,
                                    .stride = stride,
                                    .marker_at = markers.first,
                                    .marker_bytes = marker_bytes};

    uint64_t plain_size = npk_file_size(p->plain), marked_size = npk_file_size(p->marked);
    uint64_t needed = plain_size + layers * marker_bytes;
    bool plain_is_short = plain_size < layers * stride;
    if (plain_is_short || marked_size < needed)
        return npk_refuse(p->err,
                          "%s has %" PRIu64 " bytes, and needs at least %" PRIu64
                          " to be the other's twin; it is cut short, or of another model",
                          npk_file_path(plain_is_short ? p->plain : p->marked),
                          plain_is_short ? plain_size : marked_size,
                          plain_is_short ? layers * stride : needed);
    p->surplus = marked_size - needed;
    return NPK_OK;
}

static npk_status find_prefix(pair *p)
{
    const npk_fconst_map *map = &p->unordered;
    uint64_t rest = map->stride - map->marker_at, same;
    NPK_TRY(match(p, map->marker_at, map->marker_at + map->marker_bytes, rest, &same));
    if (same < rest)
        return npk_refuse(p->err,
                          "the packs are not twins: after the marker their first blocks must be "
                          "equal, and they differ at offset %" PRIu64 " of %s",
                          map->marker_at + same, npk_file_path(p->plain));
    NPK_TRY(match(p, 0, 0, map->marker_at, &p->order.prefix));
    if (p->order.prefix == map->marker_at)
        return npk_refuse(p->err,
                          "the packs' first blocks are equal up to the marker, at offset %" PRIu64
                          ", so there is no reordering to measure",
                          map->marker_at);
    return NPK_OK;
}

/* Takes the first bytes at which the marked file differs, and finds how much later the plain file
 * has them; 0 if it never does. */
static npk_status find_shift(pair *p, uint64_t *shift)
{
    uint64_t prefix = p->order.prefix, limit = (p->unordered.marker_at - prefix) / 2;
    uint8_t *haystack = p->scratch, needle[PROBE];
    *shift = 0;
    if (limit > PROBE)
        NPK_TRY(npk_file_read(p->marked, prefix, needle, PROBE, p->err));
    for (uint64_t from = PROBE; from < limit; from += PIECE) {
        size_t starts = (size_t)NPK_MIN(PIECE, limit - from);
        NPK_TRY(npk_file_read(p->plain, prefix + from, haystack, starts + PROBE - 1, p->err));
        NPK_TRY(npk_job_advance(p->job, 0, 0, p->err));
        for (size_t i = 0; i < starts; i++) {
            if (haystack[i] == needle[0] && memcmp(haystack + i, needle, PROBE) == 0) {
                *shift = from + i;
                return NPK_OK;
            }
        }
    }
    return NPK_OK;
}

/* Whether `order` makes the first blocks equal up to the marker. */
static npk_status fits_first_block(pair *p, const npk_fconst_order *order, bool *fits)
{
    uint64_t start = order->prefix, shift = npk_fconst_shift(order), span = npk_fconst_span(order);
    const struct {
        uint64_t in_plain, in_marked, size;
    } runs[] = {{start, start + span - shift, shift},
                {start + shift, start, span - shift},
                {start + span, start + span, p->unordered.marker_at - start - span}};
    *fits = true;
    for (size_t i = 0; i < NPK_COUNT(runs) && *fits; i++) {
        uint64_t same;
        NPK_TRY(match(p, runs[i].in_plain, runs[i].in_marked, runs[i].size, &same));
        *fits = same == runs[i].size;
    }
    return NPK_OK;
}

static uint64_t layer_bytes(const pair *p)
{
    return p->unordered.layers * p->unordered.stride;
}

static uint64_t residual_limit(const pair *p)
{
    return npk_file_size(p->plain) / TOLERANCE;
}

/* A longer tail stores the head in another way, and says nothing about the order. */
static bool is_within_limit(const pair *p)
{
    return p->layer_residual + (p->surplus ? 0 : p->tail_residual) <= residual_limit(p);
}

/* Keeps the order with the most tiles that fits the first block, if it beats the best so far. */
static npk_status try_rotation(pair *p, uint64_t shift, uint64_t rot)
{
    npk_fconst_order order = p->order;
    order.rot = rot;
    order.tile = shift / rot;
    bool fits = false;
    for (uint64_t n = (p->unordered.marker_at - order.prefix) / order.tile; n > rot && !fits; n--) {
        order.n_tiles = n;
        NPK_TRY(fits_first_block(p, &order, &fits));
    }
    if (!fits || npk_fconst_span(&order) == npk_fconst_span(&p->order))
        return NPK_OK;
    uint64_t residual;
    NPK_TRY(count_residual(p, &order, 0, layer_bytes(p), &residual));
    if (!p->order.n_tiles || residual < p->layer_residual) {
        p->order = order;
        p->layer_residual = residual;
    }
    return NPK_OK;
}

static npk_status try_rotations(pair *p, uint64_t shift)
{
    for (uint64_t rot = 1; rot <= MAX_ROT && shift / rot >= PROBE; rot++) {
        if (shift % rot == 0)
            NPK_TRY(try_rotation(p, shift, rot));
        if (p->order.n_tiles && is_within_limit(p))
            break;
    }
    return NPK_OK;
}

static npk_status measure(pair *p)
{
    uint64_t shift, plain_size = npk_file_size(p->plain);
    NPK_TRY(find_blocks(p));
    NPK_TRY(find_prefix(p));
    NPK_TRY(find_shift(p, &shift));
    if (shift)
        NPK_TRY(count_residual(p, &p->order, layer_bytes(p), plain_size, &p->tail_residual));

    /* In about one pair of 256, the first moved byte happens to equal the byte that it replaced, so
     * the move starts before the first difference. Starts a byte or two earlier are therefore tried
     * too. */
    uint64_t differs_at = p->order.prefix;
    for (uint64_t back = 0; back <= NPK_MIN(MAX_BACK, differs_at) && !p->order.n_tiles; back++) {
        p->order.prefix = differs_at - back;
        NPK_TRY(try_rotations(p, shift));
    }
    if (p->order.n_tiles && p->order.prefix < differs_at)
        npk_notice(p->job,
                   "the files first differ at offset %" PRIu64 ", but the moved bytes start alike: "
                   "the rotation fits only from %" PRIu64,
                   differs_at, p->order.prefix);
    if (p->order.n_tiles && is_within_limit(p))
        return NPK_OK;
    if (!p->order.n_tiles)
        return npk_refuse(p->err,
                          "the packs are not twins: they first differ at offset %" PRIu64
                          ", and no rotation from there makes their first blocks equal",
                          differs_at);
    return npk_refuse(p->err,
                      "the packs are not twins: the row '%s' fits their first blocks, but leaves a "
                      "residual of %" PRIu64 " bytes in the layers and %" PRIu64
                      " in the tail; the limit is %" PRIu64 ", one byte in %d",
                      npk_fconst_order_line(&p->order).text, p->layer_residual, p->tail_residual,
                      residual_limit(p), TOLERANCE);
}

/* Reporting */

static npk_json *describe(const pair *p)
{
    const npk_fconst_order *order = &p->order;
    npk_json *report = npk_json_object();
    npk_json_put_int(report, "hidden", order->hidden);
    npk_json_put_int(report, "heads", order->heads);
    npk_json_put_int(report, "layers", order->layers);
    npk_json_put_int(report, "prefix", order->prefix);
    npk_json_put_int(report, "n_tiles", order->n_tiles);
    npk_json_put_int(report, "rot", order->rot);
    npk_json_put_int(report, "tile", order->tile);
    npk_json_put_int(report, "header_off", p->unordered.marker_at);
    npk_json_put_int(report, "stride_1_9", p->unordered.stride + p->unordered.marker_bytes);
    npk_json_put_int(report, "residual_bytes", p->layer_residual + p->tail_residual);
    npk_json_put_int(report, "layer_residual_bytes", p->layer_residual);
    npk_json_put_int(report, "tail_residual_bytes", p->tail_residual);
    npk_json_put_int(report, "residual_limit", residual_limit(p));
    npk_json_put_int(report, "layer_bytes", layer_bytes(p));
    npk_json_put_int(report, "tail_bytes", npk_file_size(p->plain) - layer_bytes(p));
    npk_json_put_int(report, "surplus_bytes", p->surplus);
    npk_json_put_string(report, "row", npk_fconst_order_line(order).text);
    return report;
}

/* What near misses leave, to show how sharply the bytes single out the row. */
static npk_status add_controls(pair *p, npk_json *report)
{
    static const char *const names[] = {"rot + 1", "tile / 2", "prefix + 64", "n_tiles + 1"};
    npk_fconst_order wrong[] = {p->order, p->order, p->order, p->order};
    wrong[0].rot++;
    wrong[1].tile /= 2;
    wrong[2].prefix += 64;
    wrong[3].n_tiles++;
    npk_json_put(report, "controls", npk_json_array());
    for (size_t i = 0; i < NPK_COUNT(wrong); i++) {
        uint64_t residual;
        if (wrong[i].rot == wrong[i].n_tiles ||
            wrong[i].prefix + npk_fconst_span(&wrong[i]) > p->unordered.marker_at)
            continue; /* not an order */
        NPK_TRY(count_residual(p, &wrong[i], 0, layer_bytes(p), &residual));
        npk_json *control = npk_json_object();
        npk_json_put_string(control, "change", names[i]);
        npk_json_put_int(control, "layer_residual_bytes", residual);
        npk_json_push(npk_json_get(report, "controls"), control);
    }
    return NPK_OK;
}

/* Rows are compared as permutations, since one can be spelt with several sizes of tile. */
static void compare_row(const npk_fconst_order *row, const npk_fconst_order *measured,
                        npk_json *list, npk_text *message)
{
    const struct {
        const char *name, *meaning;
        uint64_t in_row, measured;
    } fields[] = {
        {"prefix", "", row->prefix, measured->prefix},
        {"shift", " (rot * tile)", npk_fconst_shift(row), npk_fconst_shift(measured)},
        {"span", " (n_tiles * tile)", npk_fconst_span(row), npk_fconst_span(measured)},
    };
    size_t before = npk_json_length(list);
    for (size_t i = 0; i < NPK_COUNT(fields); i++) {
        if (fields[i].in_row == fields[i].measured)
            continue;
        if (npk_json_length(list) == before)
            npk_text_printf(message, "%sthe row '%s' (%s) is not what the pair measures:",
                            before ? "\n" : "", npk_fconst_order_line(row).text, row->origin);
        npk_text_printf(message, "\n  %s%s is %" PRIu64 " in the row, and measures %" PRIu64,
                        fields[i].name, fields[i].meaning, fields[i].in_row, fields[i].measured);
        npk_json *entry = npk_json_object();
        npk_json_put_string(entry, "field", fields[i].name);
        npk_json_put_int(entry, "row", fields[i].in_row);
        npk_json_put_int(entry, "measured", fields[i].measured);
        npk_json_put_string(entry, "origin", row->origin);
        npk_json_push(list, entry);
    }
}

static npk_status check_rows(pair *p, const npk_list *rows, npk_json *report)
{
    npk_json *check = npk_json_object(), *mismatches = npk_json_array();
    npk_text message = {0};
    size_t found = 0;
    for (size_t i = 0; i < rows->count; i++) {
        if (npk_fconst_same_key(rows->items[i], &p->order)) {
            compare_row(rows->items[i], &p->order, mismatches, &message);
            found++;
        }
    }
    if (!found)
        npk_text_printf(&message,
                        "the table has no row for %" PRIu64 "/%" PRIu64 "/%" PRIu64
                        " (hidden/heads/layers); put the measured one in a file for --rules",
                        p->order.hidden, p->order.heads, p->order.layers);
    npk_json_put_bool(check, "ok", !message.length);
    npk_json_put_int(check, "rows", found);
    npk_json_put(check, "mismatches", mismatches);
    if (message.length)
        npk_json_put_string(check, "message", npk_text_get(&message));
    npk_json_put(report, "check_row", check);

    npk_status status = npk_text_check(&message, p->err);
    if (status == NPK_OK && message.length)
        status = npk_fail(p->err, NPK_ERR_CHECK, "%s", message.data);
    npk_text_free(&message);
    return status;
}

static npk_status run(pair *p, const npk_twin_request *request, npk_json **report)
{
    npk_list rows = {0};
    NPK_TRY(npk_fconst_orders_load(p->job->options.rules, &p->arena, &rows, p->err));
    NPK_TRY(npk_ryzen_open_token(request->plain_dir, &p->arena, &p->plain, NULL, p->err));
    NPK_TRY(npk_ryzen_open_token(request->marked_dir, &p->arena, &p->marked, &p->order, p->err));
    NPK_TRY(measure(p));
    if (p->layer_residual + p->tail_residual > residual_limit(p))
        npk_notice(p->job, "the tails differ in length and content, as when the heads have "
                           "different block sizes; the row rests on the layers alone");
    *report = describe(p);
    if (!*report)
        return npk_no_memory(p->err);
    if (request->controls)
        NPK_TRY(add_controls(p, *report));
    return request->check_row ? check_rows(p, &rows, *report) : NPK_OK;
}

npk_status npk_twin(npk_job *job, const npk_twin_request *request, npk_json **report,
                    npk_error *err)
{
    pair p = {.job = job, .err = err, .threads = npk_job_threads(job, 2 * PIECE)};
    *report = NULL;
    p.scratch = malloc((size_t)p.threads * 2 * PIECE);
    npk_status status = p.scratch ? run(&p, request, report) : npk_no_memory(err);
    if (status != NPK_OK && status != NPK_ERR_CHECK) {
        npk_json_free(*report);
        *report = NULL;
    }
    free(p.scratch);
    npk_arena_free(&p.arena);
    return status;
}
