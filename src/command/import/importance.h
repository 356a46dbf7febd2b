/* Guides from one of llama.cpp's importance files. */
#ifndef NPK_COMMAND_IMPORT_IMPORTANCE_H
#define NPK_COMMAND_IMPORT_IMPORTANCE_H

#include "command/import/write.h"

/* Fills `entries`, in the plan's arena, and refuses a file that was made for another model. */
npk_status npk_importance_open(npk_plan *plan, const char *path, npk_index *entries,
                               npk_error *err);

/* Writes the matrices that it has numbers for. *all says whether none is left. */
npk_status npk_importance_write(const npk_plan *plan, const npk_index *entries, npk_writer *writer,
                                bool *all, npk_error *err);

#endif
