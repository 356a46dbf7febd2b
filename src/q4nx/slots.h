/* Slots: the entries that a container has for a model's tensors, and where each weight lies.
 * The plan makes slots in order to write them, and a container's loader in order to read them. */
#ifndef NPK_Q4NX_SLOTS_H
#define NPK_Q4NX_SLOTS_H

#include "format/safetensors.h"
#include "target/target.h"

/* Every form is a run of equal bands of rows. With r the row in its band, and k the column: */
typedef enum {
    NPK_FORM_T2,
    NPK_FORM_CHUNKS, /* tile (g, t) of a band is its chunk t * group + g */
    NPK_FORM_INT8,
    NPK_FORM_INT8_SCALES,
    NPK_FORM_F32,
    NPK_FORM_ROWS,    /* bf16, as are the next three; at r * stored_cols + k */
    NPK_FORM_COLUMNS, /* k * band_rows + r: a transpose, whole or of 32 rows */
    NPK_FORM_BLOCKS,  /* blocks of 64 rows by 256 columns, each by rows */
    NPK_FORM_ROUTER   /* blocks of 16 rows by 64 columns, each by columns, two deep */
} npk_form;

/* Where a container that doubles its head keeps the t2 one. */
#define NPK_T2_HEAD "lm_head.t2"

enum { NPK_SLOT_PARTS = 3 };

typedef struct npk_slot {
    npk_safetensors_entry entry;
    npk_form form;
    const npk_chunk_kind *kind; /* of NPK_FORM_CHUNKS */

    /* One tensor; or gpt-oss's gate, up and down experts, with the biases that their chunks hold.
     * An expert's bands are then: gate and up in turn, then down. */
    const npk_tensor *parts[NPK_SLOT_PARTS], *biases[NPK_SLOT_PARTS];
    const struct npk_slot *scales; /* of an int8 table */
    uint32_t experts;              /* of such a fused slot, or 0 */

    uint32_t first_row, rows, cols;    /* what it holds of parts[0] */
    uint32_t stored_rows, stored_cols; /* with padding */
    uint32_t wanted_cols; /* with the padding that the family asks for, but not whole tiles */
    uint32_t filled_rows; /* of a head: from `rows` up to this, each row is the mean one */
    bool marks_unsigned;  /* see npk_mark_unsigned */
    float gain;           /* stored values are the tensor's times this; 0 means 1 */
    bool is_unfolded;     /* parts[0] is a view of a folded tensor for a plain input */
    bool rows_twice;      /* 16 rows fill a tile by being written twice */

    uint32_t rank, group; /* of chunks: the shape's rank, and the tile rows in a band */
    uint32_t band_rows, band_count;
    size_t band_bytes; /* the last band of unpadded rows may be shorter */
} npk_slot;

static inline bool npk_slot_is_tiled(const npk_slot *slot)
{
    return slot->form == NPK_FORM_T2 || slot->form == NPK_FORM_CHUNKS;
}

static inline bool npk_slot_is_int8(const npk_slot *slot)
{
    return slot->form == NPK_FORM_INT8 || slot->form == NPK_FORM_INT8_SCALES;
}

static inline bool npk_slot_is_bf16(const npk_slot *slot)
{
    return !npk_slot_is_tiled(slot) && !npk_slot_is_int8(slot) && slot->form != NPK_FORM_F32;
}

/* What decides the slots, beside the tensors. */
typedef struct {
    const npk_model *model;
    npk_encoding encoding;
    npk_sizes sizes;          /* as they are stored */
    const npk_index *tensors; /* by name: where a fused slot finds its other parts */
    npk_arena *arena;
} npk_slot_context;

/* The tensor's name as the family's containers spell it. */
npk_name npk_stored_name(const npk_family *family, const char *name);

/* Appends the tensor's slots, none or several; the first is the one to read it from. A tensor
 * that these forms cannot hold gets a note in `refusals` instead. */
npk_status npk_slots_add(const npk_slot_context *context, const npk_tensor *tensor, npk_list *slots,
                         npk_notes *refusals, npk_error *err);

/* Gives a tiled slot another kind (NULL for t2) or more rows, and works its sizes out again. */
void npk_slot_retile(npk_slot *slot, const npk_chunk_kind *kind, uint32_t stored_rows);

const char *npk_slot_kind_name(const npk_slot *slot); /* "t2", "q4_1", "bf16" */
size_t npk_slot_band_size(const npk_slot *slot, uint32_t band);
npk_band npk_slot_tiles(const npk_slot *slot); /* 32 rows of NPK_FORM_CHUNKS */

/* Of a bf16 form: which value of its band holds row r, column k. Each run of this many columns
 * is evenly spaced. */
enum { NPK_SLOT_RUN = 64 };
size_t npk_slot_index(const npk_slot *slot, uint32_t r, uint32_t k);

/* The rows of one part, counted from the slot's first, that stand in a tile row or band. */
typedef struct {
    uint32_t part, first, count;
} npk_span;

/* Stored rows [row, row + count) give these; `count` comes back smaller, or 0, in padding. */
npk_span npk_slot_span(const npk_slot *slot, uint32_t stored_row, uint32_t count);
uint32_t npk_slot_stored_row(const npk_slot *slot, uint32_t part, uint32_t row); /* the inverse */

/* Of the 32 rows of chunks from `stored_row` on, how many are not zero padding. */
uint32_t npk_slot_rows_in_use(const npk_slot *slot, uint32_t stored_row);

/* Where the band, or for chunks the 32 rows, of a stored row starts within the entry. */
uint64_t npk_slot_offset(const npk_slot *slot, uint32_t stored_row);

#endif
