/* A panel is one thread's piece of a product: a run of bands times a few activation rows. */
#ifndef NPK_KERNEL_PANEL_H
#define NPK_KERNEL_PANEL_H

#include "kernel/weights.h"

enum { NPK_PANEL_BANDS = 72, NPK_PANEL_ROWS = 16 }; /* at most */

typedef struct {
    npk_cpu cpu;
    const npk_weights *weights;
    npk_tile_band bands[NPK_PANEL_BANDS];
    size_t band_count;
    const int8_t *a; /* [rows][weights->cols] */
    size_t rows;

    /* The results for row 0 of `a`: `sums`, or if that is NULL, `y` under `scales`. */
    int64_t *sums;
    float *y;
    const float *scales;
    size_t out_stride;
    uint32_t out_count;
} npk_panel;

/* Delivers a band's finished sums, [rows][32]. */
void npk_panel_emit(const npk_panel *panel, size_t band, const int64_t *sums);

/* Past this e_ref, every sum but 0 scales to 0 or infinity as a float anyway. */
enum { NPK_EXPONENT_LIMIT = 512 };

/* Writes `y` from the sums of `count` weight rows, a multiple of 8, from `row` on. */
void npk_scale_sums_avx512(const npk_panel *panel, uint32_t row, uint32_t count,
                           const int64_t *sums);

/* There are two ways through a panel. Each needs scratch aligned to 64 bytes. */

/* By multiplying, tile after tile, in the order that memory delivers fastest. */
size_t npk_panel_stream_scratch(npk_cpu cpu, const npk_weights *weights, size_t rows);
void npk_panel_stream(const npk_panel *panel, void *scratch);

/* By looking up partial sums for 16 rows at once. Not for pb16i, nor beyond this many columns. */
enum { NPK_LOOKUP_MAX_COLS = 255 * NPK_T2_COLS };

typedef struct {
    size_t scratch_bytes;
    void (*multiply)(const npk_panel *panel, void *scratch);
} npk_panel_lookup;

extern const npk_panel_lookup npk_panel_lookup_avx2;

#endif
