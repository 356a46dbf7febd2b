/* Writes a plan's container: work items on all cores, each to its known offset. Matrices that have
 * a guide come first, in any order, and then all the rest. */
#ifndef NPK_COMMAND_IMPORT_WRITE_H
#define NPK_COMMAND_IMPORT_WRITE_H

#include "command/import/plan.h"
#include "quantise/guide.h"

typedef struct npk_writer npk_writer;

/* *writer lives in `arena`. `method` is for whatever gets no guide. */
npk_status npk_writer_open(npk_plan *plan, npk_job *job, npk_requant method, npk_file *file,
                           npk_arena *arena, npk_writer **writer, npk_error *err);

/* A tensor of the model, or a view of one expert's rows of it. */
typedef struct {
    const npk_tensor *tensor;
    uint32_t expert;
} npk_matrix;

/* Whether this part of a slot gets new 4-bit codes. */
bool npk_slot_takes_guide(const npk_slot *slot, uint32_t part);

/* Whether the matrix does, and has none yet. */
bool npk_writer_wants(const npk_writer *writer, npk_matrix matrix);

npk_status npk_write_guided(npk_writer *writer, npk_matrix matrix, const npk_guide *guide,
                            npk_choice choice, npk_error *err);

/* A view of what that wrote. It lasts as long as the writer. */
npk_status npk_read_back(npk_writer *writer, npk_matrix matrix, const npk_tensor **view,
                         npk_error *err);

/* Completes the file, without flushing it, and the plan's records. *clamped counts the +2 codes
 * that became +1. */
npk_status npk_write_rest(npk_writer *writer, uint64_t *clamped, npk_error *err);

#endif
