#include "command/import/write.h"

#include <math.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/checksum.h"
#include "base/parallel.h"
#include "base/pieces.h"
#include "command/import/write_band.h"
#include "q4nx/container.h"

/* Kept per item and added up in order, so that no sum depends on the threads. */
typedef struct {
    npk_loss loss;
    uint64_t checksum, digest;
} outcome;

typedef struct {
    outcome total;
    bool *written;     /* for each band, if the step takes a guide */
    npk_choice choice; /* the plainest that any of its rows had */
} step_state;

struct npk_writer {
    npk_plan *plan;
    npk_job *job;
    npk_file *file;
    npk_arena *arena;
    npk_choice unguided;
    step_state *states; /* for each step */
    npk_index guided;   /* of npk_step, by the name of each part that takes a guide */

    npk_pieces items;
    outcome *outcomes;
    npk_band_writer *writers; /* one a thread */
    size_t scratch;           /* that each may need */
};

static npk_status do_item(void *context, size_t index, int worker, npk_error *err)
{
    const npk_writer *w = context;
    npk_piece item = w->items.pieces[index];
    const npk_slot *slot = w->plan->steps[item.owner].slot;
    npk_band_writer *writer = &w->writers[worker];
    uint8_t *out = npk_buffer_reserve(&writer->out, item.count * slot->band_bytes);
    if (!out)
        return npk_no_memory(err);

    outcome result = {0};
    writer->reader.digest = 0;
    size_t size = 0;
    for (uint32_t band = item.first; band < item.first + item.count; band++) {
        size_t band_size = npk_slot_band_size(slot, band);
        NPK_TRY(npk_write_band(writer, slot, band, out + size, &result.loss, err));
        result.checksum += npk_checksum(w->job->cpu, out + size, band_size, slot->band_bytes, band);
        size += band_size;
    }
    result.digest = writer->reader.digest;
    w->outcomes[index] = result;
    uint64_t offset = w->plan->header.length + slot->entry.offset + item.first * slot->band_bytes;
    NPK_TRY(npk_file_write(w->file, offset, out, size, err));
    return npk_job_advance(w->job, size, worker, err);
}

/* A runtime masks no row below vocab_size. The logit of the head's mean row is the mean of the
 * others, so it cannot be the largest, whereas that of a row of zeros often is. Calibration
 * rescales the head, so this waits until it is written. */
static npk_status find_mean_row(npk_writer *w, const npk_slot *head, npk_error *err)
{
    if (head->filled_rows <= head->rows || w->writers->mean_row)
        return NPK_OK;
    float *mean = npk_arena_alloc(w->arena, head->cols, sizeof *mean);
    double *sums = npk_arena_alloc(w->arena, head->cols, sizeof *sums);
    float *band = npk_arena_alloc(w->arena, head->cols, NPK_BAND_ROWS * sizeof *band);
    npk_reader reader = {.cpu = w->job->cpu, .clamp = w->job->options.clamp};
    npk_status status = mean && sums && band ? NPK_OK : npk_no_memory(err);
    for (uint32_t first = 0, count; status == NPK_OK && first < head->rows; first += count) {
        count = NPK_MIN(head->rows - first, NPK_BAND_ROWS);
        status = npk_tensor_floats(head->parts[0], &reader, first, count, band, err);
        for (size_t row = 0; row < count; row++)
            for (size_t k = 0; k < head->cols; k++)
                sums[k] += band[row * head->cols + k];
    }
    npk_reader_free(&reader);
    NPK_TRY(status);
    for (size_t k = 0; k < head->cols; k++)
        mean[k] = (float)(sums[k] / head->rows);
    for (int i = 0; i < w->job->options.threads; i++)
        w->writers[i].mean_row = mean;
    return NPK_OK;
}

