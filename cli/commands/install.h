#ifndef NPK_CLI_INSTALL_H
#define NPK_CLI_INSTALL_H

#include "base/json.h"

/* The summary of an install, which `import --install` shows too. */
void cli_render_installed(const npk_json *report);

#endif
