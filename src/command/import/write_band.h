/* Makes the bytes of one band of a slot. */
#ifndef NPK_COMMAND_IMPORT_WRITE_BAND_H
#define NPK_COMMAND_IMPORT_WRITE_BAND_H

#include "q4nx/slots.h"
#include "quantise/guide.h"

/* One thread's scratch. */
typedef struct {
    npk_reader reader;
    npk_requant method;
    const npk_guide *guide; /* takes the place of `method`; or NULL */
    uint32_t guide_row;     /* the row of the tensor at which its matrix starts */
    npk_buffer values, spare, out;
    const float *mean_row; /* of the head, if rows are filled with that */
} npk_band_writer;

void npk_band_writer_free(npk_band_writer *writer);

/* An estimate from above of the scratch that a slot takes. */
size_t npk_band_writer_bytes(const npk_slot *slot);

/* Fills npk_slot_band_size() bytes, and adds what was lost on the way to *loss. */
npk_status npk_write_band(npk_band_writer *writer, const npk_slot *slot, uint32_t band,
                          uint8_t *out, npk_loss *loss, npk_error *err);

#endif
