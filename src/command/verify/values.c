/* The pass that holds every weight against the source, and judges each tensor. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/parallel.h"
#include "base/pieces.h"
#include "command/verify/band.h"
#include "command/verify/passes.h"

/* Relative RMS errors. Plain min-max costs about 0.08 at 4 bits and 0.006 at 8, and up to twice
 * that on weights with outliers; any misreading of the codes costs 1 or more. */
#define LIMIT_4_BITS 0.2
#define LIMIT_8_BITS 0.03

/* A row's squared error that no answer can show; a scale this small is lost in bf16 arithmetic. */
#define NEGLIGIBLE 1e-30

enum { MAX_DIAGNOSES = 64, MAX_LISTED = 4096, ERROR_DIGITS = 4 };

typedef struct {
    npk_pairing pairing;
    npk_difference found;
    double error;
} comparison;

typedef struct {
    npk_verifier *v;
    comparison *all;
    size_t count;
    npk_pieces items;
    npk_difference *results;
    npk_comparer *comparers;
    npk_tensor plain_head; /* the source's, unfolded */
} value_pass;

static npk_status compare_item(void *context, size_t index, int worker, npk_error *err)
{
    const value_pass *pass = context;
    npk_piece item = pass->items.pieces[index];
    const npk_pairing *pairing = &pass->all[item.owner].pairing;
    for (uint32_t band = item.first; band < item.first + item.count; band++)
        NPK_TRY(
            npk_compare_band(&pass->comparers[worker], pairing, band, &pass->results[index], err));
    uint64_t bands = NPK_DIV_UP(pairing->rows, NPK_BAND_ROWS);
    uint64_t bytes = pairing->slot->entry.size / (pairing->slot->experts ? NPK_SLOT_PARTS : 1);
    return npk_job_advance(pass->v->job, bytes / bands * item.count, worker, err);
}

/* A bias that is missing or of another shape is reported for its own entry. */
static const npk_tensor *source_bias(const npk_verifier *v, const npk_slot *slot, uint32_t part)
{
    const npk_tensor *held = slot->biases[part],
                     *want = held ? npk_model_find(v->source, held->name) : NULL;
    bool alike = want && want->rows == held->rows && want->cols == held->cols;
    return alike && slot->kind->id == NPK_CHUNK_MXFP4 ? want : NULL;
}

static void pair_up(value_pass *pass, const npk_slot *slot, uint32_t part)
{
    npk_verifier *v = pass->v;
    const npk_tensor *held = slot->parts[part], *want = npk_model_find(v->source, held->name);
    if (want && slot->is_unfolded) {
        pass->plain_head = npk_model_unfolded(v->source, want);
        want = &pass->plain_head;
    }
    bool padded_vocab = want && held->rule->rows == NPK_VOCAB &&
                        held->rows == NPK_ROUND_UP(want->rows, NPK_BAND_ROWS);
    if (!want)
        npk_notes_add(&v->problems, slot->entry.name, "has no counterpart in the source");
    else if (want->cols != held->cols || (want->rows != held->rows && !padded_vocab))
        npk_notes_add(&v->problems, slot->entry.name,
                      "is [%" PRIu32 ", %" PRIu32 "], but [%" PRIu32 ", %" PRIu32 "] in the source",
                      held->rows, held->cols, want->rows, want->cols);
    else if (!npk_index_get(&v->explained, slot->entry.name))
        pass->all[pass->count++].pairing =
            (npk_pairing){slot, part, part ? want->rows : NPK_MIN(slot->rows, want->rows), want,
                          source_bias(v, slot, part)};
}

/* Our record of the tensor, if it was made from what this source holds. */
static const npk_manifest_tensor *own_record(const npk_verifier *v, const npk_pairing *pairing)
{
    const npk_manifest_tensor *record =
        v->manifest ? npk_index_get(&v->manifest->by_name, pairing->slot->entry.name) : NULL;
    bool same = record && npk_equal(v->manifest->source_format, v->source->format) &&
                npk_equal(record->source_type, pairing->want->store->type);
    return same ? record : NULL;
}

/* The import's digest of the source's tensor, or 0 if this source cannot be held against it. Kinds
 * of file differ in how they offset norms, and in the order of a delta net's columns. */
static uint64_t recorded_digest(const npk_verifier *v, const npk_pairing *pairing)
{
    const npk_manifest_tensor *record =
        v->manifest ? npk_index_get(&v->manifest->by_name, pairing->slot->entry.name) : NULL;
    if (!record || !npk_equal(record->source_type, pairing->want->store->type))
        return 0;
    const npk_rule *rule = pairing->want->rule;
    bool same_bytes = npk_equal(v->manifest->source_format, v->source->format) ||
                      (rule->rows != NPK_ONE && rule->storage != NPK_AS_DELTA_OUT);
    return same_bytes ? record->source_digest : 0;
}

