/* The Token .fconst of a Ryzen AI pack: no header, L layer blocks of one length, then a tail.
 *
 *   block     | envelope | k | q | v | QK gains | o | envelope | gate with up | 64 bytes | down |
 *   tail      | envelope | head, if it is here |
 *   envelope  | anchor: bf16 epsilon, 62 zeros | bf16 gains |
 *
 * That is the plain (1.8) form. The marked (1.9) form has q before k, and a marker before o. */
#ifndef NPK_FORMAT_FCONST_H
#define NPK_FORMAT_FCONST_H

#include "base/job.h"
#include "base/os.h"
#include "codec/groups.h"

enum { NPK_FCONST_ANCHOR = 64, NPK_FCONST_UNIT_ROWS = 64, NPK_FCONST_MARK = 4 };

/* Units (fconst_unit.c)
 *
 * A unit holds 64 rows: lead subvolumes, zero but for a bias, and then for each block of columns
 * one subvolume with rows 0 to 31 and one with rows 32 to 63.
 *
 *   subvolume  | codes, by 8 slots | 64 bytes: a zero point nibble a slot | a bf16 scale a slot |
 *
 * A paired unit has 64 slots in a subvolume: 32 rows of gate, then the same 32 of up. */
typedef struct {
    uint32_t cols, block; /* block is 32 or 128, and divides cols */
    uint32_t slots;
    uint32_t subvolume_bytes, lead_bytes;
    uint64_t bytes;
} npk_fconst_unit;

npk_fconst_unit npk_fconst_unit_of(uint32_t cols, uint32_t block, bool paired);

/* The units that hold `rows` rows. */
uint64_t npk_fconst_matrix_bytes(const npk_fconst_unit *unit, uint32_t rows);

/* Decodes the 32 rows of one `half` from `first_slot` (0, or 32 for up) on. Returns NULL, or the
 * first byte that is wrong: padding that is not zero, or a scale that is not finite. */
const uint8_t *npk_fconst_decode(npk_cpu cpu, const npk_fconst_unit *unit, const uint8_t *bytes,
                                 uint32_t half, uint32_t first_slot, const npk_groups *out);

/* Whether byte `at` of a unit belongs to a scale. */
bool npk_fconst_is_scale(const npk_fconst_unit *unit, uint64_t at);

/* Reads the bias of those slots for both halves from a unit's lead subvolumes. Returns NULL, or
 * the first byte of them that should be zero and is not. */
const uint8_t *npk_fconst_bias(const npk_fconst_unit *unit, const uint8_t *lead,
                               uint32_t first_slot, float bias[NPK_FCONST_UNIT_ROWS]);

/* NULL if all are zero. */
const uint8_t *npk_first_nonzero(const uint8_t *bytes, size_t size);

/* Layout (fconst.c) */

typedef struct {
    uint32_t hidden, ffn, layers, heads, kv_heads, head_dim; /* each product at most 2^18 */
    uint32_t block;
} npk_fconst_geometry;

typedef enum {
    NPK_GAINS_NONE,
    NPK_GAINS_SECTIONS, /* an envelope of k_norm, and one of q_norm */
    NPK_GAINS_GAP       /* 64 zeros, q_norm, 64 zeros, k_norm; and the block has q before k */
} npk_fconst_gains;

/* Offsets in a plain block. A norm's is that of its values, after the anchor; 0 if absent. */
typedef struct {
    npk_fconst_gains gains;
    uint64_t envelope_bytes, q_bytes, kv_bytes;
    uint64_t q, k, v, v_end, q_norm, k_norm, o, post_anchor, gate_up, down, stride;
} npk_fconst_layout;

npk_fconst_layout npk_fconst_lay_out(const npk_fconst_geometry *geometry, npk_fconst_gains gains);

/* Shows a marked file as its plain twin. With no span and no marker it shows the file as it is. */
typedef struct {
    const npk_file *file;
    uint64_t layers, stride; /* plain */
    uint64_t marker_at, marker_bytes;
    uint64_t prefix, shift, span; /* shift < span, and prefix + span <= marker_at */
} npk_fconst_map;

/* Where the plain byte `offset` is in the file. *run gets how many bytes follow it in order. */
uint64_t npk_fconst_locate(const npk_fconst_map *map, uint64_t offset, uint64_t *run);

npk_status npk_fconst_read(const npk_fconst_map *map, uint64_t offset, void *data, size_t size,
                           npk_error *err);

/* What a file shows (fconst_survey.c) */

/* A marker is the bytes 00 00 7f ff, once for each head. */
typedef struct {
    uint64_t count, first;
    uint64_t min_gap, max_gap; /* 0 with fewer than two */
} npk_fconst_markers;

/* Reads the whole file. */
npk_status npk_fconst_find_markers(npk_job *job, const npk_file *file, uint32_t heads,
                                   npk_fconst_markers *markers, npk_error *err);

typedef struct {
    npk_fconst_layout layout;
    npk_fconst_map map; /* without an order */
    uint16_t epsilon;   /* bf16 */
} npk_fconst_survey;

/* Finds the one layout, plain or marked, whose anchors and markers are all where the geometry puts
 * them. Reads nothing else. If none fits, the refusal is about the one that came nearest. */
npk_status npk_fconst_fit(const npk_file *file, const npk_fconst_geometry *geometry,
                          npk_fconst_survey *survey, npk_error *err);

#endif
