#include "format/fconst.h"

#include "base/checked.h"

enum { PARAMETER_BYTES = 64 };

static uint64_t matrix_bytes(const npk_fconst_geometry *g, uint32_t rows, uint32_t cols,
                             bool paired)
{
    npk_fconst_unit unit = npk_fconst_unit_of(cols, g->block, paired);
    return npk_fconst_matrix_bytes(&unit, rows);
}

npk_fconst_layout npk_fconst_lay_out(const npk_fconst_geometry *geometry, npk_fconst_gains gains)
{
    const npk_fconst_geometry *g = geometry;
    uint32_t q_rows = g->heads * g->head_dim;
    npk_fconst_layout at = {
        .gains = gains,
        .envelope_bytes = NPK_FCONST_ANCHOR + 2 * (uint64_t)g->hidden,
        .q_bytes = matrix_bytes(g, q_rows, g->hidden, false),
        .kv_bytes = matrix_bytes(g, g->kv_heads * g->head_dim, g->hidden, false),
    };
    bool q_first = gains == NPK_GAINS_GAP;
    at.q = at.envelope_bytes + (q_first ? 0 : at.kv_bytes);
    at.k = at.envelope_bytes + (q_first ? at.q_bytes : 0);
    at.v = at.envelope_bytes + at.q_bytes + at.kv_bytes;
    at.o = at.v_end = at.v + at.kv_bytes;
    if (gains != NPK_GAINS_NONE) {
        uint64_t section = NPK_FCONST_ANCHOR + 2 * (uint64_t)g->head_dim;
        at.q_norm = at.v_end + NPK_FCONST_ANCHOR + (q_first ? 0 : section);
        at.k_norm = at.v_end + NPK_FCONST_ANCHOR + (q_first ? section : 0);
        at.o += 2 * section;
    }
    at.post_anchor = at.o + matrix_bytes(g, g->hidden, q_rows, false);
    at.gate_up = at.post_anchor + at.envelope_bytes;
    at.down = at.gate_up + matrix_bytes(g, g->ffn, g->hidden, true) + PARAMETER_BYTES;
    at.stride = at.down + matrix_bytes(g, g->hidden, g->ffn, false);
    return at;
}

uint64_t npk_fconst_locate(const npk_fconst_map *map, uint64_t offset, uint64_t *run)
{
    uint64_t layer = offset / map->stride, x = offset % map->stride;
    if (layer >= map->layers || !map->marker_bytes) {
        *run = UINT64_MAX;
        return offset + map->layers * map->marker_bytes;
    }
    uint64_t moved = offset + layer * map->marker_bytes;
    if (x < map->prefix) {
        *run = map->prefix - x;
    } else if (x < map->prefix + map->shift) { /* k, which follows q in the file */
        *run = map->prefix + map->shift - x;
        moved += map->span - map->shift;
    } else if (x < map->prefix + map->span) {
        *run = map->prefix + map->span - x;
        moved -= map->shift;
    } else if (x < map->marker_at) {
        *run = map->marker_at - x;
    } else {
        *run = map->stride - x;
        moved += map->marker_bytes;
    }
    return moved;
}

npk_status npk_fconst_read(const npk_fconst_map *map, uint64_t offset, void *data, size_t size,
                           npk_error *err)
{
    for (size_t done = 0; done < size;) {
        uint64_t run, at = npk_fconst_locate(map, offset + done, &run);
        size_t piece = (size_t)NPK_MIN(run, size - done);
        NPK_TRY(npk_file_read(map->file, at, (uint8_t *)data + done, piece, err));
        done += piece;
    }
    return NPK_OK;
}
