/* The part of `stream`'s summary that `import --stream` prints too. */
#ifndef NPK_CLI_COMMANDS_STREAM_H
#define NPK_CLI_COMMANDS_STREAM_H

#include "base/json.h"

void cli_render_stream(const npk_json *report);

#endif
