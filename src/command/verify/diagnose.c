/* Why a tensor is wrong: tries the mistakes that converters make, and sees which one fits. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "command/verify/passes.h"

/* The right reading correlates at about 0.99, and a wrong one near 0. */
#define MATCH 0.9

enum { SEARCH_ROWS = 8192, FEWEST_COLS = 16 };

/* The line got = slope * want + offset, and how well it fits. */
typedef struct {
    double correlation, slope, offset;
} line_fit;

static line_fit fit_line(const float *got, const float *want, size_t count)
{
    double g = 0, w = 0, gg = 0, ww = 0, gw = 0, n = (double)count;
    for (size_t i = 0; i < count; i++) {
        g += got[i];
        w += want[i];
        gg += (double)got[i] * got[i];
        ww += (double)want[i] * want[i];
        gw += (double)got[i] * want[i];
    }
    double got_spread = gg - g * g / n, want_spread = ww - w * w / n, shared = gw - g * w / n;
    if (!(got_spread > 0 && want_spread > 0))
        return (line_fit){0, 0, 0};
    double slope = shared / want_spread;
    return (line_fit){shared / sqrt(got_spread * want_spread), slope, (g - slope * w) / n};
}

/* One band of a slot, and the same band of what it should hold. */
typedef struct {
    npk_reader *reader;
    const npk_slot *slot;
    const npk_tensor *want;
    uint32_t part, first, rows;
    float *got_values, *want_values;
} probe;

/* Bytes that are NaN under one reading simply do not match. */
static npk_status fit_as(const probe *p, const npk_chunk_kind *kind, line_fit *fit, npk_error *err)
{
    npk_slot trial = *p->slot;
    trial.kind = kind;
    npk_slot_store store = npk_slot_store_of(&trial, p->part);
    npk_tensor got = npk_slot_view(&store);
    npk_error reason;
    npk_status status =
        npk_tensor_floats(&got, p->reader, p->first, p->rows, p->got_values, &reason);
    *fit = status == NPK_OK ? fit_line(p->got_values, p->want_values, (size_t)p->rows * got.cols)
                            : (line_fit){0, 0, 0};
    return status == NPK_ERR_SYSTEM ? npk_fail(err, status, "%s", reason.message) : NPK_OK;
}

static const char *sign_name(const npk_chunk_kind *kind)
{
    return kind->codes == NPK_CODES_S4 ? "signed" : "unsigned";
}

/* Sets *found if another kind of the same width and tile fits. */
static npk_status try_other_kinds(const probe *p, npk_text *why, bool *found, npk_error *err)
{
    const npk_chunk_kind *ours = p->slot->kind;
    *found = false;
    for (size_t i = 0; ours && !*found && i < NPK_CHUNK_KINDS; i++) {
        const npk_chunk_kind *kind = &npk_chunk_kinds[i];
        line_fit fit;
        if (kind == ours || kind->width != ours->width || kind->cols != ours->cols)
            continue;
        NPK_TRY(fit_as(p, kind, &fit, err));
        *found = fit.correlation > MATCH;
        if (*found && kind->order != ours->order)
            npk_text_printf(why, "; its codes are in the other code order");
        if (*found && kind->codes != ours->codes)
            npk_text_printf(why, "; it holds %s codes", sign_name(kind));
        if (*found)
            npk_text_printf(why, ": it matches as %s, but the runtime reads %s", kind->name,
                            ours->name);
    }
    return NPK_OK;
}

/* Looks for one of the slot's rows among the source's rows around it. Overwrites want_values. */
static npk_status find_row(const probe *p, const float *got_row, uint32_t row, npk_text *why,
                           bool *found, npk_error *err)
{
    uint32_t cols = p->want->cols, start = row > SEARCH_ROWS ? row - SEARCH_ROWS : 0;
    uint32_t end = NPK_MIN(p->want->rows, row + SEARCH_ROWS);
    *found = false;
    for (uint32_t first = start; first < end && cols >= FEWEST_COLS; first += NPK_BAND_ROWS) {
        uint32_t count = NPK_MIN(end - first, NPK_BAND_ROWS);
        NPK_TRY(npk_tensor_floats(p->want, p->reader, first, count, p->want_values, err));
        for (uint32_t r = 0; r < count; r++) {
            *found = first + r != row &&
                     fit_line(got_row, p->want_values + (size_t)r * cols, cols).correlation > 0.98;
            if (*found) {
                npk_text_printf(why,
                                "; its rows are reordered: row %" PRIu32 " holds what belongs in "
                                "row %" PRIu32,
                                row, first + r);
                return NPK_OK;
            }
        }
    }
    return NPK_OK;
}

