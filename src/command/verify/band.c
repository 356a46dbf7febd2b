#include "command/verify/band.h"

#include <float.h>
#include <string.h>

#include "base/checked.h"
#include "codec/floats.h"
#include "codec/t2.h"

/* Half a bf16's last place, and a little for an embedding's gain, applied and taken out again. */
#define BF16_ROUNDING (0x1p-8f * 1.01f)

void npk_difference_add(npk_difference *sum, const npk_difference *later)
{
    sum->loss.error += later->loss.error;
    sum->loss.norm += later->loss.norm;
    if (!sum->off) {
        sum->off_row = later->off_row;
        sum->off_col = later->off_col;
    }
    sum->determined += later->determined;
    sum->off += later->off;
    sum->digest += later->digest;
    sum->biases_off += later->biases_off;
    if (later->excess > sum->excess) {
        sum->excess = later->excess;
        sum->worst_row = later->worst_row;
    }
}

void npk_comparer_free(npk_comparer *comparer)
{
    npk_reader_free(&comparer->reader);
    npk_buffer_free(&comparer->got);
    npk_buffer_free(&comparer->want);
    npk_buffer_free(&comparer->got_groups);
    npk_buffer_free(&comparer->want_groups);
}

/* One band of both sides. */
typedef struct {
    npk_comparer *comparer;
    const npk_tensor *got, *want;
    uint32_t first, want_first, rows, cols;
    float *got_values, *want_values;
    npk_difference found;
} band_pair;

static void count_off(band_pair *b, size_t at)
{
    if (!b->found.off++) {
        b->found.off_row = b->first + (uint32_t)(at / b->cols);
        b->found.off_col = (uint32_t)(at % b->cols);
    }
}

static bool is_off(float got, float want, float tolerance)
{
    return fabsf(got - want) > fabsf(want) * tolerance + FLT_MIN;
}

static void compare_weights(band_pair *b, float tolerance)
{
    size_t count = (size_t)b->rows * b->cols;
    unsigned any = 0;
    for (size_t i = 0; i < count; i++) /* in a form that the compiler vectorises */
        any |= is_off(b->got_values[i], b->want_values[i], tolerance);
    for (size_t i = 0; any && i < count; i++)
        if (is_off(b->got_values[i], b->want_values[i], tolerance))
            count_off(b, i);
    b->found.determined += count;
}

static npk_status read_floats(band_pair *b, npk_error *err)
{
    npk_reader *reader = &b->comparer->reader;
    NPK_TRY(npk_tensor_floats(b->got, reader, b->first, b->rows, b->got_values, err));
    return npk_tensor_floats(b->want, reader, b->want_first, b->rows, b->want_values, err);
}

static npk_status read_groups(band_pair *b, const npk_tensor *tensor, uint32_t first,
                              npk_buffer *buffer, npk_groups *groups, float *values, npk_error *err)
{
    void *memory = npk_buffer_reserve(buffer, npk_groups_bytes(b->rows, b->cols));
    if (!memory)
        return npk_no_memory(err);
    *groups = npk_groups_over(memory, npk_tensor_codes(tensor), b->rows, b->cols);
    NPK_TRY(npk_tensor_groups(tensor, &b->comparer->reader, first, groups, err));
    npk_groups_to_floats(b->comparer->reader.cpu, groups, values);
    return NPK_OK;
}

/* q4_k's parameters are fitted, not rounded, so of that kind only the codes are determined. */
static npk_status compare_groups(band_pair *b, bool rounded, npk_error *err)
{
    npk_groups got, want;
    NPK_TRY(read_groups(b, b->got, b->first, &b->comparer->got_groups, &got, b->got_values, err));
    NPK_TRY(read_groups(b, b->want, b->want_first, &b->comparer->want_groups, &want, b->want_values,
                        err));
    size_t count = (size_t)b->rows * b->cols / NPK_GROUP;
    for (size_t g = 0; g < count; g++)
        if (memcmp(got.codes + g * NPK_GROUP, want.codes + g * NPK_GROUP, NPK_GROUP) != 0 ||
            (rounded && (is_off(got.scale[g], want.scale[g], BF16_ROUNDING) ||
                         is_off(got.zero[g], want.zero[g], BF16_ROUNDING))))
            count_off(b, g * NPK_GROUP);
    b->found.determined += count;
    return NPK_OK;
}

/* Equal tiles, the usual case, need no floats. */
static npk_status tiles_are_equal(band_pair *b, bool *equal, npk_error *err)
{
    uint8_t *got = (uint8_t *)b->got_values, *want = (uint8_t *)b->want_values;
    NPK_TRY(npk_tensor_t2(b->got, &b->comparer->reader, b->first / NPK_BAND_ROWS, got, err));
    NPK_TRY(npk_tensor_t2(b->want, &b->comparer->reader, b->first / NPK_BAND_ROWS, want, err));
    *equal = memcmp(got, want, npk_t2_band_bytes(b->cols)) == 0;
    return NPK_OK;
}

