/* The vision tower that goes with an import. */
#ifndef NPK_COMMAND_IMPORT_TOWER_H
#define NPK_COMMAND_IMPORT_TOWER_H

#include "command/import/plan.h"
#include "tower/tower.h"

/* Opens the tower of --tower, or else the source's own, and names its file in `config`. *tower is
 * NULL if there is none to write. The caller frees it, whatever this returns. `like` may be NULL.
 */
npk_status npk_import_tower(npk_job *job, const npk_plan *plan, const npk_model *like,
                            npk_json *config, npk_tower **tower, npk_error *err);

#endif
