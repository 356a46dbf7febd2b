/* Holds a directory against the pulled model whose kernels are to run it. */
#ifndef NPK_COMMAND_INSTALL_COMPARE_H
#define NPK_COMMAND_INSTALL_COMPARE_H

#include "command/install/base.h"

/* Refuses with each difference that those kernels would not forgive. */
npk_status npk_install_compare(npk_flm_list *list, const npk_flm_model *model,
                               const npk_install_base *base, npk_error *err);

/* Refuses a vision tower that is not laid out as the base's, and says if one of the two is unused.
 */
npk_status npk_install_compare_towers(npk_job *job, npk_arena *arena, const npk_flm_model *model,
                                      const npk_install_base *base, npk_error *err);

#endif
