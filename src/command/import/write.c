/* Writes a plan's container: work items on all cores, each to its known offset. */
#include <math.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/checksum.h"
#include "base/parallel.h"
#include "base/pieces.h"
#include "command/import/plan.h"
#include "command/import/write_band.h"

/* Kept per item and added up in order, so that no sum depends on the threads. */
typedef struct {
    npk_loss loss;
    uint64_t checksum, digest;
} item_result;

typedef struct {
    npk_plan *plan;
    npk_job *job;
    npk_file *file;
    npk_pieces items;
    item_result *results;
    npk_band_writer *writers;
} writing;

static npk_status do_item(void *context, size_t index, int worker, npk_error *err)
{
    const writing *r = context;
    npk_piece item = r->items.pieces[index];
    const npk_slot *slot = r->plan->steps[item.owner].slot;
    npk_band_writer *writer = &r->writers[worker];
    uint8_t *out = npk_buffer_reserve(&writer->out, item.count * slot->band_bytes);
    if (!out)
        return npk_no_memory(err);

    item_result result = {0};
    writer->reader.digest = 0;
    size_t size = 0;
    for (uint32_t band = item.first; band < item.first + item.count; band++) {
        size_t band_size = npk_slot_band_size(slot, band);
        NPK_TRY(npk_write_band(writer, slot, band, out + size, &result.loss, err));
        result.checksum += npk_checksum(r->job->cpu, out + size, band_size, slot->band_bytes, band);
        size += band_size;
    }
    result.digest = writer->reader.digest;
    r->results[index] = result;
    uint64_t offset = r->plan->header.length + slot->entry.offset + item.first * slot->band_bytes;
    NPK_TRY(npk_file_write(r->file, offset, out, size, err));
    return npk_job_advance(r->job, size, worker, err);
}

static void record_results(const writing *r)
{
    for (size_t i = 0; i < r->items.count;) {
        uint32_t owner = r->items.pieces[i].owner;
        npk_manifest_tensor *record = &r->plan->steps[owner].record;
        npk_loss loss = {0, 0};
        for (; i < r->items.count && r->items.pieces[i].owner == owner; i++) {
            loss.error += r->results[i].loss.error;
            loss.norm += r->results[i].loss.norm;
            record->checksum += r->results[i].checksum;
            record->source_digest += r->results[i].digest;
        }
        record->error = hypot(record->error, npk_relative_error(&loss));
    }
}

static npk_status do_items(writing *r, int threads, npk_requant method, npk_error *err)
{
    const npk_plan *plan = r->plan;
    for (size_t i = 0; i < plan->count; i++) {
        const npk_slot *slot = plan->steps[i].slot;
        NPK_TRY(npk_pieces_add(&r->items, i, slot->band_count, slot->band_bytes, err));
    }
    r->results = calloc(r->items.count + 1, sizeof *r->results);
    if (!r->results)
        return npk_no_memory(err);
    for (int i = 0; i < threads; i++)
        r->writers[i] = (npk_band_writer){
            .reader = {.cpu = r->job->cpu, .clamp = r->job->options.clamp, .digests = true},
            .method = method};

    npk_job_begin(r->job, "import", plan->file_bytes - plan->header.length);
    NPK_TRY(npk_file_write(r->file, 0, plan->header.data, plan->header.length, err));
    NPK_TRY(npk_parallel_for(&r->job->pool, threads, r->items.count, do_item, r, err));
    record_results(r);
    return npk_file_sync(r->file, err);
}

npk_status npk_plan_write(npk_plan *plan, npk_job *job, npk_requant method, npk_file *file,
                          uint64_t *clamped, npk_error *err)
{
    size_t scratch = 1 << 20;
    for (size_t i = 0; i < plan->count; i++)
        scratch = NPK_MAX(scratch, npk_band_writer_bytes(plan->steps[i].slot));
    int threads = npk_job_threads(job, scratch);
    writing r = {plan, job, file, .writers = calloc((size_t)threads, sizeof *r.writers)};
    if (!r.writers)
        return npk_no_memory(err);

    npk_status status = do_items(&r, threads, method, err);
    *clamped = 0;
    for (int i = 0; i < threads; i++) {
        *clamped += r.writers[i].reader.clamped;
        npk_band_writer_free(&r.writers[i]);
    }
    free(r.writers);
    free(r.results);
    free(r.items.pieces);
    return status;
}
