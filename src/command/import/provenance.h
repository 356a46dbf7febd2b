/* What the manifest says of where a model came from, and of how it was imported. */
#ifndef NPK_COMMAND_IMPORT_PROVENANCE_H
#define NPK_COMMAND_IMPORT_PROVENANCE_H

#include "format/manifest.h"
#include "model/model.h"

/* Sets the source's repository and revision where its folder shows them, and the options. All of it
 * lives in `arena`. */
npk_status npk_record_provenance(npk_manifest *manifest, const npk_model *model,
                                 const npk_options *options, npk_arena *arena, npk_error *err);

#endif
