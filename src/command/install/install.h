/* Registers a model directory with FastFlowLM or OpenFlowLM. */
#ifndef NPK_COMMAND_INSTALL_INSTALL_H
#define NPK_COMMAND_INSTALL_INSTALL_H

#include "base/job.h"
#include "npupack/pack.h"

/* The list is replaced last, so it never names a model that is not whole. `force` replaces a tag
 * that was installed this way, and no other. The caller frees *report. */
npk_status npk_install_model(npk_job *job, const npk_install_request *request, npk_json **report,
                             npk_error *err);

/* What can be refused before there is a model: the tag, and a missing runtime, which
 * the request must name. */
npk_status npk_install_check(npk_job *job, const npk_install_request *request, npk_error *err);

/* list.c: the command `list`. */
npk_status npk_list_models(npk_job *job, bool bases, npk_json **report, npk_error *err);

/* Undoes npk_install_model; `dir` and `base` are not used. */
npk_status npk_uninstall_model(npk_job *job, const npk_install_request *request, npk_json **report,
                               npk_error *err);

#endif