static npk_status do_items(npk_writer *w, const npk_guide *guide, uint32_t guide_row,
                           npk_choice choice, npk_error *err)
{
    free(w->outcomes);
    if (!(w->outcomes = calloc(w->items.count + 1, sizeof *w->outcomes)))
        return npk_no_memory(err);
    /* Beside a guide there is a model running, which needs most of the memory. */
    int threads = npk_job_threads(w->job, w->scratch * (guide ? 4 : 1));
    for (int i = 0; i < threads; i++) {
        w->writers[i].guide = guide;
        w->writers[i].guide_row = guide_row;
    }
    NPK_TRY(npk_parallel_for(&w->job->pool, threads, w->items.count, do_item, w, err));
    for (size_t i = 0; i < w->items.count; i++) {
        npk_piece item = w->items.pieces[i];
        step_state *state = &w->states[item.owner];
        state->total.loss.error += w->outcomes[i].loss.error;
        state->total.loss.norm += w->outcomes[i].loss.norm;
        state->total.checksum += w->outcomes[i].checksum;
        state->total.digest += w->outcomes[i].digest;
        if (w->outcomes[i].loss.norm > 0 || state->choice > NPK_CHOSEN_BY_CALIBRATION)
            state->choice = NPK_MIN(state->choice, choice);
        for (uint32_t band = 0; state->written && band < item.count; band++)
            state->written[item.first + band] = true;
    }
    return NPK_OK;
}

static void release(void *writer)
{
    npk_writer *w = writer;
    for (int i = 0; i < w->job->options.threads; i++)
        npk_band_writer_free(&w->writers[i]);
    free(w->outcomes);
    free(w->items.pieces);
}

bool npk_slot_takes_guide(const npk_slot *slot, uint32_t part)
{
    const npk_tensor *tensor = slot->parts[part];
    return tensor && npk_kind_takes_guide(slot->kind) && npk_rule_is_matrix(tensor->rule) &&
           npk_chunk_fit(slot->kind, npk_tensor_codes(tensor)) == NPK_FIT_NONE;
}

static npk_status open_step(npk_writer *w, npk_step *step, step_state *state, npk_error *err)
{
    const npk_slot *slot = step->slot;
    state->choice = NPK_CHOSEN_BY_CALIBRATION + 1;
    w->scratch = NPK_MAX(w->scratch, npk_band_writer_bytes(slot));
    for (uint32_t part = 0; part < NPK_SLOT_PARTS; part++) {
        if (!npk_slot_takes_guide(slot, part))
            continue;
        if (!(state->written = npk_arena_alloc(w->arena, slot->band_count, sizeof(bool))))
            return npk_no_memory(err);
        NPK_TRY(npk_index_put(&w->guided, w->arena, slot->parts[part]->name, step, err));
    }
    return NPK_OK;
}

npk_status npk_writer_open(npk_plan *plan, npk_job *job, npk_requant method, npk_file *file,
                           npk_arena *arena, npk_writer **writer, npk_error *err)
{
    npk_writer *w = *writer = npk_arena_alloc(arena, 1, sizeof *w);
    if (!w)
        return npk_no_memory(err);
    *w = (npk_writer){
        plan,
        job,
        file,
        arena,
        .unguided = method == NPK_REQUANT_MINMAX ? NPK_CHOSEN_BY_MINMAX : NPK_CHOSEN_BY_SEARCH,
        .states = npk_arena_alloc(arena, plan->count + 1, sizeof *w->states),
        .writers = npk_arena_alloc(arena, (size_t)job->options.threads, sizeof *w->writers),
        .scratch = 1 << 20,
    };
    if (!w->states || !w->writers)
        return npk_no_memory(err);
    NPK_TRY(npk_arena_own(arena, release, w, err));
    for (int i = 0; i < job->options.threads; i++)
        w->writers[i] = (npk_band_writer){
            .reader = {.cpu = job->cpu, .clamp = job->options.clamp, .digests = true},
            .method = method};
    for (size_t i = 0; i < plan->count; i++)
        NPK_TRY(open_step(w, &plan->steps[i], &w->states[i], err));
    return npk_file_write(file, 0, plan->header.data, plan->header.length, err);
}

typedef struct {
    size_t step;
    const npk_slot *slot;
    uint32_t part, first_row, first_band, last_band;
} place;