static bool is_another_tensor(const npk_verifier *v, const comparison *c)
{
    uint64_t recorded = recorded_digest(v, &c->pairing);
    return recorded && c->found.digest && !c->pairing.part && recorded != c->found.digest;
}

/* Appends what is wrong with a tensor, if anything is, and gives the row to look at. */
static void judge(const npk_verifier *v, const comparison *c, npk_text *wrong, uint32_t *row)
{
    const npk_slot *slot = c->pairing.slot;
    const npk_difference *found = &c->found;
    const npk_manifest_tensor *record = own_record(v, &c->pairing);
    npk_storage storage = slot->parts[0]->rule->storage;
    bool eight_bits =
        slot->form == NPK_FORM_INT8 || (slot->kind && slot->kind->codes == NPK_CODES_S8);
    double limit = eight_bits && !v->manifest ? LIMIT_8_BITS : LIMIT_4_BITS;
    /* Calibration moves weights on purpose, to where the import measured them. */
    const npk_manifest_tensor *any =
        v->manifest ? npk_index_get(&v->manifest->by_name, slot->entry.name) : NULL;
    bool moved = any && any->choice == NPK_CHOSEN_BY_CALIBRATION;
    limit += moved ? any->error : 0;
    /* A guide gives up quiet columns for loud ones, which costs some rows more than others. */
    bool guided = any && any->choice > NPK_CHOSEN_BY_SEARCH;
    double row_slack = 0.05 + (guided ? 4 * any->error * any->error : 0);
    if (record && !slot->experts)
        limit = record->error * 1.02 + 1e-6;

    /* Another converter may have requantised a matrix, or started from a quantised copy. That
     * leaves many weights slightly off, whereas damage leaves a few far off. With a manifest, the
     * checksums catch damage anyway. */
    bool is_vector = storage == NPK_AS_VECTOR || storage == NPK_AS_F32_VECTOR;
    bool may_differ = !record && slot->form != NPK_FORM_T2 && !is_vector &&
                      (v->manifest || found->off > found->determined / 16);
    *row = found->excess > 0 ? found->worst_row : found->off_row;

    if (c->error > limit && record)
        npk_text_printf(wrong,
                        "is off from the source by %.3g relative RMS, where the import "
                        "measured %.3g",
                        c->error, record->error);
    else if (c->error > limit)
        npk_text_printf(wrong, "is off from the source by %.3g relative RMS; the limit is %g",
                        c->error, limit);
    else if (found->off && !may_differ)
        npk_text_printf(wrong,
                        "differs from the source in %" PRIu64 " of %" PRIu64 " %s, first at "
                        "row %" PRIu32 ", column %" PRIu32,
                        found->off, found->determined, slot->kind ? "groups" : "weights",
                        found->off_row, found->off_col);
    else if (found->biases_off)
        npk_text_printf(wrong, "its chunks hold %" PRIu64 " biases that are not the source's",
                        found->biases_off);
    else if (!moved && found->excess > row_slack * found->loss.norm / c->pairing.rows + NEGLIGIBLE)
        npk_text_printf(wrong, "has a row, %" PRIu32 ", that is far from the source's", *row);
    if (is_another_tensor(v, c))
        npk_text_printf(wrong,
                        "%swas not made from this source: the import read other %s values for it",
                        wrong->length ? ", and " : "", c->pairing.want->store->type);
}

static npk_status report_wrong(value_pass *pass, npk_error *err)
{
    npk_verifier *v = pass->v;
    npk_status status = NPK_OK;
    for (size_t i = 0, diagnosed = 0; status == NPK_OK && i < pass->count; i++) {
        const comparison *c = &pass->all[i];
        npk_text wrong = {0};
        uint32_t row;
        judge(v, c, &wrong, &row);
        if (wrong.length && c->found.excess > 0 && diagnosed++ < MAX_DIAGNOSES)
            status = npk_diagnose(&pass->comparers[0].reader, c->pairing.slot, c->pairing.part,
                                  c->pairing.want, row, &wrong, err);
        if (wrong.length)
            npk_notes_add(&v->problems, c->pairing.slot->entry.name, "%s", wrong.data);
        v->problems.failed |= wrong.failed;
        npk_text_free(&wrong);
    }
    return status;
}

static int worst_first(const void *left, const void *right)
{
    const comparison *a = left, *b = right;
    uint64_t a_at = a->pairing.slot->entry.offset + a->pairing.part;
    uint64_t b_at = b->pairing.slot->entry.offset + b->pairing.part;
    if (a->error != b->error)
        return a->error > b->error ? -1 : 1;
    return (a_at > b_at) - (a_at < b_at);
}