static npk_status diagnose(const probe *p, uint32_t row, npk_text *why, npk_error *err)
{
    uint32_t cols = p->want->cols;
    size_t at = (size_t)(row - p->first) * cols;
    line_fit band;
    bool found;
    NPK_TRY(try_other_kinds(p, why, &found, err));
    if (found)
        return NPK_OK;
    NPK_TRY(fit_as(p, p->slot->kind, &band, err));
    line_fit own = fit_line(p->got_values + at, p->want_values + at, cols);
    if (own.correlation > 0.98) {
        npk_text_printf(why, "; its values are the source's times %.3g, plus %.2f", own.slope,
                        own.offset);
        return NPK_OK;
    }
    NPK_TRY(find_row(p, p->got_values + at, p->slot->first_row + row, why, &found, err));
    if (!found && fabs(band.correlation) < 0.2)
        npk_text_printf(why, "; the two look unrelated, so this may not be its source");
    return NPK_OK;
}

/* Reads the band of `want` around `row`. The caller frees p->got_values. */
static npk_status start_probe(probe *p, uint32_t row, npk_error *err)
{
    uint32_t rows = p->part ? p->want->rows : NPK_MIN(p->slot->rows, p->want->rows);
    size_t count = (size_t)NPK_BAND_ROWS * p->want->cols;
    p->first = row / NPK_BAND_ROWS * NPK_BAND_ROWS;
    p->rows = NPK_MIN(rows - p->first, NPK_BAND_ROWS);
    p->got_values = calloc(2 * count, sizeof(float));
    if (!p->got_values)
        return npk_no_memory(err);
    p->want_values = p->got_values + count;
    return npk_tensor_floats(p->want, p->reader, p->slot->first_row + p->first, p->rows,
                             p->want_values, err);
}

npk_status npk_diagnose(npk_reader *reader, const npk_slot *slot, uint32_t part,
                        const npk_tensor *want, uint32_t row, npk_text *why, npk_error *err)
{
    probe p = {reader, slot, want, part, 0, 0, NULL, NULL};
    npk_status status = start_probe(&p, row, err);
    if (status == NPK_OK)
        status = diagnose(&p, row, why, err);
    free(p.got_values);
    return status;
}

/* If the head matches the embedding when read as another kind, that is proof enough, even where
 * nothing says that the head is tied. */
static npk_status check_head(npk_verifier *v, const npk_slot *head, const npk_tensor *embedding,
                             npk_error *err)
{
    npk_reader reader = {.cpu = v->job->cpu};
    probe p = {&reader, head, embedding, 0, 0, 0, NULL, NULL};
    npk_text why = {0};
    line_fit fit = {0, 0, 0};
    bool found = false;
    npk_status status = start_probe(&p, embedding->rows / 2, err);
    if (status == NPK_OK)
        status = fit_as(&p, head->kind, &fit, err);
    if (status == NPK_OK && fit.correlation <= MATCH)
        status = try_other_kinds(&p, &why, &found, err);
    if (found && v->model)
        npk_notes_add(&v->problems, NPK_HEAD, "does not match the tied embedding%s",
                      npk_text_get(&why));
    else if (found)
        npk_notice(v->job, NPK_HEAD " does not match the embedding as usually read%s",
                   npk_text_get(&why));
    npk_text_free(&why);
    free(p.got_values);
    npk_reader_free(&reader);
    return status;
}

npk_status npk_diagnose_head(npk_verifier *v, npk_error *err)
{
    const npk_safetensors_entry *table = npk_safetensors_find(v->header, NPK_EMBEDDING);
    const npk_safetensors_entry *chunks = npk_safetensors_find(v->header, NPK_HEAD);
    if (!table || !chunks || !npk_equal(table->dtype, "BF16") || table->rank != 2 || !table->size ||
        table->shape[0] > NPK_MAX_ROWS || table->shape[1] > NPK_MAX_WIDTH ||
        table->shape[1] % NPK_GROUP || npk_index_get(&v->explained, NPK_HEAD) ||
        npk_index_get(&v->explained, NPK_EMBEDDING))
        return NPK_OK;
    uint32_t rows = (uint32_t)table->shape[0], cols = (uint32_t)table->shape[1];
    npk_tensor name_only = {.name = NPK_HEAD};
    npk_slot plain = {*table,       NPK_FORM_ROWS,       .parts = {&name_only}, .rows = rows,
                      .cols = cols, .stored_cols = cols, .wanted_cols = cols,   .rank = 2,
                      .group = 1};
    npk_slot head = plain;

    const npk_tensor *known = v->model ? npk_model_find(v->model, NPK_HEAD) : NULL;
    const npk_chunk_kind *kind = known ? npk_container_slot(known)->kind : npk_usual_kind(chunks);
    if (!kind || chunks->rank > 3)
        return NPK_OK;
    npk_slot_retile(&head, kind, rows);
    if (head.entry.size != chunks->size)
        return NPK_OK;
    head.entry = *chunks;
    npk_slot_store store = npk_slot_store_of(&plain, 0);
    npk_tensor embedding = npk_slot_view(&store);
    return check_head(v, &head, &embedding, err);
}
