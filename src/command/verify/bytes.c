/* The pass over a container's bytes, which needs neither a config nor a source. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/checksum.h"
#include "base/parallel.h"
#include "base/pieces.h"
#include "codec/floats.h"
#include "codec/t2.h"
#include "command/verify/passes.h"

enum { PLAIN_UNIT_BYTES = 64 << 10 };

typedef struct {
    uint64_t checksum, reserved, nonfinite, dirty_bands;
    npk_survey survey;
} findings;

typedef struct {
    const npk_safetensors_entry *entry;
    const npk_manifest_tensor *record; /* these three may be NULL */
    const npk_slot *slot;
    const npk_chunk_kind *kind;
    bool is_t2;
    size_t unit_bytes; /* a checksum's piece, and a slot's band */
    findings found;
} subject;

typedef struct {
    npk_verifier *v;
    subject *subjects;
    npk_pieces items;
    findings *results;
    npk_buffer *buffers; /* one for each thread */
} byte_pass;

static bool t2_band_is_clean(const npk_slot *slot, const uint8_t *band, npk_span span)
{
    return slot->stored_cols >= slot->cols + NPK_T2_COLS ||
           npk_t2_padding_is_clean(band, span.count, slot->cols);
}

static bool chunk_band_is_clean(npk_cpu cpu, const npk_slot *slot, const uint8_t *bytes,
                                uint32_t first_row)
{
    npk_band tiles = npk_slot_tiles(slot);
    for (uint32_t g = 0; g < slot->group; g++) {
        npk_span span = npk_slot_span(slot, first_row + g * NPK_BAND_ROWS, NPK_BAND_ROWS);
        uint32_t rows = npk_slot_rows_in_use(slot, first_row + g * NPK_BAND_ROWS);
        uint32_t cols = slot->experts ? slot->parts[span.part]->cols : slot->cols;
        if (!npk_band_padding_is_zero(cpu, &tiles, bytes + (size_t)g * slot->kind->width, rows,
                                      cols))
            return false;
    }
    return true;
}

static bool bf16_band_is_clean(const npk_slot *slot, const uint8_t *band, uint32_t first_row,
                               npk_span span)
{
    uint32_t rows = NPK_MIN(slot->band_rows, slot->stored_rows - first_row);
    for (uint32_t r = 0; r < rows; r++)
        for (uint32_t k = r < span.count ? slot->cols : 0; k < slot->stored_cols; k++)
            if (npk_load_u16(band + 2 * npk_slot_index(slot, r, k)) & 0x7FFF)
                return false;
    return true;
}

static bool padding_is_clean(npk_cpu cpu, const npk_slot *slot, const uint8_t *bytes, uint32_t band)
{
    uint32_t first_row = band * slot->band_rows;
    npk_span span = npk_slot_span(slot, first_row, slot->band_rows);
    if (slot->form == NPK_FORM_T2)
        return t2_band_is_clean(slot, bytes, span);
    if (slot->form == NPK_FORM_CHUNKS)
        return chunk_band_is_clean(cpu, slot, bytes, first_row);
    return !npk_slot_is_bf16(slot) || bf16_band_is_clean(slot, bytes, first_row, span);
}

static void examine(npk_cpu cpu, const subject *s, const uint8_t *bytes, size_t size,
                    findings *found)
{
    if (s->is_t2) {
        found->reserved += npk_t2_count_reserved(cpu, bytes, size / NPK_T2_TILE_BYTES);
        for (size_t at = 0; at + NPK_T2_TILE_BYTES <= size; at += NPK_T2_TILE_BYTES)
            found->nonfinite +=
                npk_t2_check_scales(bytes + at, 0, NPK_T2_ROWS, NPK_T2_COLS, 0, NULL) != NPK_OK;
    } else if (s->kind) {
        npk_survey_add(&found->survey, s->kind, bytes, size / s->kind->width);
    } else if (npk_equal(s->entry->dtype, "BF16")) {
        found->nonfinite += npk_bf16_first_nonfinite(cpu, bytes, size / 2) < size / 2;
    } else if (npk_equal(s->entry->dtype, "F32")) {
        found->nonfinite +=
            npk_floats_first_nonfinite(cpu, (const float *)bytes, size / 4) < size / 4;
    }
}

