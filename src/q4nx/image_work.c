#include "q4nx/image_work.h"

#include "base/checked.h"
#include "base/half.h"

/* Enough for a slab in the largest layout. */
static size_t slab_room(uint32_t rows, uint32_t cols)
{
    npk_slab largest = npk_slab_at(NPK_ROUND_UP(rows, NPK_IMAGE_ROWS), cols, 0);
    return npk_slab_bytes(&npk_layouts[NPK_PB16I], cols, largest);
}

static void free_crew(void *object)
{
    const npk_image_crew *crew = object;
    for (int i = 0; i < crew->threads; i++) {
        npk_reader_free(&crew->workers[i].reader);
        npk_buffer_free(&crew->workers[i].memory);
    }
}

npk_status npk_image_crew_init(npk_image_crew *crew, const npk_job *job, npk_arena *arena,
                               uint32_t cols, size_t extra, npk_error *err)
{
    size_t slab =
        NPK_MAX(slab_room(NPK_IMAGE_MAX_ROWS, cols), slab_room(NPK_IMAGE_MAX_ROWS, NPK_T2_COLS));
    crew->threads = npk_job_threads(job, 2 * slab + 4 * npk_t2_band_bytes(cols) + extra);
    crew->workers = npk_arena_alloc(arena, (size_t)crew->threads, sizeof *crew->workers);
    npk_image_crew *owner = npk_arena_alloc(arena, 1, sizeof *owner);
    if (!crew->workers || !owner)
        return npk_no_memory(err);
    for (int i = 0; i < crew->threads; i++)
        crew->workers[i].reader = (npk_reader){.cpu = job->cpu, .clamp = job->options.clamp};
    *owner = *crew;
    return npk_arena_own(arena, free_crew, owner, err);
}

npk_status npk_image_worker_begin(npk_image_worker *worker, uint32_t rows, uint32_t cols,
                                  npk_error *err)
{
    size_t slab = slab_room(rows, cols), band = npk_t2_band_bytes(cols);
    worker->slab_out = npk_buffer_reserve(&worker->memory, 2 * (slab + band));
    if (!worker->slab_out)
        return npk_no_memory(err);
    worker->slab_in = worker->slab_out + slab;
    worker->band = worker->slab_in + slab;
    worker->other_band = worker->band + band;
    worker->checksum_in = worker->checksum_out = 0;
    worker->mode_1 = false;
    return NPK_OK;
}

npk_status npk_image_read_slab(const npk_image_file *image, npk_slab slab, npk_image_worker *worker,
                               npk_error *err)
{
    NPK_TRY(npk_slab_read(image, slab, worker->slab_in, err));
    worker->checksum_in += npk_slab_checksum(worker->reader.cpu, image, slab, worker->slab_in);
    return NPK_OK;
}

npk_status npk_image_write_slab(const npk_matrix_source *source, const npk_image_file *to,
                                npk_slab slab, npk_image_worker *worker, npk_error *err)
{
    npk_cpu cpu = worker->reader.cpu;
    if (source->image)
        NPK_TRY(npk_image_read_slab(source->image, slab, worker, err));
    for (uint32_t i = 0; i < npk_slab_bands(slab); i++) {
        npk_image_band band = npk_slab_band(to, slab, worker->slab_out, i);
        npk_status status;
        if (source->image) {
            npk_image_band from = npk_slab_band(source->image, slab, worker->slab_in, i);
            status = npk_image_recode_band(cpu, &from, &band, &worker->mode_1, err);
        } else {
            NPK_TRY(source->read(source->context, &worker->reader, band.first_row / NPK_T2_ROWS,
                                 worker->band, err));
            status = npk_image_encode_band(cpu, worker->band, &band, &worker->mode_1, err);
        }
        if (status != NPK_OK) {
            npk_error_prefix(err, "%s", source->name);
            return status;
        }
    }
    worker->checksum_out += npk_slab_checksum(cpu, to, slab, worker->slab_out);
    return npk_slab_write(to, slab, worker->slab_out, err);
}

