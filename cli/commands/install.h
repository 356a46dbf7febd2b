#ifndef NPK_CLI_INSTALL_H
#define NPK_CLI_INSTALL_H

#include "base/json.h"

/* The summary of an install, which `import --install` shows too. */
void cli_render_installed(const npk_json *report);

/* The line that says whether a target can run the model, if the report has it. */
void cli_render_verdict(const npk_json *report, const char *target);

#endif