static npk_status check_item(void *context, size_t index, int worker, npk_error *err)
{
    const byte_pass *pass = context;
    npk_job *job = pass->v->job;
    npk_piece item = pass->items.pieces[index];
    const subject *s = &pass->subjects[item.owner];
    uint64_t start = (uint64_t)item.first * s->unit_bytes;
    size_t size = NPK_MIN(item.count * s->unit_bytes, s->entry->size - start);
    uint8_t *bytes = npk_buffer_reserve(&pass->buffers[worker], size);
    if (!bytes)
        return npk_no_memory(err);
    NPK_TRY(npk_file_read(s->entry->file, s->entry->offset + start, bytes, size, err));

    findings *found = &pass->results[index];
    if (s->record)
        found->checksum = npk_checksum(job->cpu, bytes, size, s->unit_bytes, item.first);
    examine(job->cpu, s, bytes, size, found);
    for (uint32_t i = 0; s->slot && i < item.count; i++)
        found->dirty_bands +=
            !padding_is_clean(job->cpu, s->slot, bytes + i * s->unit_bytes, item.first + i);
    return npk_job_advance(job, size, worker, err);
}

static void add_findings(findings *sum, const findings *more)
{
    sum->checksum += more->checksum;
    sum->reserved += more->reserved;
    sum->nonfinite += more->nonfinite + more->survey.nonfinite;
    sum->dirty_bands += more->dirty_bands;
    sum->survey.chunks += more->survey.chunks;
    sum->survey.blank += more->survey.blank;
    sum->survey.like_q8h += more->survey.like_q8h;
    sum->survey.equal_planes += more->survey.equal_planes;
    sum->survey.without_zeros += more->survey.without_zeros;
    sum->survey.negative_scales += more->survey.negative_scales;
}

/* Where no slot says which kind an entry is, the usual one of its width is assumed. */
static void identify(npk_verifier *v, subject *s)
{
    const npk_safetensors_entry *entry = s->entry;
    if (s->slot) {
        s->kind = s->slot->kind;
        s->is_t2 = s->slot->form == NPK_FORM_T2;
        s->unit_bytes = s->slot->band_bytes;
        return;
    }
    uint64_t width = npk_is_int8_table(v->header, entry) ? 0 : npk_chunk_width(entry);
    s->kind = width ? npk_usual_kind(entry) : NULL;
    s->is_t2 = width == NPK_T2_TILE_BYTES;
    s->unit_bytes = s->kind || s->is_t2 ? width : PLAIN_UNIT_BYTES;
    if (v->model)
        return; /* it has said what is wrong with this entry */
    if (width)
        npk_refuse_unknown_width(entry, &v->problems);
    if (!npk_safetensors_item_size(entry->dtype))
        npk_notes_add(&v->problems, entry->name, "has the dtype %s, which we cannot decode",
                      entry->dtype);
}

static void match_record(npk_verifier *v, subject *s)
{
    const npk_manifest_tensor *record = npk_index_get(&v->manifest->by_name, s->entry->name);
    if (!record) {
        npk_notes_add(&v->problems, s->entry->name, "is in the container, but not in the manifest");
        return;
    }
    bool same_pieces = s->slot ? record->piece_bytes == s->unit_bytes
                               : record->piece_bytes >= NPK_MIN(s->entry->size, 64) &&
                                     (s->unit_bytes == PLAIN_UNIT_BYTES ||
                                      record->piece_bytes % s->unit_bytes == 0);
    if (!same_pieces || (s->slot && !npk_equal(record->kind, npk_slot_kind_name(s->slot)))) {
        npk_notes_add(&v->problems, s->entry->name,
                      "is not laid out as the %s tensor that the manifest describes", record->kind);
        return;
    }
    s->record = record;
    s->unit_bytes = record->piece_bytes;
}

/* What is wrong with the way that chunks look, given the kind that they should be, or NULL. */
static const char *looks_wrong(const subject *s)
{
    npk_looks looks = npk_survey_verdict(&s->found.survey);
    if (looks == NPK_LOOKS_CUT_Q8)
        return "holds 8-bit codes cut to 4 bits: each zero equals its scale, as the vendor's "
               "converter writes from Q8_0; the weights are lost, so import the source again";
    if (!s->slot)
        return NULL;
    if (looks == NPK_LOOKS_SIGNED && s->kind->codes != NPK_CODES_S4)
        return "holds signed codes (q4_0s), but the runtime reads them as unsigned (q4_1)";
    if (looks == NPK_LOOKS_UNSIGNED && s->kind->codes == NPK_CODES_S4)
        return "holds unsigned codes (q4_1), but the runtime reads them as signed (q4_0s)";
    if (looks == NPK_LOOKS_Q8H && s->kind->id != NPK_CHUNK_Q8H)
        return "holds the obsolete 8-bit chunks (q8h) where 4-bit ones belong";
    return NULL;
}