npk_status npk_image_settle_mode(const npk_matrix_source *source, const npk_image_file *to,
                                 bool mode_1, npk_error *err)
{
    bool stated = source->image ? npk_image_file_mode(source->image) : mode_1;
    if (mode_1 && !stated)
        return npk_refuse(err,
                          "%s: its .ref file has mode 0, but its multipliers need mode 1; check "
                          "that the two files belong together",
                          source->name);
    to->ref[npk_image_ref_bytes(to->rows) - 1] = stated;
    return NPK_OK;
}

/* An image has no scale of -0, so the two zeros count as one. */
static bool groups_agree(const uint8_t *a, const uint8_t *b, uint32_t row, uint32_t group)
{
    size_t codes = npk_t2_code_offset(row, group * NPK_T2_GROUP);
    unsigned scale = npk_t2_scale(a, row, group), other = npk_t2_scale(b, row, group);
    return (scale == other || !((scale | other) & 0x7FFF)) &&
           memcmp(a + codes, b + codes, NPK_T2_GROUP_BYTES) == 0;
}

static npk_status describe_difference(const npk_image_spec *spec, const npk_image_worker *worker,
                                      uint32_t image_row, uint32_t group, npk_error *err)
{
    const uint8_t *found = worker->band, *wanted = worker->other_band;
    uint32_t row = image_row % NPK_T2_ROWS, col = group * NPK_T2_GROUP;
    for (uint32_t k = col + NPK_T2_GROUP; k-- > group * NPK_T2_GROUP;)
        if (npk_t2_lane(found, row, k) != npk_t2_lane(wanted, row, k))
            col = k;
    int code = npk_t2_code(found, row, col);
    float scale = npk_f16_to_f32(npk_t2_scale(found, row, group));
    const npk_image_part *part = npk_image_part_at(spec, image_row / NPK_T2_ROWS);
    if (!part || image_row - part->image_row >= part->rows || col >= part->tensor->cols)
        return npk_fail(err, NPK_ERR_CHECK,
                        "row %u, column %u is padding but holds %d * %g; expected code 0, scale 0",
                        image_row, col, code, scale);
    return npk_fail(err, NPK_ERR_CHECK, "row %u, column %u holds %d * %g; row %u of %s has %d * %g",
                    image_row, col, code, scale, part->first_row + image_row - part->image_row,
                    part->tensor->name, npk_t2_code(wanted, row, col),
                    npk_f16_to_f32(npk_t2_scale(wanted, row, group)));
}

/* Whether the band's codes would be right in the other t2s order. */
static bool fits_other_order(const npk_image_band *band, const npk_layout *other,
                             npk_image_worker *worker)
{
    npk_image_band misread = *band;
    bool mode_1;
    misread.layout = other;
    return npk_image_decode_band(worker->reader.cpu, &misread, worker->band, &mode_1, NULL) ==
               NPK_OK &&
           memcmp(worker->band, worker->other_band, NPK_T2_CODE_BYTES) == 0;
}

npk_status npk_image_compare_band(const npk_image_spec *spec, const npk_image_band *band,
                                  npk_image_worker *worker, npk_error *err)
{
    NPK_TRY(npk_image_decode_band(worker->reader.cpu, band, worker->band, &worker->mode_1, err));
    NPK_TRY(npk_image_read_t2(spec, &worker->reader, band->first_row / NPK_T2_ROWS,
                              worker->other_band, err));
    if (memcmp(worker->band, worker->other_band, npk_t2_band_bytes(band->cols)) == 0)
        return NPK_OK;
    uint32_t groups = band->cols / NPK_T2_GROUP;
    for (uint32_t i = 0; i < NPK_T2_ROWS * groups; i++) {
        if (groups_agree(worker->band, worker->other_band, i / groups, i % groups))
            continue;
        npk_status status =
            describe_difference(spec, worker, band->first_row + i / groups, i % groups, err);
        const npk_layout *other = &npk_layouts[band->layout->id == NPK_T2S1 ? NPK_T2S2 : NPK_T2S1];
        if (band->layout->id != NPK_PB16I &&
            memcmp(worker->band, worker->other_band, NPK_T2_CODE_BYTES) != 0 &&
            fits_other_order(band, other, worker))
            npk_error_set(err, status,
                          "its codes are in the order of %s (version %d), but it is declared as %s "
                          "(version %d)",
                          other->name, other->version, band->layout->name, band->layout->version);
        return status;
    }
    return NPK_OK;
}
