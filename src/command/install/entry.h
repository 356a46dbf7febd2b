/* The entry of the model list for a model that is being installed. */
#ifndef NPK_COMMAND_INSTALL_ENTRY_H
#define NPK_COMMAND_INSTALL_ENTRY_H

#include "command/install/base.h"

/* `name` is that of its folders. The list "files" is left empty. NULL without memory. */
npk_json *npk_install_entry(npk_job *job, const npk_flm_model *model, const npk_install_base *base,
                            const char *name);

/* The flm_version that the model must state, so as not to be taken for outdated and deleted. */
const char *npk_install_version(const npk_install_base *base);

#endif
