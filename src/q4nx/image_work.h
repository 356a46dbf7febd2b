/* One thread's work on one slab of an image, for convert, stream and verify. */
#ifndef NPK_Q4NX_IMAGE_WORK_H
#define NPK_Q4NX_IMAGE_WORK_H

#include "format/image_file.h"
#include "q4nx/image_plan.h"

typedef struct {
    npk_reader reader;
    uint8_t *slab_in, *slab_out; /* a slab in any layout */
    uint8_t *band, *other_band;  /* t2 */
    npk_buffer memory;

    /* Of the slabs since npk_image_worker_begin. */
    uint64_t checksum_in, checksum_out;
    bool mode_1;
} npk_image_worker;

typedef struct {
    int threads;
    npk_image_worker *workers; /* [threads] */
} npk_image_crew;

/* As many workers as memory allows for images up to `cols` wide, each of which needs `extra` bytes
 * besides. They are freed with `arena`. */
npk_status npk_image_crew_init(npk_image_crew *crew, const npk_job *job, npk_arena *arena,
                               uint32_t cols, size_t extra, npk_error *err);

/* Makes room for a matrix of this shape, and clears the totals. */
npk_status npk_image_worker_begin(npk_image_worker *worker, uint32_t rows, uint32_t cols,
                                  npk_error *err);

/* Where a matrix comes from: an image, or else a function that gives padded t2 bands. */
typedef struct {
    const npk_image_file *image;
    npk_status (*read)(const void *context, npk_reader *reader, uint32_t band, uint8_t *t2,
                       npk_error *err);
    const void *context;
    const char *name; /* put in front of refusals of its weights */
} npk_matrix_source;

/* Reads a slab into worker->slab_in. */
npk_status npk_image_read_slab(const npk_image_file *image, npk_slab slab, npk_image_worker *worker,
                               npk_error *err);

/* Writes a slab's tiles to to->file, and its exponents into to->ref. */
npk_status npk_image_write_slab(const npk_matrix_source *source, const npk_image_file *to,
                                npk_slab slab, npk_image_worker *worker, npk_error *err);

/* Ends to->ref with the mode: the source image's, unless that is too low, or else `mode_1`. */
npk_status npk_image_settle_mode(const npk_matrix_source *source, const npk_image_file *to,
                                 bool mode_1, npk_error *err);

/* Decodes a band of an image and holds it against the tensors. A difference is NPK_ERR_CHECK. */
npk_status npk_image_compare_band(const npk_image_spec *spec, const npk_image_band *band,
                                  npk_image_worker *worker, npk_error *err);

#endif