/* Of a matrix that takes a guide. */
static place place_of(const npk_writer *w, npk_matrix matrix)
{
    const npk_step *step = npk_index_get(&w->guided, matrix.tensor->name);
    const npk_slot *slot = step->slot;
    uint32_t rows = matrix.tensor->rows;
    place at = {(size_t)(step - w->plan->steps), slot, .first_row = matrix.expert * rows};
    while (!npk_equal(slot->parts[at.part]->name, matrix.tensor->name))
        at.part++;
    at.first_band = npk_slot_stored_row(slot, at.part, at.first_row) / slot->band_rows;
    at.last_band = npk_slot_stored_row(slot, at.part, at.first_row + rows - 1) / slot->band_rows;
    return at;
}

bool npk_writer_wants(const npk_writer *w, npk_matrix matrix)
{
    if (!npk_index_get(&w->guided, matrix.tensor->name))
        return false;
    place at = place_of(w, matrix);
    return !w->states[at.step].written[at.first_band];
}

npk_status npk_write_guided(npk_writer *w, npk_matrix matrix, const npk_guide *guide,
                            npk_choice choice, npk_error *err)
{
    place at = place_of(w, matrix);
    NPK_TRY(find_mean_row(w, at.slot, err));
    w->items.count = 0;
    for (uint32_t band = at.first_band; band <= at.last_band; band++)
        if (npk_slot_span(at.slot, band * at.slot->band_rows, 1).part == at.part)
            NPK_TRY(npk_pieces_push(&w->items, (npk_piece){(uint32_t)at.step, band, 1}, err));
    return do_items(w, guide, at.first_row, choice, err);
}

npk_status npk_read_back(npk_writer *w, npk_matrix matrix, const npk_tensor **view, npk_error *err)
{
    place at = place_of(w, matrix);
    struct {
        npk_slot slot;
        npk_slot_store store;
        npk_tensor view;
    } *held = npk_arena_alloc(w->arena, 1, sizeof *held);
    if (!held)
        return npk_no_memory(err);
    held->slot = *at.slot;
    held->slot.entry.file = w->file;
    held->slot.entry.offset += w->plan->header.length;
    held->store = npk_slot_store_of(&held->slot, at.part);
    held->view = npk_slot_view(&held->store);
    held->view.first_row = at.first_row;
    held->view.rows = matrix.tensor->rows;
    *view = &held->view;
    return NPK_OK;
}

/* Appends items for the bands of a step that are still to be written, and counts their bytes. */
static npk_status add_rest(npk_writer *w, size_t step, uint64_t *bytes, npk_error *err)
{
    const npk_slot *slot = w->plan->steps[step].slot;
    const step_state *state = &w->states[step];
    NPK_TRY(find_mean_row(w, slot, err));
    if (state->choice > NPK_CHOSEN_BY_CALIBRATION) {
        *bytes += slot->entry.size;
        return npk_pieces_add(&w->items, step, slot->band_count, slot->band_bytes, err);
    }
    for (uint32_t band = 0; band < slot->band_count; band++) {
        if (!state->written[band]) {
            *bytes += slot->band_bytes;
            NPK_TRY(npk_pieces_push(&w->items, (npk_piece){(uint32_t)step, band, 1}, err));
        }
    }
    return NPK_OK;
}

npk_status npk_write_rest(npk_writer *w, uint64_t *clamped, npk_error *err)
{
    uint64_t bytes = w->items.count = 0;
    for (size_t i = 0; i < w->plan->count; i++)
        NPK_TRY(add_rest(w, i, &bytes, err));
    npk_job_begin(w->job, "import", bytes);
    NPK_TRY(do_items(w, NULL, 0, w->unguided, err));
    for (size_t i = 0; i < w->plan->count; i++) {
        npk_step *step = &w->plan->steps[i];
        const step_state *state = &w->states[i];
        step->record.checksum = state->total.checksum;
        step->record.source_digest = state->total.digest;
        step->record.choice = state->choice;
        step->record.balanced_by = step->slot->parts[0]->balanced_by;
        if (step->record.balanced_by && step->record.route == NPK_ROUTE_EXACT)
            step->record.route = NPK_ROUTE_REPACK;
        step->record.error =
            hypot(step->slot->parts[0]->read_error, npk_relative_error(&state->total.loss));
    }
    *clamped = 0;
    for (int i = 0; i < w->job->options.threads; i++)
        *clamped += w->writers[i].reader.clamped;
    return NPK_OK;
}
