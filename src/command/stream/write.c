/* Each thread writes whole images, since writers of one file wait for each other in the kernel. */
#include "command/stream/images.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/checksum.h"
#include "base/files.h"
#include "base/parallel.h"
#include "q4nx/image_work.h"

typedef struct {
    const npk_stream_set *set;
    const char *folder;
    npk_image_crew crew;
} writer;

static npk_status read_chunks(const void *spec, npk_reader *reader, uint32_t band, uint8_t *t2,
                              npk_error *err)
{
    return npk_image_read_t2(spec, reader, band, t2, err);
}

/* Comparing one band of each slab is enough to catch another model's images, another row order or
 * the wrong version. */
static npk_status spot_check(npk_stream_item *item, const npk_image_file *from, npk_slab slab,
                             npk_image_worker *worker, npk_error *err)
{
    npk_error why;
    npk_image_band band = npk_slab_band(from, slab, worker->slab_in, npk_slab_bands(slab) - 1);
    npk_status status = npk_image_compare_band(item->spec, &band, worker, &why);
    if (status == NPK_ERR_SYSTEM)
        return npk_fail(err, status, "%s", why.message);
    item->differs |= status != NPK_OK;
    return NPK_OK;
}

static npk_status fill_image(const writer *w, npk_stream_item *item,
                             const npk_matrix_source *source, const npk_image_file *to, int thread,
                             npk_error *err)
{
    npk_image_worker *worker = &w->crew.workers[thread];
    size_t ref_bytes = npk_image_ref_bytes(to->rows);
    NPK_TRY(npk_image_worker_begin(worker, to->rows, to->cols, err));
    for (uint32_t i = 0; i < npk_slab_count(to->rows, to->cols); i++) {
        npk_slab slab = npk_slab_at(to->rows, to->cols, i);
        NPK_TRY(npk_image_write_slab(source, to, slab, worker, err));
        if (source->image && item->spec)
            NPK_TRY(spot_check(item, source->image, slab, worker, err));
        NPK_TRY(
            npk_job_advance(w->set->job, npk_slab_bytes(to->layout, to->cols, slab), thread, err));
    }
    if (source->image && item->before &&
        (item->before->checksum != worker->checksum_in ||
         item->before->ref_checksum != npk_hash(source->image->ref, ref_bytes)))
        return npk_refuse(err,
                          "%s or its .ref file has changed since it was written: its checksum is "
                          "not the one in " NPK_IMAGE_INDEX_FILE ". Stream without --from",
                          source->name);
    NPK_TRY(npk_image_settle_mode(source, to, worker->mode_1, err));
    item->entry.mode_1 = npk_image_file_mode(to);
    item->entry.checksum = worker->checksum_out;
    item->entry.ref_checksum = npk_hash(to->ref, ref_bytes);

    npk_path ref;
    NPK_TRY(npk_image_ref_path(&ref, npk_file_path(to->file), err));
    NPK_TRY(npk_write_whole(ref.text, to->ref, ref_bytes, err));
    return npk_file_sync(to->file, err);
}

/* The caller closes both files. */
static npk_status make_image(const writer *w, npk_stream_item *item, npk_image_file *from,
                             npk_image_file *to, int thread, npk_error *err)
{
    const npk_stream_set *set = w->set;
    npk_path name, path;
    npk_matrix_source source = {.read = read_chunks, .context = item->spec, .name = name.text};
    if (set->from) {
        NPK_TRY(npk_image_path(&name, set->from, item->entry.stem, set->from_layout, err));
        NPK_TRY(npk_image_file_open(from, name.text, set->from_layout, to->rows, to->cols, err));
        source.image = from;
    } else {
        const npk_tensor *first = item->spec->parts[0].tensor;
        NPK_TRY(npk_path_printf(&name, err, "the image %s, from %s%s", item->entry.stem,
                                first->name, item->spec->part_count > 1 ? " and on" : ""));
    }
    to->ref = malloc(npk_image_ref_bytes(to->rows));
    if (!to->ref)
        return npk_no_memory(err);
    NPK_TRY(npk_image_path(&path, w->folder, item->entry.stem, set->layout, err));
    NPK_TRY(npk_file_create(path.text, &to->file, err));
    return fill_image(w, item, &source, to, thread, err);
}

static npk_status write_image(void *context, size_t index, int thread, npk_error *err)
{
    const writer *w = context;
    npk_stream_item *item = w->set->items.items[index];
    npk_image_file from = {0};
    npk_image_file to = {
        .layout = w->set->layout, .rows = item->entry.rows, .cols = item->entry.cols};
    npk_status status = make_image(w, item, &from, &to, thread, err);
    npk_image_file_close(&from);
    npk_image_file_close(&to);
    return status;
}

npk_status npk_stream_write(npk_stream_set *set, const char *folder, npk_error *err)
{
    writer w = {.set = set, .folder = folder};
    npk_image_index index = {.layout = set->layout};
    uint32_t widest = NPK_T2_COLS;
    uint64_t bytes = 0;
    for (size_t i = 0; i < set->items.count; i++) {
        npk_image_entry *entry = &((npk_stream_item *)set->items.items[i])->entry;
        widest = NPK_MAX(widest, entry->cols);
        bytes += npk_image_bytes(set->layout, entry->rows, entry->cols);
        NPK_TRY(npk_image_index_add(&index, set->arena, entry, err));
    }
    NPK_TRY(npk_image_crew_init(&w.crew, set->job, set->arena, widest, 0, err));
    npk_job_begin(set->job, "streaming", bytes);
    NPK_TRY(
        npk_parallel_for(&set->job->pool, w.crew.threads, set->items.count, write_image, &w, err));
    return npk_image_index_save(&index, folder, err);
}