static npk_json *errors_json(const value_pass *pass)
{
    npk_json *errors = npk_json_array();
    if (pass->count > MAX_LISTED)
        npk_notice(pass->v->job, "only the %d worst of %zu tensors are listed", MAX_LISTED,
                   pass->count);
    for (size_t i = 0; i < NPK_MIN(pass->count, MAX_LISTED); i++) {
        const comparison *c = &pass->all[i];
        npk_json *row = npk_json_object();
        npk_json_put_string(row, "tensor", c->pairing.slot->entry.name);
        npk_json_put_string(row, "kind", npk_slot_kind_name(c->pairing.slot));
        npk_json_put_string(row, "source", c->pairing.want->store->name);
        npk_json_put_string(row, "source_type", c->pairing.want->store->type);
        npk_json_put(row, "error", npk_json_real(c->error, ERROR_DIGITS));
        npk_json_push(errors, row);
    }
    return errors;
}

static npk_status list_work(value_pass *pass, size_t *scratch, npk_error *err)
{
    const npk_list *slots = &pass->v->model->container->slots;
    uint64_t bytes = 0;
    for (size_t i = 0; i < slots->count; i++) {
        const npk_slot *slot = slots->items[i];
        for (uint32_t part = 0; part < NPK_SLOT_PARTS && slot->parts[part]; part++)
            if (slot->form != NPK_FORM_INT8_SCALES)
                pair_up(pass, slot, part);
        bytes += slot->entry.size;
    }
    for (size_t i = 0; i < pass->count; i++) {
        const npk_pairing *pairing = &pass->all[i].pairing;
        size_t band_weights = (size_t)NPK_BAND_ROWS * pairing->want->cols;
        NPK_TRY(npk_pieces_add(&pass->items, i, NPK_DIV_UP(pairing->rows, NPK_BAND_ROWS),
                               band_weights / 4, err));
        *scratch = NPK_MAX(*scratch, 4 * sizeof(float) * band_weights + pairing->slot->band_bytes);
    }
    npk_job_begin(pass->v->job, "compare", bytes);
    return NPK_OK;
}

/* A fused slot has one digest, which its first part gets. The parts are neighbours. */
static void add_up_digests(value_pass *pass)
{
    for (size_t i = pass->count; i-- > 1;)
        if (pass->all[i].pairing.slot == pass->all[i - 1].pairing.slot)
            pass->all[i - 1].found.digest += pass->all[i].found.digest;
}

static void notice_other_types(const value_pass *pass)
{
    const npk_verifier *v = pass->v;
    size_t unknown = 0;
    for (size_t i = 0; i < pass->count; i++) {
        const comparison *c = &pass->all[i];
        unknown += c->pairing.want->rows > 1 && c->error > 0 && !c->found.determined &&
                   !(c->found.digest && recorded_digest(v, &c->pairing));
    }
    if (unknown && v->manifest)
        npk_notice(v->job,
                   "%zu matrices were compared by value alone, which a fine-tune of the model can "
                   "pass too: %s",
                   unknown,
                   v->manifest->version < 2
                       ? "the manifest has no digests of its source"
                       : "this source has them in another type or format than the import read");
}

static npk_status do_pass(value_pass *pass, npk_json *report, npk_error *err)
{
    size_t scratch = 0;
    NPK_TRY(list_work(pass, &scratch, err));
    pass->results = calloc(pass->items.count + 1, sizeof *pass->results);
    if (!pass->results)
        return npk_no_memory(err);
    NPK_TRY(npk_parallel_for(&pass->v->job->pool, npk_job_threads(pass->v->job, scratch),
                             pass->items.count, compare_item, pass, err));
    for (size_t i = 0; i < pass->items.count; i++)
        npk_difference_add(&pass->all[pass->items.pieces[i].owner].found, &pass->results[i]);
    add_up_digests(pass);
    for (size_t i = 0; i < pass->count; i++)
        pass->all[i].error = npk_relative_error(&pass->all[i].found.loss);
    qsort(pass->all, pass->count, sizeof *pass->all, worst_first);
    npk_json_put(report, "errors", errors_json(pass));
    notice_other_types(pass);
    return report_wrong(pass, err);
}

npk_status npk_verify_values(npk_verifier *v, npk_json *report, npk_error *err)
{
    const npk_job *job = v->job;
    const npk_container *container = v->model->container;
    size_t threads = (size_t)job->options.threads;
    size_t fused_parts = (size_t)(NPK_SLOT_PARTS - 1) * v->model->dims.layers;
    value_pass pass = {
        .v = v,
        .all = calloc(container->slots.count + fused_parts, sizeof *pass.all),
        .comparers = calloc(threads, sizeof *pass.comparers),
    };
    bool clamp = v->source->options.clamp;
    for (size_t i = 0; pass.comparers && i < threads; i++)
        pass.comparers[i].reader = (npk_reader){.cpu = job->cpu, .clamp = clamp, .digests = true};
    npk_status status =
        pass.all && pass.comparers ? do_pass(&pass, report, err) : npk_no_memory(err);
    for (size_t i = 0; pass.comparers && i < threads; i++)
        npk_comparer_free(&pass.comparers[i]);
    free(pass.comparers);
    free(pass.results);
    free(pass.items.pieces);
    free(pass.all);
    return status;
}