static npk_status report_findings(npk_verifier *v, const subject *s, npk_error *err)
{
    const findings *found = &s->found;
    const char *name = s->entry->name, *wrong = s->record ? NULL : looks_wrong(s);
    if (s->record && found->checksum != s->record->checksum)
        npk_notes_add(&v->problems, name,
                      "its bytes have changed since the import: the checksum is %016" PRIx64
                      ", not %016" PRIx64,
                      found->checksum, s->record->checksum);
    if (found->reserved)
        npk_notes_add(&v->problems, name, "has the reserved code 3 in %" PRIu64 " places",
                      found->reserved);
    if (found->nonfinite && !v->will_be_decoded)
        npk_notes_add(&v->problems, name, "holds NaN or infinite values");
    if (found->dirty_bands && !wrong)
        npk_notes_add(&v->problems, name, "its padding is not zero, in %" PRIu64 " bands of rows",
                      found->dirty_bands);
    if (wrong)
        npk_notes_add(&v->problems, name, "%s", wrong);
    bool explained = wrong || found->reserved || found->nonfinite;
    return explained ? npk_index_put(&v->explained, &v->arena, name, v, err) : NPK_OK;
}

/* Signed codes and q8h are right for some models, so without a config they are only pointed out. */
static void notice_looks(npk_verifier *v, const subject *subjects)
{
    size_t counts[NPK_LOOKS_CUT_Q8 + 1] = {0};
    for (size_t i = 0; i < v->header->entries.count; i++)
        counts[npk_survey_verdict(&subjects[i].found.survey)]++;
    if (counts[NPK_LOOKS_SIGNED])
        npk_notice(v->job,
                   "%zu tensors hold signed codes (q4_0s): right for Qwen2.5 and LFM2 under "
                   "FastFlowLM, and noise for any other model",
                   counts[NPK_LOOKS_SIGNED]);
    if (counts[NPK_LOOKS_Q8H])
        npk_notice(v->job, "%zu tensors hold the obsolete q8h chunks of early Qwen3.5 releases",
                   counts[NPK_LOOKS_Q8H]);
}

static npk_status list_subjects(byte_pass *pass, size_t *largest_unit, npk_error *err)
{
    npk_verifier *v = pass->v;
    const npk_list *entries = &v->header->entries;
    npk_index slots = {0};
    for (size_t i = 0; v->model && i < v->model->container->slots.count; i++) {
        npk_slot *slot = v->model->container->slots.items[i];
        NPK_TRY(npk_index_put(&slots, &v->arena, slot->entry.name, slot, err));
    }
    uint64_t bytes = 0;
    for (size_t i = 0; i < entries->count; i++) {
        subject *s = &pass->subjects[i];
        s->entry = entries->items[i];
        s->slot = npk_index_get(&slots, s->entry->name);
        identify(v, s);
        if (v->manifest)
            match_record(v, s);
        NPK_TRY(npk_pieces_add(&pass->items, i, NPK_DIV_UP(s->entry->size, s->unit_bytes),
                               s->unit_bytes, err));
        *largest_unit = NPK_MAX(*largest_unit, s->unit_bytes);
        bytes += s->entry->size;
    }
    npk_job_begin(v->job, "check", bytes);
    return NPK_OK;
}

static npk_status do_pass(byte_pass *pass, npk_error *err)
{
    npk_verifier *v = pass->v;
    size_t largest_unit = 1 << 20;
    NPK_TRY(list_subjects(pass, &largest_unit, err));
    pass->results = calloc(pass->items.count + 1, sizeof *pass->results);
    if (!pass->results)
        return npk_no_memory(err);
    NPK_TRY(npk_parallel_for(&v->job->pool, npk_job_threads(v->job, 2 * largest_unit),
                             pass->items.count, check_item, pass, err));
    for (size_t i = 0; i < pass->items.count; i++)
        add_findings(&pass->subjects[pass->items.pieces[i].owner].found, &pass->results[i]);
    for (size_t i = 0; i < v->header->entries.count; i++)
        NPK_TRY(report_findings(v, &pass->subjects[i], err));
    if (!v->model)
        notice_looks(v, pass->subjects);
    return NPK_OK;
}

npk_status npk_verify_bytes(npk_verifier *v, npk_error *err)
{
    size_t threads = (size_t)v->job->options.threads;
    byte_pass pass = {
        .v = v,
        .subjects = calloc(v->header->entries.count + 1, sizeof *pass.subjects),
        .buffers = calloc(threads, sizeof *pass.buffers),
    };
    npk_status status = pass.subjects && pass.buffers ? do_pass(&pass, err) : npk_no_memory(err);
    for (size_t i = 0; pass.buffers && i < threads; i++)
        npk_buffer_free(&pass.buffers[i]);
    free(pass.buffers);
    free(pass.results);
    free(pass.items.pieces);
    free(pass.subjects);
    return status;
}
