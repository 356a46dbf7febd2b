/* The README.md of a model directory: what it is, how it was made, and how to run it. */
#ifndef NPK_COMMAND_IMPORT_CARD_H
#define NPK_COMMAND_IMPORT_CARD_H

#include "base/output.h"
#include "command/import/plan.h"

/* Writes none if the directory that is being replaced has a README of the user's. */
npk_status npk_write_card(const npk_manifest *manifest, npk_plan *plan, const npk_output *output,
                          npk_error *err);

#endif