static bool keeps_source_codes(const npk_slot *slot, const npk_tensor *want)
{
    npk_codes codes = npk_tensor_codes(want);
    if (slot->kind && slot->kind->planes == NPK_PLANES_FACTORED)
        return codes == NPK_CODES_U4_K || codes == NPK_CODES_U4_KB; /* others may be mirrored */
    return slot->kind && npk_chunk_fit(slot->kind, codes) != NPK_FIT_NONE &&
           (codes == NPK_CODES_S8) == (slot->kind->codes == NPK_CODES_S8) &&
           (codes == NPK_CODES_MXFP4) == (slot->kind->codes == NPK_CODES_MXFP4);
}

static npk_status compare(band_pair *b, const npk_slot *slot, npk_error *err)
{
    if (slot->form == NPK_FORM_T2 && npk_tensor_is_ternary(b->want)) {
        bool equal;
        NPK_TRY(tiles_are_equal(b, &equal, err));
        b->found.determined = equal ? (uint64_t)b->rows * b->cols : 0;
        if (equal)
            return NPK_OK;
        b->comparer->reader.digest = 0; /* the rows are read again */
    }
    if (keeps_source_codes(slot, b->want)) {
        NPK_TRY(compare_groups(b, slot->kind->planes != NPK_PLANES_FACTORED, err));
    } else {
        NPK_TRY(read_floats(b, err));
        if (slot->form != NPK_FORM_CHUNKS && !npk_slot_is_int8(slot))
            compare_weights(b, npk_slot_is_bf16(slot)       ? BF16_ROUNDING
                               : slot->form == NPK_FORM_F32 ? 4 * FLT_EPSILON
                                                            : 0);
    }
    for (uint32_t r = 0; r < b->rows; r++) {
        npk_difference row = {.worst_row = b->first + r};
        size_t at = (size_t)r * b->cols;
        npk_floats_compare(b->comparer->reader.cpu, b->got_values + at, b->want_values + at,
                           b->cols, &row.loss);
        row.excess = row.loss.error - row.loss.norm / 4;
        npk_difference_add(&b->found, &row);
    }
    return NPK_OK;
}

/* Overwrites the band's values. */
static npk_status compare_bias(band_pair *b, const npk_pairing *pairing, npk_error *err)
{
    const npk_slot *slot = pairing->slot;
    const npk_tensor *bias = pairing->want_bias;
    uint64_t offset = npk_slot_offset(slot, npk_slot_stored_row(slot, pairing->part, b->first));
    float got[NPK_BAND_ROWS];
    NPK_TRY(npk_file_read(slot->entry.file, slot->entry.offset + offset, b->got_values,
                          slot->kind->width, err));
    npk_mxfp4_get_bias(b->got_values, got);
    NPK_TRY(npk_tensor_floats(bias, &b->comparer->reader, b->first / bias->cols, 1, b->want_values,
                              err));
    for (uint32_t r = 0; r < b->rows; r++)
        b->found.biases_off +=
            is_off(got[r], b->want_values[b->first % bias->cols + r], BF16_ROUNDING);
    return NPK_OK;
}

npk_status npk_compare_band(npk_comparer *comparer, const npk_pairing *pairing, uint32_t band,
                            npk_difference *sum, npk_error *err)
{
    npk_slot_store store = npk_slot_store_of(pairing->slot, pairing->part);
    npk_tensor got = npk_slot_view(&store);
    uint32_t first = band * NPK_BAND_ROWS, rows = NPK_MIN(pairing->rows - first, NPK_BAND_ROWS);
    size_t size = NPK_MAX(sizeof(float) * rows * got.cols, npk_t2_band_bytes(got.cols));
    band_pair b = {
        .comparer = comparer,
        .got = &got,
        .want = pairing->want,
        .first = first,
        .want_first = pairing->slot->first_row + first,
        .rows = rows,
        .cols = got.cols,
        .got_values = npk_buffer_reserve(&comparer->got, size),
        .want_values = npk_buffer_reserve(&comparer->want, size),
    };
    if (!b.got_values || !b.want_values)
        return npk_no_memory(err);
    comparer->reader.digest = 0;
    NPK_TRY(compare(&b, pairing->slot, err));
    b.found.digest = comparer->reader.digest;
    if (pairing->want_bias)
        NPK_TRY(compare_bias(&b, pairing, err));
    npk_difference_add(sum, &b.found);
    return NPK_OK;
}
